//! The owner of a service's background tasks. All are cancelled when it stops.

use std::{fmt::Display, time::Duration};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[derive(Clone, Default)]
pub struct Tasks {
    pub(crate) tracker: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

impl Tasks {
    /// Runs `task` until it ends or the service stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    /// Runs `pass` again and again, with `pause` in between.
    pub fn every<E: Display, F: Future<Output = Result<(), E>> + Send>(
        &self,
        pause: Duration,
        job: &'static str,
        pass: impl Fn() -> F + Send + 'static,
    ) {
        self.spawn(async move {
            loop {
                if let Err(error) = pass().await {
                    tracing::warn!(job, %error, "a background pass failed");
                }
                tokio::time::sleep(pause).await;
            }
        });
    }

    /// Runs a control service's reconciler, once a second.
    pub fn reconcile<S, E, F>(&self, service: S, pass: fn(S) -> F)
    where
        S: Clone + Send + 'static,
        E: Display,
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        self.every(Duration::from_secs(1), "reconcile", move || pass(service.clone()));
    }
}
