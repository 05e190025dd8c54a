//! Holds. Only what has none is collected; taking one and collecting both need the target's lock.
//!
//! A hold may land after its holder's release, from a replica that died or lost its lock. It is
//! dropped soon after, so a released holder's uid is never used again. To refuse it would send a
//! caller that has been overtaken off to undo its work.

use berth_api::{limits::Labels, mesh::v1::Source};
use berth_service::uid::TenantUid;
use berth_store::Result;
use uuid::Uuid;

use crate::{
    Snapshots,
    error::Refusal,
    store::{State, holds, images, snapshots},
};

impl Snapshots {
    /// Holds the snapshot, image or point `target`. If there is none and `capture` is given, takes an
    /// automatic snapshot with that uid.
    pub async fn hold(
        &self,
        tenant: TenantUid,
        holder: Uuid,
        target: Uuid,
        capture: Option<Source>,
    ) -> Result<()> {
        let pool = &self.database.pool;
        let lock = self.database.lock(target).await?;
        let (owner, state) = match (snapshots::get(pool, target.into()).await?, capture) {
            (None, Some(source)) => {
                let mut transaction = pool.begin().await?;
                let labels = Labels::new();
                let new = snapshots::insert(
                    &mut transaction,
                    target.into(),
                    tenant,
                    None,
                    &labels,
                    source,
                );
                let snapshot = new.await?;
                holds::insert(&mut *transaction, holder, target).await?;
                transaction.commit().await?;
                return self.capture(snapshot, &lock).await.map(drop);
            }
            (Some(snapshot), _) if snapshot.state == State::Making => {
                (snapshot.tenant_uid, self.capture(snapshot, &lock).await?.state)
            }
            (Some(snapshot), _) => (snapshot.tenant_uid, snapshot.state),
            (None, None) => match images::get(pool, target.into()).await? {
                Some(image) => (image.tenant_uid, image.state),
                None => (tenant, State::Collected),
            },
        };
        if owner == tenant && matches!(state, State::Ready | State::Deleted) {
            return holds::insert(pool, holder, target).await;
        }
        let held = holds::insert_on_stored(pool, tenant, holder, target).await?;
        Ok(held.then_some(()).ok_or(Refusal::Collected)?)
    }
}
