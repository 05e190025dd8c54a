//! The background passes: finishing what a crash cut off, stopping sandboxes at their time limit,
//! evacuating lost hosts, carrying on drains, and what is done off the caller's path.
//!
//! Each has its own crew, since one may wait for a guest and another for an upload.

use std::time::Duration;

use berth_api::mesh::v1::ReleaseHoldsRequest;
use berth_store::Result;

use crate::{
    Scheduler,
    crew::Crew,
    store::{
        holders,
        work::{self, Job},
    },
};

const PASS_INTERVAL: Duration = Duration::from_secs(1);

/// With how many hosts each works on at once. Each takes up to four locks for a host.
const JOBS: [(Job, &str, usize); 3] = [
    (Job::Settle, "finish plans", 3),
    (Job::Expire, "enforce time limits", 2),
    (Job::Evacuate, "evacuate lost hosts", 2),
];
const DRAINS_AT_ONCE: usize = 1;
const DELIVERIES_AT_ONCE: usize = 4;

impl Scheduler {
    pub fn reconcile(&self) {
        for (job, name, hosts) in JOBS {
            self.keep_up(name, hosts, move |this, crew| async move {
                let hosts = work::hosts(&this.database.pool, job).await?;
                crew.send(hosts, |host| this.clone().work_on(job, host)).await;
                Ok(())
            });
        }
        self.keep_up("drain hosts", DRAINS_AT_ONCE, |this, crew| async move {
            let hosts = work::draining(&this.database.pool).await?;
            crew.send(hosts, |host| this.clone().carry_on_drain(host)).await;
            Ok(())
        });
        self.keep_up("deliver to hosts", DELIVERIES_AT_ONCE, |this, crew| async move {
            let hosts = work::owed(&this.database.pool).await?;
            crew.send(hosts, |host| this.clone().deliver_owed(host)).await;
            Ok(())
        });
        self.tasks.reconcile(self.clone(), Self::release_holds);
        self.tasks.reconcile(self.clone(), Self::refresh_fleet);
    }

    fn keep_up<F: Future<Output = Result<()>> + Send>(
        &self,
        job: &'static str,
        hosts_at_once: usize,
        pass: impl Fn(Self, Crew) -> F + Send + 'static,
    ) {
        let (this, crew) = (self.clone(), Crew::new(job, hosts_at_once, &self.tasks));
        self.tasks.every(PASS_INTERVAL, job, move || pass(this.clone(), crew.clone()));
    }

    async fn work_on(self, job: Job, host: String) -> Result<()> {
        let this = &self;
        let each = |uid, lock| async move {
            match job {
                Job::Settle => this.settle(uid, &lock).await.map(drop),
                Job::Expire => this.expire(uid, &lock).await,
                Job::Evacuate => this.evacuate(uid, &lock).await,
            }
        };
        let due = work::sandboxes(&self.database.pool, job, &host).await?;
        self.database.reconcile(due, each).await;
        Ok(())
    }

    async fn deliver_owed(self, host: String) -> Result<()> {
        let limited = self.deliver_limits(&host).await;
        self.deliver_discards(&host).await.and(limited)
    }

    async fn release_holds(self) -> Result<()> {
        let pool = &self.database.pool;
        let finished = holders::finished(pool).await?;
        if !finished.is_empty() {
            let holder_uids = finished.iter().map(ToString::to_string).collect();
            let request = ReleaseHoldsRequest { holder_uids, keep_lineage: false };
            self.mesh.snapshots().release_holds(request).await?;
            holders::delete(pool, &finished).await?;
        }
        Ok(())
    }
}
