//! Waiting for a snapshot or image. It starts no work of its own, so it may be cut off anywhere.

use berth_api::{Fault, Reason, common::v1::durability, name::Kind, snapshot::v1 as api};
use berth_service::uid::TenantUid;
use berth_store::{Deadline, Result, timed_out};
use uuid::Uuid;

use crate::{
    Snapshots,
    store::{
        State,
        images::{self, Image},
        snapshots::{self, Snapshot},
        stored::{self, Stage},
    },
};

impl Snapshots {
    /// Returns the snapshot once it is captured.
    pub async fn wait(&self, tenant: TenantUid, id: &str, deadline: Deadline) -> Result<Snapshot> {
        let pool = &self.database.pool;
        let found = snapshots::find(pool, tenant, id).await?;
        if found.state == State::Ready {
            return Ok(found);
        }
        let mut subscription = self.notices.wait(tenant, found.uid)?;
        snapshots::mark_awaited(pool, found.uid).await?;
        loop {
            match snapshots::get(pool, found.uid).await? {
                Some(snapshot) if snapshot.state == State::Ready => return Ok(snapshot),
                Some(snapshot) if snapshot.state == State::Making => {}
                _ => return Err(Fault::not_found(Kind::Snapshot, id).into()),
            }
            if !subscription.changed(deadline).await {
                return Err(timed_out(Kind::Snapshot, id, api::snapshot::State::Capturing).into());
            }
        }
    }

    /// Returns the image once it is imported.
    pub async fn wait_imported(
        &self,
        tenant: TenantUid,
        id: &str,
        deadline: Deadline,
    ) -> Result<Image> {
        let pool = &self.database.pool;
        let found = images::find(pool, tenant, id).await?;
        let mut subscription = self.notices.wait(tenant, found.uid)?;
        loop {
            match images::get(pool, found.uid).await? {
                Some(image) if image.state == State::Ready => return Ok(image),
                Some(image) if image.state == State::Making => {}
                _ => return Err(Fault::not_found(Kind::Image, id).into()),
            }
            if !subscription.changed(deadline).await {
                return Err(timed_out(Kind::Image, id, api::image::State::Importing).into());
            }
        }
    }

    /// Returns once a snapshot that is captured, or an image that is imported, is durable.
    pub async fn wait_durable(
        &self,
        tenant: TenantUid,
        (kind, id): (Kind, &str),
        uid: Uuid,
        deadline: Deadline,
    ) -> Result<()> {
        self.durable()?;
        let read = async || match self.enrolled(tenant, uid).await {
            Err(error) if error.reason() == Reason::NotFound => {
                Err(Fault::not_found(kind, id).into())
            }
            found => found,
        };
        if read().await?.state == Stage::Durable {
            return Ok(());
        }
        let mut subscription = self.notices.wait(tenant, uid)?;
        stored::mark_awaited(&self.database.pool, uid).await?;
        self.wake_queue();
        loop {
            let stored = read().await?;
            if stored.state == Stage::Durable {
                return Ok(());
            }
            if !subscription.changed(deadline).await {
                let mut fault = timed_out(kind, id, durability::State::Pending);
                if !stored.error.is_empty() {
                    fault.message += &format!(": its last upload failed: {}", stored.error);
                }
                return Err(fault.into());
            }
        }
    }
}
