//! The runs on this host, by volume and by name.

use std::{collections::HashMap, sync::Arc};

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
        index.by_name.remove(&(who.tenant, who.sandbox_id.clone()));
    }
}
