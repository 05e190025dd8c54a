//! Background work, with one worker for each host, so that a host which is slow or has much to do
//! holds up no other.

use std::sync::Arc;

use berth_service::{Shared, Tasks};
use berth_store::Result;
use tokio::sync::{Mutex, Semaphore};

#[derive(Clone)]
pub struct Crew {
    job: &'static str,
    tasks: Tasks,
    places: Arc<Semaphore>,
    busy: Arc<Shared<String, Mutex<()>>>,
}

impl Crew {
    pub fn new(job: &'static str, hosts_at_once: usize, tasks: &Tasks) -> Self {
        let places = Arc::new(Semaphore::new(hosts_at_once));
        Self { job, tasks: tasks.clone(), places, busy: Arc::default() }
    }

    /// Begins `work` for each host that has no worker, waiting for places as they come free.
    pub async fn send<F>(&self, hosts: Vec<String>, work: impl Fn(String) -> F)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        for host in hosts {
            let busy = self.busy.get(host.clone(), Mutex::default);
            let Ok(busy) = busy.try_lock_owned() else { continue };
            let place = self.places.clone().acquire_owned().await.expect("it is never closed");
            let (job, work) = (self.job, work(host.clone()));
            self.tasks.spawn(async move {
                if let Err(error) = work.await {
                    tracing::warn!(job, host, %error, "a background pass failed");
                }
                drop((busy, place));
            });
        }
    }
}
