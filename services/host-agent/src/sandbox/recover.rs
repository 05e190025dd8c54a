//! What an agent does first: adopt the sandboxes that still run, and remove what a crash left.

use std::collections::HashSet;

use berth_pool::Area;
use berth_service::uid::SandboxUid;

use super::{Identity, contract, guest};
use crate::{error::Result, host::Host};

impl Host {
    /// Returns the sandboxes that run.
    pub fn recover(&self) -> Result<Vec<SandboxUid>> {
        let (mut running, mut adopted) = (Vec::new(), HashSet::new());
        for instance in berth_gvisor::instances(&self.data_dir)? {
            let Some((identity, process)) = Identity::load(&instance).zip(instance.adopt()?) else {
                instance.destroy()?;
                continue;
            };
            self.fences.pass(identity.sandbox, identity.revision)?;
            self.fences.pass(identity.volume, identity.generation)?;
            running.push(identity.sandbox);
            adopted.insert(instance.uid);
            let guest = guest::listen(&contract::directory(&instance))?;
            // It keeps running even if the host's limit has been lowered since.
            self.watch(identity, instance, process, guest, self.runs.reserve().ok());
        }
        let leftovers = [self.pool.list(Area::Staging)?, self.pool.list(Area::Scratch)?].concat();
        for tree in leftovers.into_iter().filter(|tree| !adopted.contains(&tree.uid)) {
            self.discard(tree)?;
        }
        tracing::info!(sandboxes = running.len(), "adopted");
        Ok(running)
    }
}
