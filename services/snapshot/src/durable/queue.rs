//! When uploads run: in the background for every image and named snapshot, and at once for a call
//! that needs one. The queue is the table `stored`, so replicas share it and a crash loses nothing.

use std::time::Duration;

use berth_api::{Fault, Reason};
use berth_service::uid::TenantUid;
use berth_store::{Deadline, Result};
use futures::{StreamExt, stream};
use uuid::Uuid;

use super::upload::Upload;
use crate::{
    Snapshots,
    error::Refusal,
    store::{
        snapshots,
        stored::{self, Stage, Stored},
        tenants, uploads,
    },
};

pub const BACKGROUND_PER_REPLICA: usize = 16;
const BACKGROUND_PER_TENANT: usize = 4;
const FLUSHED_AT_ONCE: usize = 4;
/// For tries that come due, leases that lapse, and what another replica left.
const POLL: Duration = Duration::from_secs(1);

impl Snapshots {
    pub(super) async fn run_queue(self) {
        let Ok(durable) = self.durable() else { return };
        loop {
            if let Err(error) = self.start_due().await {
                tracing::warn!(%error, "cannot start uploads");
            }
            tokio::time::timeout(POLL, durable.work.notified()).await.ok();
        }
    }

    async fn start_due(&self) -> Result<()> {
        let (durable, pool) = (self.durable()?, &self.database.pool);
        if self.enroll_some().await? {
            self.wake_queue();
        }
        let free = durable.background.available_permits();
        for due in uploads::due(pool, BACKGROUND_PER_TENANT, free).await? {
            let Ok(slot) = durable.background.clone().try_acquire_owned() else { break };
            let Some(upload) = self.begin_upload(&due).await? else { continue };
            let this = self.clone();
            self.tasks.spawn(async move {
                match this.upload(upload).await {
                    Err(error) if error.message != due.error => {
                        tracing::warn!(uid = %due.uid, %error, "an upload failed");
                    }
                    _ => {}
                }
                drop(slot);
                this.wake_queue();
            });
        }
        Ok(())
    }

    /// False if there was nothing to enroll.
    async fn enroll_some(&self) -> Result<bool> {
        let new = stored::unenrolled(&self.database.pool).await?;
        for &uid in &new {
            self.enroll(uid).await?;
        }
        Ok(!new.is_empty())
    }

    async fn enroll(&self, uid: Uuid) -> Result<()> {
        let pool = &self.database.pool;
        match snapshots::get(pool, uid.into()).await? {
            Some(snapshot) => stored::enroll_snapshot(pool, &snapshot, true).await,
            None => stored::enroll_image(pool, uid).await,
        }
    }

    /// The row of an image, snapshot or point that is durable or can still become so.
    pub async fn enrolled(&self, tenant: TenantUid, uid: Uuid) -> Result<Stored> {
        let pool = &self.database.pool;
        let mut found = stored::get(pool, uid).await?;
        if found.is_none() {
            self.enroll(uid).await?;
            found = stored::get(pool, uid).await?;
        }
        let alive = |stored: &Stored| match stored.state {
            Stage::Pending => !stored.retired,
            Stage::Durable => true,
            Stage::Dropped | Stage::Marked => false,
        };
        let found = found.filter(|stored| stored.tenant_uid == tenant && alive(stored));
        Ok(found.ok_or(Refusal::Collected)?)
    }

    /// Nothing if a try runs, or one has ended since `seen` was read.
    async fn begin_upload(&self, seen: &Stored) -> Result<Option<Upload>> {
        let (mut transaction, tenant) = tenants::lock(&self.database.pool, seen.tenant_uid).await?;
        let stored = stored::get(&mut *transaction, seen.uid).await?.filter(|stored| {
            stored.state == Stage::Pending && !stored.retired && stored.failures == seen.failures
        });
        match stored {
            Some(stored) => Upload::begin(transaction, &tenant, stored).await,
            None => Ok(None),
        }
    }

    /// Uploads it now, or waits for the try that runs. Fails with the cause of a try that began
    /// after this call did.
    pub async fn make_durable(&self, tenant: TenantUid, uid: Uuid) -> Result<Stored> {
        let durable = self.durable()?;
        let mut stored = self.enrolled(tenant, uid).await?;
        let (failures, mut subscription) = (stored.failures, None);
        while stored.state != Stage::Durable {
            if stored.failures > failures + 1 {
                return Err(last_fault(&stored).into());
            }
            let slot = durable.urgent.take(tenant).await;
            if let Some(upload) = self.begin_upload(&stored).await? {
                let uploaded = self.upload(upload).await;
                // The volume's next snapshot may have waited for this one.
                self.wake_queue();
                return match uploaded {
                    Ok(stored) => Ok(stored),
                    // It may have been deleted, which is then the better answer.
                    Err(fault) => self.enrolled(tenant, uid).await.and(Err(fault.into())),
                };
            }
            drop(slot);
            match &mut subscription {
                None => {
                    subscription = Some(self.notices.wait(tenant, uid)?);
                    stored::mark_awaited(&self.database.pool, uid).await?;
                }
                Some(subscription) => drop(subscription.changed(Deadline::after(POLL)).await),
            }
            stored = self.enrolled(tenant, uid).await?;
        }
        Ok(stored)
    }

    /// Makes every image and named snapshot of a host's durable, also those still being made.
    pub async fn flush(&self, host: &str) -> Result<()> {
        self.durable()?;
        while stored::is_making(&self.database.pool, host).await? {
            if self.mesh.locate(host).await.is_err_and(|fault| fault.reason == Reason::HostLost) {
                break;
            }
            tokio::time::sleep(POLL).await;
        }
        while self.enroll_some().await? {}
        let mut after = Uuid::nil();
        while let pending = stored::pending_on(&self.database.pool, host, after).await?
            && let Some(last) = pending.last()
        {
            after = last.uid;
            // Each runs to its end, so that none is left to its lease.
            let flushed = stream::iter(pending).map(|stored| self.flush_one(stored));
            let flushed: Vec<_> = flushed.buffer_unordered(FLUSHED_AT_ONCE).collect().await;
            flushed.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    }

    async fn flush_one(&self, stored: Stored) -> Result<()> {
        match self.make_durable(stored.tenant_uid, stored.uid).await {
            // Its files are gone already, or are wanted no more. Either way the host can be spared.
            Err(error) if matches!(error.reason(), Reason::NotFound | Reason::FilesMissing) => {
                Ok(())
            }
            flushed => flushed.map(drop),
        }
    }
}

fn last_fault(stored: &Stored) -> Fault {
    Reason::parse(&stored.error_reason).unwrap_or(Reason::Internal).because(&stored.error)
}
