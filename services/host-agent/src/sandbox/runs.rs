//! The runs on this host, by volume and by name.

use std::{collections::HashMap, hash::Hash, ptr, sync::Arc};

use berth_service::uid::{SandboxUid, TenantUid, VolumeUid};
use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Run;
use crate::error::{Error, Result};

/// Many sandboxes may fall idle together, and callers still need the disk and the scheduler.
const PAUSES_AT_ONCE: usize = 8;

pub struct Runs {
    index: RwLock<Index>,
    room: Arc<Semaphore>,
}

#[derive(Default)]
struct Index {
    by_volume: HashMap<VolumeUid, Arc<Run>>,
    by_name: HashMap<(TenantUid, String), Arc<Run>>,
}

impl Runs {
    pub fn new(most: usize) -> Self {
        Self { index: RwLock::default(), room: Arc::new(Semaphore::new(most)) }
    }

    /// Room for one more run.
    pub fn reserve(&self) -> Result<OwnedSemaphorePermit> {
        self.room.clone().try_acquire_owned().map_err(|_| Error::Full)
    }

    pub fn on_volume(&self, volume: VolumeUid) -> Option<Arc<Run>> {
        self.index.read().by_volume.get(&volume).cloned()
    }

    pub fn of(&self, sandbox: SandboxUid, volume: VolumeUid) -> Option<Arc<Run>> {
        self.on_volume(volume).filter(|run| run.identity.sandbox == sandbox)
    }

    pub fn all(&self) -> Vec<Arc<Run>> {
        self.index.read().by_volume.values().cloned().collect()
    }

    /// The next few that should be paused.
    pub fn idle(&self) -> Vec<Arc<Run>> {
        let index = self.index.read();
        let (pausing, open): (Vec<_>, Vec<_>) =
            index.by_volume.values().partition(|run| run.traffic.is_closed());
        let idle = open.into_iter().filter(|run| run.traffic.read(|calls| run.is_idle(calls)));
        idle.take(PAUSES_AT_ONCE.saturating_sub(pausing.len())).cloned().collect()
    }

    pub fn named(&self, tenant: TenantUid, id: &str) -> Option<Arc<Run>> {
        self.index.read().by_name.get(&(tenant, id.to_owned())).cloned()
    }

    pub(super) fn insert(&self, run: &Arc<Run>) {
        let (mut index, who) = (self.index.write(), &run.identity);
        index.by_volume.insert(who.volume, run.clone());
        index.by_name.insert((who.tenant, who.sandbox_id.clone()), run.clone());
    }

    pub(super) fn remove(&self, run: &Run) {
        let (mut index, who) = (self.index.write(), &run.identity);
        index.by_volume.remove(&who.volume);
        // A sandbox that was deleted while this host was lost may end after its name is used again.
        remove_own(&mut index.by_name, &(who.tenant, who.sandbox_id.clone()), run);
    }
}

fn remove_own<K: Eq + Hash, T>(map: &mut HashMap<K, Arc<T>>, key: &K, own: &T) {
    if map.get(key).is_some_and(|found| ptr::eq(Arc::as_ptr(found), own)) {
        map.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_with_the_run_that_took_it_over() {
        let (stale, new) = (Arc::new(0_u8), Arc::new(0_u8));
        let mut by_name = HashMap::from([("work", new.clone())]);
        remove_own(&mut by_name, &"work", &*stale);
        assert!(by_name.contains_key("work"));
        remove_own(&mut by_name, &"work", &*new);
        assert!(by_name.is_empty());
    }
}
