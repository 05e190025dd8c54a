//! Waiting for a state. The server bounds each call, so a long wait is a series of them.
//!
//! A wait that runs out of time gives `DeadlineExceeded` at once: that is its answer, and no fault
//! to retry.

use std::time::Duration;

use berth_api::{
    scheduler::v1::{WaitSandboxRequest, sandbox::State},
    snapshot::v1::{WaitImageRequest, WaitSnapshotRequest},
    volume::v1::WaitVolumeRequest,
};
use tokio::time::{Instant, timeout_at};
use tonic::{Response, Status};

use crate::{Client, Image, Reason, Result, Sandbox, Snapshot, Volume, call::Patience};

/// What one call asks for. At the least it is not zero, which would mean the server's default.
const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_mins(3);
/// A call that lasted this long had reached the server, so its break begins a new outage.
const STEADY: Duration = Duration::from_secs(5);

impl Client {
    /// Returns a sandbox once it is in one of `states`, or with none, once it is running, paused
    /// or stopped. It wakes nothing. With no `timeout` it waits for as long as that takes.
    pub async fn wait_sandbox(
        &self,
        name: &str,
        states: &[State],
        timeout: Option<Duration>,
    ) -> Result<Sandbox> {
        self.wait(timeout, |timeout| {
            let states = states.iter().map(|&state| state.into()).collect();
            let request = WaitSandboxRequest { name: name.into(), states, timeout };
            async { self.raw().sandboxes().wait_sandbox(request).await }
        })
        .await
    }

    /// Returns a snapshot once it is captured.
    pub async fn wait_snapshot(&self, name: &str, timeout: Option<Duration>) -> Result<Snapshot> {
        self.wait_snapshot_with(name, false, timeout).await
    }

    /// Returns a snapshot once it is in the object store, however many tries that takes.
    pub async fn wait_snapshot_durable(&self, name: &str) -> Result<Snapshot> {
        self.wait_snapshot_with(name, true, None).await
    }

    /// Returns a snapshot once it is captured or, with `durable`, in the object store.
    pub async fn wait_snapshot_with(
        &self,
        name: &str,
        durable: bool,
        timeout: Option<Duration>,
    ) -> Result<Snapshot> {
        self.wait(timeout, |timeout| {
            let request = WaitSnapshotRequest { name: name.into(), timeout, durable };
            async { self.raw().snapshots().wait_snapshot(request).await }
        })
        .await
    }

    /// Returns an image once it is in the object store, however many tries that takes.
    pub async fn wait_image(&self, name: &str) -> Result<Image> {
        self.wait_image_with(name, None).await
    }

    /// Like [`Self::wait_image`], but gives up after `timeout`.
    pub async fn wait_image_with(&self, name: &str, timeout: Option<Duration>) -> Result<Image> {
        self.wait(timeout, |timeout| {
            let request = WaitImageRequest { name: name.into(), timeout };
            async { self.raw().images().wait_image(request).await }
        })
        .await
    }

    /// Returns a volume once it is ready.
    pub async fn wait_volume(&self, name: &str, timeout: Option<Duration>) -> Result<Volume> {
        self.wait(timeout, |timeout| {
            let request = WaitVolumeRequest { name: name.into(), timeout };
            async { self.raw().volumes().wait_volume(request).await }
        })
        .await
    }

    pub(crate) async fn wait<T, F>(
        &self,
        timeout: Option<Duration>,
        mut call: impl FnMut(Option<prost_types::Duration>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut patience = Patience::new();
        loop {
            let began = Instant::now();
            let asked = deadline.map_or(LONGEST, |end| (end - began).clamp(SHORTEST, LONGEST));
            let fault = match self.answer(call(asked.try_into().ok()).await) {
                Ok(value) => return Ok(value),
                Err(fault) => fault,
            };
            if deadline.is_some_and(|end| Instant::now() >= end) {
                return Err(fault);
            }
            if began.elapsed() > STEADY {
                patience = Patience::new();
                if fault.reason == Reason::DeadlineExceeded {
                    continue;
                }
            }
            let pause = patience.wait(self, fault);
            match deadline {
                // Cut short, it leaves time for one last look.
                Some(end) => timeout_at(end, pause).await.unwrap_or(Ok(()))?,
                None => pause.await?,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::ready, sync::atomic::Ordering};

    use tokio::time::sleep;

    use super::*;

    fn client() -> Client {
        let client = Client::new("127.0.0.1:1", "token").unwrap();
        client.reached.store(true, Ordering::Relaxed);
        client
    }

    #[tokio::test]
    async fn its_own_timeout_is_not_retried() {
        for timeout in [Duration::ZERO, Duration::from_millis(20)] {
            let mut calls = 0;
            let server = |asked: Option<prost_types::Duration>| {
                calls += 1;
                let asked = Duration::try_from(asked.unwrap()).unwrap();
                assert!(!asked.is_zero());
                async move {
                    sleep(asked).await;
                    Err::<Response<()>, _>(Status::deadline_exceeded("not yet"))
                }
            };
            let fault = client().wait(Some(timeout), server).await.unwrap_err();
            assert_eq!((fault.reason, calls), (Reason::DeadlineExceeded, 1));
        }
    }

    #[tokio::test]
    async fn a_long_wait_goes_on_in_bounded_calls() {
        for timeout in [None, Some(Duration::from_hours(1)), Some(Duration::MAX)] {
            let mut faults = vec![Status::deadline_exceeded(""), Status::unavailable("")];
            let server = |asked| {
                assert_eq!(asked, LONGEST.try_into().ok());
                ready(faults.pop().map_or(Ok(Response::new(())), Err))
            };
            assert_eq!(client().wait(timeout, server).await, Ok(()));
        }
    }
}
