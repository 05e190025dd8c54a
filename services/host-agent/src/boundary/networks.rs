//! Networks that are made ahead, for a launch that finds no spare. They end with the agent.

use std::{io, time::Duration};

use berth_network::Network;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::Boundary;
use crate::host::Host;

const READY: usize = 4;
/// Lets the first commands of a new sandbox have the CPU.
const REFILL_DELAY: Duration = Duration::from_millis(100);

pub struct Networks {
    ready: Mutex<Vec<Network>>,
    used: Notify,
}

impl Networks {
    /// Makes one, which shows that this machine can.
    pub fn open() -> io::Result<Self> {
        Ok(Self { ready: Mutex::new(vec![Network::create()?]), used: Notify::new() })
    }
}

impl Boundary {
    /// Blocks. Calls `work` with a network if this host gives them, and replaces that afterwards.
    pub fn with_network<T>(&self, work: impl FnOnce(Option<Network>) -> T) -> io::Result<T> {
        let Some(networks) = &self.networks else { return Ok(work(None)) };
        let ready = networks.ready.lock().pop();
        let done = work(Some(ready.map_or_else(Network::create, Ok)?));
        networks.used.notify_one();
        Ok(done)
    }
}

impl Host {
    pub async fn keep_networks(self) {
        let Some(networks) = &self.boundary.networks else { return };
        loop {
            networks.used.notified().await;
            sleep(REFILL_DELAY).await;
            while networks.ready.lock().len() < READY {
                match self.blocking(|_| Ok(Network::create()?)).await {
                    Ok(network) => networks.ready.lock().push(network),
                    Err(error) => {
                        tracing::warn!(%error, "cannot make a network ahead");
                        break;
                    }
                }
            }
        }
    }
}
