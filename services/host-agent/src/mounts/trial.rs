//! A station for one call, to show that a mount works or to measure it. It has no record, so one that
//! a crash leaves is removed.

use berth_api::{Fault, Reason, mesh::v1::MountGrant, mount::v1::Trial};
use berth_mounts::{Station, Terms, Workload};
use berth_service::uid::TenantUid;
use tokio::sync::Semaphore;

use crate::{error::Result, host::Host};

/// For each tenant. More wait their turn.
const AT_ONCE: usize = 4;

impl Host {
    /// Runs to its end even if the caller goes away.
    pub async fn try_mount(
        &self,
        tenant: TenantUid,
        grant: MountGrant,
        work: Option<Workload>,
    ) -> Result<Trial> {
        self.join(tenant).await?;
        let turns = self.mounts.trials.get(tenant, || Semaphore::new(AT_ONCE));
        let (turn, host) = (turns.acquire_owned().await, self.clone());
        let tried = tokio::spawn(async move {
            let (station, room) = (host.mounts.new_station(), host.mounts.cache_bytes);
            let cache = host.blocking(move |host| host.stage(tenant, None, Some(room))).await?;
            let trial = host.run_trial(&station, cache.tree, grant, work).await;
            host.blocking(move |_| Ok(station.remove()?)).await?;
            drop(turn);
            Ok(trial?)
        });
        tried.await.map_err(|panic| Reason::Internal.because(panic))?
    }

    async fn run_trial(
        &self,
        station: &Station,
        cache: berth_pool::Tree,
        grant: MountGrant,
        work: Option<Workload>,
    ) -> Result<Trial, Fault> {
        let (mounts, driver) =
            (&self.mounts, grant.choice.as_ref().map_or(0, |choice| choice.driver));
        let mut terms =
            Terms::new(&MountGrant { writable: false, ..grant }, &mounts.fence.borrow());
        terms.most_requests = work.as_ref().map(|work| work.requests);
        station
            .start(&mounts.programs, terms.clone(), "", self.pool.path(cache), mounts.cache_bytes)
            .await?;
        let trial = match work {
            Some(work) => station.measure(terms, work).await?,
            None => Trial::default(),
        };
        Ok(Trial { driver, ..trial })
    }
}
