//! The runs on this host, by volume and by name.

use std::{
    collections::HashMap,
    sync::{Arc, RwLock},
};

use berth_service::uid::{TenantUid, VolumeUid};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Run;
use crate::error::{Error, Result};

const POISON: &str = "nothing panics with the lock";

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
        self.index.read().expect(POISON).by_volume.get(&volume).cloned()
    }

    pub fn named(&self, tenant: TenantUid, id: &str) -> Option<Arc<Run>> {
        self.index.read().expect(POISON).by_name.get(&(tenant, id.to_owned())).cloned()
    }

    pub(super) fn insert(&self, run: &Arc<Run>) {
        let (mut index, who) = (self.index.write().expect(POISON), &run.identity);
        index.by_volume.insert(who.volume, run.clone());
        index.by_name.insert((who.tenant, who.sandbox_id.clone()), run.clone());
    }

    pub(super) fn remove(&self, run: &Run) {
        let (mut index, who) = (self.index.write().expect(POISON), &run.identity);
        index.by_volume.remove(&who.volume);
        index.by_name.remove(&(who.tenant, who.sandbox_id.clone()));
    }
}
