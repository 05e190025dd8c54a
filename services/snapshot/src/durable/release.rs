//! Lets go of what nothing needs. Stored bytes are needed until their image or snapshot is
//! collected, and then while they are a head, are held, or are a base of an upload that runs.
//!
//! A row is dropped first and gets its marker afterwards, so a crash leaves a record too many.

use std::time::Duration;

use berth_api::mesh::v1::{Files, RemoveFilesRequest, discard_files_request::Removal};
use berth_service::{step, uid::TenantUid};
use berth_store::Result;
use berth_tree::Archive;
use uuid::Uuid;

use super::fault;
use crate::{
    Snapshots,
    store::{State, holds, images, release, snapshots, stored::Kind, tenants, uploads},
};

/// Whoever took a point has this long to hold it, even if a later one has replaced it at once.
const TIME_TO_HOLD: Duration = Duration::from_secs(10);
/// A request to the store may land after its sender has died or given up, but not this long after.
const LAST_DELETION: Duration = Duration::from_mins(15);

impl Snapshots {
    pub(super) async fn release(self) -> Result<()> {
        let pool = &self.database.pool;
        uploads::expire(pool).await?;
        release::retire_abandoned_points(pool).await?;
        tenants::end_lapsed_collections(pool, LAST_DELETION).await?;
        for tenant in release::tenants_with_unneeded(pool, TIME_TO_HOLD).await? {
            release::drop_unneeded(pool, tenant, TIME_TO_HOLD).await?;
        }
        for copy in release::needless_copies(pool).await? {
            let files = Some(Files { owner: Some(copy.kind.owner(copy.uid)) });
            let request = RemoveFilesRequest { tenant_uid: copy.tenant_uid.into(), files };
            self.mesh.discard(&copy.host, Removal::Remove(request)).await?;
            release::delete_copy(pool, copy.uid, &copy.host, copy.update_time).await?;
        }
        Ok(())
    }

    /// Drops at once all that the reconcilers would soon drop of a tenant's.
    pub(super) async fn release_now(&self, tenant: TenantUid) -> Result<()> {
        let pool = &self.database.pool;
        for (uid, kind) in release::deleted(pool, tenant).await? {
            let _lock = self.database.lock(uid).await?;
            if holds::keep_files(pool, uid).await? {
                continue;
            }
            match kind {
                Kind::Image => images::advance(pool, uid.into(), State::Collecting).await?,
                _ => snapshots::advance(pool, uid.into(), State::Collecting).await?,
            }
            release::retire(pool, uid).await?;
        }
        release::drop_unneeded(pool, tenant, Duration::ZERO).await
    }

    pub(super) async fn write_markers(self) -> Result<()> {
        for (tenant, uids) in release::dropped(&self.database.pool).await? {
            let marked = async {
                let archive = self.durable()?.archive(tenant).await?;
                for uid in uids {
                    self.mark(&archive, uid).await?;
                }
                Result::<()>::Ok(())
            };
            if let Err(error) = marked.await {
                tracing::warn!(%tenant, %error, "cannot write deletion markers");
            }
        }
        Ok(())
    }

    pub(super) async fn mark(&self, archive: &Archive, uid: Uuid) -> Result<()> {
        step("release.dropped")?;
        archive.mark_deleted(uid).await.map_err(fault)?;
        step("release.marked")?;
        release::record_marker(&self.database.pool, uid).await
    }
}
