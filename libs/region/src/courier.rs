//! Empties the outbox. Each region has its own share of tries, so one that is gone holds up no other.

use std::{sync::Arc, time::Duration};

use berth_api::Fault;
use berth_service::{Server, Tasks};
use berth_store::Result;
use tokio::{sync::Semaphore, time::sleep};

use crate::{
    Outbox, Parcel,
    outbox::{LEASE, Try},
};

const TRIES_PER_REGION: usize = 8;
const POLL: Duration = Duration::from_millis(100);
/// Keeps a long queue for a region that is gone from being tried as fast as it can fail.
const REST_AFTER_OUTAGE: Duration = Duration::from_millis(500);

impl Outbox {
    /// Has `send` tell a parcel's region how its subject is now, again and again until it succeeds.
    pub fn deliver<S, F>(&self, server: &Server, service: S, send: fn(S, Parcel) -> F)
    where
        S: Clone + Send + Sync + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        for region in self.regions.peers() {
            let (service, tasks) = (service.clone(), server.tasks.clone());
            let send = move |parcel| send(service.clone(), parcel);
            server.tasks.spawn(self.clone().serve(region.into(), tasks, send));
        }
        if !self.regions.is_alone() {
            server.instruments.gauges(self.clone(), Self::gauges);
        }
    }

    async fn serve<F>(self, region: String, tasks: Tasks, send: impl Fn(Parcel) -> F)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let slots = Arc::new(Semaphore::new(TRIES_PER_REGION));
        loop {
            drop(slots.acquire().await);
            let due =
                self.claim(&region, slots.available_permits()).await.unwrap_or_else(|error| {
                    tracing::debug!(%region, %error, "cannot read the outbox");
                    Vec::new()
                });
            if due.is_empty() {
                sleep(POLL).await;
            }
            for next in due {
                let (this, slot) = (self.clone(), slots.clone().acquire_owned().await);
                let sending = send(next.parcel.clone());
                tasks.spawn(async move {
                    if let Err(error) = this.attempt(&next, sending).await {
                        tracing::warn!(%error, "a parcel is left until its lease lapses");
                    }
                    drop(slot);
                });
            }
        }
    }

    async fn attempt(&self, this: &Try, sending: impl Future<Output = Result<()>>) -> Result<()> {
        let sent = tokio::select! {
            sent = sending => sent,
            () = self.keep_lease(this) => return Ok(()),
        };
        let Err(fault) = sent.map_err(Fault::from) else { return self.succeed(this).await };
        if this.error.is_empty() {
            let Parcel { tenant_uid, region, kind, .. } = &this.parcel;
            tracing::warn!(%tenant_uid, %region, %kind, error = %fault, "cannot replicate yet");
        }
        self.fail(this, &fault).await?;
        if fault.reason.is_transient() {
            sleep(REST_AFTER_OUTAGE).await;
        }
        Ok(())
    }

    async fn keep_lease(&self, running: &Try) {
        loop {
            sleep(LEASE / 4).await;
            if !self.renew(running).await.unwrap_or(true) {
                return;
            }
        }
    }
}
