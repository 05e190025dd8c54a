//! Tells the scheduler that this host is alive, and which of its sandboxes are idle or have ended by
//! themselves. An ending that a crash loses shows as a missing sandbox at the next registration.

use std::time::Duration;

use berth_api::{
    Fault,
    mesh::v1::{EndedRun, IdleRun, RegisterHostRequest, ReportHostRequest},
};
use parking_lot::Mutex;

use crate::host::Host;

const HEARTBEAT: Duration = Duration::from_secs(1);
const REGISTER_AGAIN: Duration = Duration::from_millis(200);
/// Whoever was attached to a sandbox waits for its ending to be recorded, but no longer than this.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);

/// Endings that the scheduler has not yet taken.
#[derive(Default)]
pub struct Endings(Mutex<Vec<EndedRun>>);

impl Endings {
    fn with<T>(&self, change: impl FnOnce(&mut Vec<EndedRun>) -> T) -> T {
        change(&mut self.0.lock())
    }
}

impl Host {
    pub async fn report(self, registration: RegisterHostRequest) {
        loop {
            while !*self.lease.registered.borrow() {
                let running_uids = self.running_uids();
                let request = RegisterHostRequest { running_uids, ..registration.clone() };
                match self.mesh.scheduler().register_host(request).await {
                    Ok(_) => _ = self.lease.registered.send_replace(true),
                    Err(status) => {
                        tracing::warn!(error = %Fault::from(status), "cannot register yet");
                        tokio::time::sleep(REGISTER_AGAIN).await;
                    }
                }
            }
            tokio::time::sleep(HEARTBEAT).await;
            self.send_report().await;
        }
    }

    pub fn running_uids(&self) -> Vec<String> {
        self.runs.all().iter().map(|run| run.identity.sandbox.into()).collect()
    }

    /// Tries at once, and leaves it to the heartbeat if that fails.
    pub async fn report_ending(&self, ended: EndedRun) {
        self.endings.with(|pending| pending.push(ended));
        self.send_report().await;
    }

    async fn send_report(&self) {
        let ended = self.endings.with(|pending| pending.clone());
        let idle = self.runs.idle().into_iter().map(|run| IdleRun {
            sandbox_uid: run.identity.sandbox.into(),
            revision: run.terms().revision,
        });
        let request = ReportHostRequest {
            host: self.name.clone(),
            ended: ended.clone(),
            idle: idle.collect(),
        };
        match tokio::time::timeout(REPORT_TIMEOUT, self.mesh.scheduler().report_host(request)).await
        {
            Ok(Ok(_)) => self.endings.with(|pending| pending.retain(|run| !ended.contains(run))),
            Ok(Err(status)) => tracing::warn!(error = %Fault::from(status), "cannot report"),
            Err(error) => tracing::warn!(%error, "cannot report"),
        }
    }
}
