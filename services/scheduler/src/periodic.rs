//! Asks for periodic snapshots when they are due, apart from the reconciler since a save may be slow.
//!
//! A sandbox stays due until its period has been served, under a lock that is not the sandbox's own.
//! So calls on it are not held up, and after a crash any replica serves it at once. A crash between
//! the snapshot and its event loses the event.

use std::{sync::Arc, time::Duration};

use berth_api::{Reason, limits, mesh::v1::TakePeriodicSnapshotRequest};
use berth_service::{
    Shared,
    uid::{self, SandboxUid, TenantUid},
};
use berth_store::{Error, Lock, Result};
use tokio::sync::Semaphore;

use crate::{
    Scheduler,
    store::{
        events,
        sandboxes::{self, Sandbox},
        schedules,
    },
};

const PASS_INTERVAL: Duration = Duration::from_millis(250);
/// In one replica. A guest can make its own saves slow, so no tenant gets all the places.
const AT_ONCE: usize = 8;
const AT_ONCE_FOR_TENANT: usize = 4;
/// How soon a period is served again when a part of the mesh did not answer.
const RETRY: Duration = Duration::from_secs(5);

impl Scheduler {
    pub fn serve_schedules(&self) {
        let (this, places) = (self.clone(), Arc::new(Semaphore::new(AT_ONCE)));
        let tenants = Arc::<Shared<_, _>>::default();
        self.tasks.every(PASS_INTERVAL, "take periodic snapshots", move || {
            this.clone().serve_due(places.clone(), tenants.clone())
        });
    }

    async fn serve_due(
        self,
        places: Arc<Semaphore>,
        tenants: Arc<Shared<TenantUid, Semaphore>>,
    ) -> Result<()> {
        for (uid, tenant) in schedules::due(&self.database.pool).await? {
            let own = tenants.get(tenant, || Semaphore::new(AT_ONCE_FOR_TENANT));
            let Ok(own) = own.try_acquire_owned() else { continue };
            let place = places.clone().acquire_owned().await.expect("it is never closed");
            let schedule = uid::derive(uid, "schedule");
            let Some(lock) = self.database.try_lock(schedule).await? else { continue };
            let this = self.clone();
            self.tasks.spawn(async move {
                if let Err(error) = this.serve_period(uid, &lock).await {
                    tracing::warn!(%uid, %error, "cannot take a periodic snapshot");
                }
                drop((place, own));
            });
        }
        Ok(())
    }

    async fn serve_period(&self, uid: SandboxUid, _lock: &Lock) -> Result<()> {
        let pool = &self.database.pool;
        let Some(due) = schedules::due_since(pool, uid).await? else { return Ok(()) };
        let Some(sandbox) = sandboxes::get(pool, uid).await? else { return Ok(()) };
        let schedule = sandbox.machine.0.lifecycle.and_then(|all| all.snapshot_schedule);
        let Some(interval) = limits::period("interval", schedule.and_then(|s| s.interval))? else {
            return schedules::postpone(pool, uid, due, None).await;
        };
        let served = self.take_and_record(&sandbox).await;
        let delay = if served.is_ok() { interval } else { interval.min(RETRY) };
        schedules::postpone(pool, uid, due, Some(delay)).await?;
        served
    }

    /// Fails only if the outcome is not known or not recorded.
    async fn take_and_record(&self, sandbox: &Sandbox) -> Result<()> {
        let pool = &self.database.pool;
        let fault = match self.take_periodic(sandbox).await {
            Ok(None) => return Ok(()),
            Ok(Some(id)) => return events::snapshot_taken(pool, sandbox, &id).await,
            Err(Error::Fault(fault)) if !fault.reason.is_transient() => fault,
            Err(error) => return Err(error),
        };
        // It was stopped or deleted meanwhile, which has an event of its own.
        if matches!(fault.reason, Reason::SandboxNotRunning | Reason::NotFound) {
            return Ok(());
        }
        let message = format!("a periodic snapshot failed: {fault}");
        events::save_failed(pool, sandbox, &message).await?;
        match fault.metadata.get("snapshot") {
            Some(files_only) => events::snapshot_taken(pool, sandbox, files_only).await,
            None => Ok(()),
        }
    }

    async fn take_periodic(&self, sandbox: &Sandbox) -> Result<Option<String>> {
        // It has not changed since its host was lost, and a period is no reason to move it.
        if sandbox.is_cut_off() {
            return Ok(None);
        }
        let source = self.describe_in_place(sandbox.tenant_uid, &sandbox.id).await?;
        let lifecycle = source.machine.as_ref().and_then(|machine| machine.lifecycle);
        // By now the name may be another sandbox's, or the schedule gone.
        if source.sandbox_uid != sandbox.uid.to_string()
            || lifecycle.is_none_or(|all| all.snapshot_schedule.is_none())
        {
            return Ok(None);
        }
        let request = TakePeriodicSnapshotRequest {
            tenant_uid: sandbox.tenant_uid.into(),
            source: Some(source),
        };
        let taken = self.mesh.snapshots().take_periodic_snapshot(request).await?.into_inner();
        Ok(Some(taken.snapshot_id).filter(|id| !id.is_empty()))
    }
}
