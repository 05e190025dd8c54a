//! Compares two workspaces by their durable trees, so it does not matter which hosts have them.
//!
//! It holds neither, so a crash leaves nothing. If one is let go and collected while it is read, the
//! stream ends with an error.

use berth_api::{
    Fault, Reason,
    mesh::v1::{DescribeSandboxRequest, DescribeVolumeRequest},
    name::Kind,
};
use berth_service::uid::{TenantUid, VolumeUid};
use berth_store::Result;
use berth_tree::{Difference, Root, Selection};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::{fault, patch, record};
use crate::{
    Snapshots,
    error::Refusal,
    store::stored::{self, Stage},
};

/// Each may have a few patches in memory for as long as its caller does not read.
const OPEN_PER_TENANT: usize = 16;

/// A difference, and its patch if that was asked for.
pub type Differences = BoxStream<'static, Result<(Difference, Bytes)>>;

enum Side {
    Snapshot(Uuid),
    Volume { uid: VolumeUid, host: String },
}

impl Snapshots {
    pub async fn compare(
        &self,
        tenant: TenantUid,
        [from, to]: [(Kind, &str); 2],
        selection: Selection,
        with_patches: bool,
    ) -> Result<Differences> {
        let durable = self.durable.clone().ok_or(Refusal::NoStore)?;
        let open = durable.diffs.get(tenant, || Semaphore::new(OPEN_PER_TENANT));
        let open = open.try_acquire_owned().map_err(|_| Refusal::TooManyDiffs(OPEN_PER_TENANT))?;
        let (from, to) =
            tokio::try_join!(self.find_side(tenant, from), self.find_side(tenant, to))?;
        // Each runs to its end, so that neither upload is left to its lease.
        let (from, to) = tokio::join!(self.store_side(tenant, from), self.store_side(tenant, to));
        let ((from_uid, from), (to_uid, to)) = (from?, to?);

        let archive = durable.archive(tenant).await?;
        let found = archive.compare([&from, &to], selection).map_err(fault);
        let found = if with_patches {
            let with_patch = move |found| durable.clone().patch(tenant, archive.clone(), found);
            found.map_ok(with_patch).try_buffered(patch::PER_TENANT).boxed()
        } else {
            found.map_ok(|found| (found, Bytes::new())).boxed()
        };
        let snapshots = self.clone();
        let explain = move |fault| {
            let (snapshots, _open) = (snapshots.clone(), &open);
            async move { Err(snapshots.explain(fault, [from_uid, to_uid]).await?.into()) }
        };
        Ok(found.or_else(explain).boxed())
    }

    async fn find_side(&self, tenant: TenantUid, (kind, id): (Kind, &str)) -> Result<Side> {
        let tenant_uid = tenant.into();
        let source = match kind {
            Kind::Sandbox => {
                let request =
                    DescribeSandboxRequest { tenant_uid, sandbox_id: id.into(), in_place: false };
                self.mesh.scheduler().describe_sandbox(request).await?.into_inner()
            }
            Kind::Volume => {
                let request = DescribeVolumeRequest { tenant_uid, volume_id: id.into() };
                self.mesh.volumes().describe_volume(request).await?.into_inner()
            }
            _ => return Ok(Side::Snapshot(self.find_captured(tenant, id).await?.uid.0)),
        };
        Ok(Side::Volume { uid: VolumeUid::parse(&source.volume_uid)?, host: source.host })
    }

    /// The uid of the snapshot or point, and its workspace.
    async fn store_side(&self, tenant: TenantUid, side: Side) -> Result<(Uuid, Root)> {
        let stored = match side {
            Side::Snapshot(uid) => self.make_durable(tenant, uid).await?,
            Side::Volume { uid, host } => self.take_point(tenant, uid, &host, None).await?.stored,
        };
        let root = stored.roots()?.remove(record::VOLUME);
        Ok((stored.uid, root.ok_or_else(|| Reason::Internal.because("it has no workspace"))?))
    }

    /// Bytes that are missing are damage only if something still needs them.
    async fn explain(&self, fault: Fault, sides: [Uuid; 2]) -> Result<Fault> {
        for uid in sides.into_iter().filter(|_| fault.reason == Reason::DataDamaged) {
            let side = stored::get(&self.database.pool, uid).await?;
            if side.is_none_or(|side| side.state != Stage::Durable) {
                return Err(Refusal::DiffOvertaken.into());
            }
        }
        Ok(fault)
    }
}
