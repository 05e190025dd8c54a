//! Points: nameless captures that are taken only to be uploaded and become their volume's head.
//!
//! A point begins in one transaction with its upload, and has no second try. Its host's files go as
//! soon as that ends, well or badly. One that a crash leaves is dropped when its lease lapses.

use berth_api::{
    Reason,
    mesh::v1::{
        DescribeSandboxRequest, EnsurePointRequest, EnsureSnapshotRequest, InspectVolumeRequest,
        Source,
    },
};
use berth_service::{
    step,
    uid::{TenantUid, VolumeUid},
};
use berth_store::{Error, Result};
use tokio::sync::Mutex;

use super::{head, upload::Upload};
use crate::{
    Snapshots,
    error::Refusal,
    store::{
        heads::{self, Head},
        release,
        stored::{self, Stored},
        tenants,
    },
};

/// Each loss is to a snapshot that was captured within the try.
const TRIES: usize = 4;

impl Snapshots {
    /// `source` comes from a caller that keeps it from changing.
    pub async fn take_point(
        &self,
        tenant: TenantUid,
        volume: VolumeUid,
        host: &str,
        source: Option<Source>,
    ) -> Result<Head> {
        let (durable, exact) = (self.durable()?, source.is_some());
        // Before any turn is taken: this may wait for a move, which takes a point of its own.
        let source = match source {
            Some(source) => source,
            None => self.inspect(tenant, volume, host).await?,
        };
        if source.host != host || VolumeUid::parse(&source.volume_uid)? != volume {
            return Err(Refusal::VolumeGone.into());
        }
        let _turn = durable.points.get(volume, Mutex::default).lock_owned().await;
        let _slot = durable.urgent.take(tenant).await;
        for _ in 0..TRIES {
            let point = self.try_point(tenant, volume, &source).await?;
            // As one instant, so that a fence's head is never taken for a later point.
            let (mut transaction, _) = tenants::lock(&self.database.pool, tenant).await?;
            let admitted = heads::admits(&mut transaction, volume, source.generation).await?;
            let head = heads::of(&mut *transaction, &[volume.0]).await?.pop();
            transaction.commit().await?;
            let head = head.filter(|_| admitted).ok_or(Refusal::VolumeGone)?;
            if head.stored.uid == point.uid || stands_for(&head.stored, &point, exact) {
                return Ok(head);
            }
        }
        Err(Refusal::Changing.into())
    }

    async fn inspect(&self, tenant: TenantUid, volume: VolumeUid, host: &str) -> Result<Source> {
        let request = InspectVolumeRequest { tenant_uid: tenant.into(), volume_uid: volume.into() };
        let source = self.mesh.volumes().inspect_volume(request).await?.into_inner();
        if source.host != host || source.writer_id.is_empty() {
            return Ok(source);
        }
        let request = DescribeSandboxRequest {
            tenant_uid: tenant.into(),
            sandbox_id: source.writer_id,
            in_place: true,
        };
        match self.mesh.scheduler().describe_sandbox(request).await.map_err(Error::from) {
            Ok(found) if found.get_ref().volume_uid == source.volume_uid => Ok(found.into_inner()),
            Err(error) if error.reason() != Reason::NotFound => Err(error),
            // The sandbox has just been deleted, which the host must not take for the volume's end.
            _ => Err(Refusal::Changing.into()),
        }
    }

    async fn try_point(
        &self,
        tenant: TenantUid,
        volume: VolumeUid,
        source: &Source,
    ) -> Result<Stored> {
        let (mut transaction, state) = tenants::lock(&self.database.pool, tenant).await?;
        if !heads::admits(&mut transaction, volume, source.generation).await? {
            return Err(Refusal::VolumeGone.into());
        }
        let point = stored::insert_point(&mut transaction, tenant, volume, source).await?;
        release::add_copy(&mut *transaction, tenant, point.uid, &point.host).await?;
        let upload = Upload::begin(transaction, &state, point.clone()).await?;
        let uploaded = self.upload(upload.ok_or(Refusal::UploadStopped)?).await;
        if let Err(error) = self.remove_point(&point).await {
            tracing::warn!(uid = %point.uid, %error, "a point's files are left to the reconciler");
        }
        Ok(uploaded?)
    }

    pub(super) async fn capture_point(&self, point: &mut Stored) -> Result<()> {
        let source = &mut point.source.0;
        let snapshot = Some(EnsureSnapshotRequest {
            tenant_uid: point.tenant_uid.into(),
            snapshot_uid: point.uid.into(),
            volume_uid: source.volume_uid.clone(),
            sandbox_uid: source.sandbox_uid.clone(),
        });
        let mut host = self.mesh.host(&point.host).await?;
        let captured = host.ensure_point(EnsurePointRequest { snapshot }).await?.into_inner();
        source.with_memory = captured.memory.is_some();
        source.memory = captured.memory;
        source.volume_used_bytes = Some(captured.used_bytes);
        stored::record_point(&self.database.pool, point.uid, &point.source).await
    }

    async fn remove_point(&self, point: &Stored) -> Result<()> {
        step("point.ended")?;
        self.mesh.remove_files(&point.host, point.tenant_uid, point.kind.owner(point.uid)).await?;
        release::delete_copy(&self.database.pool, point.uid, &point.host, point.start_time).await
    }
}

/// Whether a head that `point` lost to will do in its place. A move needs the same parts.
fn stands_for(head: &Stored, point: &Stored, exact: bool) -> bool {
    let (has, wanted) = (&head.source.0, &point.source.0);
    let same = has.sandbox_uid == wanted.sandbox_uid && has.with_memory == wanted.with_memory;
    // A later generation began after the point's was read.
    has.generation > wanted.generation || head::is_later(head, point) && (same || !exact)
}
