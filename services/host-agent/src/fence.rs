//! Puts calls in order. A service that dies may leave a call on its way here, which then arrives
//! after the calls of whoever took over. Such a call cannot outlive this process, or be an hour
//! late, so none of this needs to be on disk.

use std::time::Duration;

use berth_service::{Shared, uid::VolumeUid};
use moka::sync::Cache;
use tokio::sync::{Mutex, OwnedMutexGuard};
use uuid::Uuid;

use crate::{
    error::{Error, Result},
    lru,
};

const MEMORY: Duration = Duration::from_secs(3600);
const REMEMBERED: u64 = 50_000;
const REMOVED: u64 = u64::MAX;

/// Whoever starts, stops, captures, replaces or removes anything of a volume or its sandbox has this.
pub type VolumeLock = OwnedMutexGuard<()>;

pub struct Fences {
    locks: Shared<VolumeUid, Mutex<()>>,
    /// The highest revision of each sandbox and generation of each volume.
    marks: Cache<Uuid, u64>,
}

impl Default for Fences {
    fn default() -> Self {
        let marks = lru::holding(REMEMBERED).time_to_live(MEMORY).build();
        Self { locks: Shared::default(), marks }
    }
}

impl Fences {
    pub async fn lock(&self, volume: VolumeUid) -> VolumeLock {
        self.locks.get(volume, Mutex::default).lock_owned().await
    }

    /// Refuses a revision or generation that is lower than one seen before.
    pub fn pass(&self, uid: impl Into<Uuid>, mark: u64) -> Result<()> {
        let entry = self.marks.entry(uid.into());
        let highest =
            entry.and_upsert_with(|seen| seen.map_or(mark, |seen| mark.max(*seen.value())));
        if *highest.value() == mark { Ok(()) } else { Err(Error::Overtaken) }
    }

    pub fn mark_removed(&self, uid: Uuid) {
        self.marks.insert(uid, REMOVED);
    }

    /// Lets in again what was removed from this host, and has lived on elsewhere.
    pub fn readmit(&self, uid: Uuid) {
        if self.was_removed(uid) {
            self.marks.invalidate(&uid);
        }
    }

    pub fn was_removed(&self, uid: Uuid) -> bool {
        self.marks.get(&uid) == Some(REMOVED)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_late_call_is_refused_and_a_repeat_is_not() {
        let (fences, uid) = (Fences::default(), Uuid::now_v7());
        assert!([2, 3, 3].iter().all(|&mark| fences.pass(uid, mark).is_ok()));
        assert!(matches!(fences.pass(uid, 2), Err(Error::Overtaken)));
        fences.mark_removed(uid);
        assert!(matches!(fences.pass(uid, 4), Err(Error::Overtaken)));
        fences.readmit(uid);
        assert!(fences.pass(uid, 4).is_ok());
        fences.readmit(uid);
        assert!(matches!(fences.pass(uid, 3), Err(Error::Overtaken)));
    }

    #[test]
    fn each_volume_has_its_own_lock() {
        let (fences, volume) = (Fences::default(), VolumeUid::generate());
        let held = fences.lock(volume).now_or_never().unwrap();
        assert!(fences.lock(volume).now_or_never().is_none());
        assert!(fences.lock(VolumeUid::generate()).now_or_never().is_some());
        drop(held);
        assert!(fences.lock(volume).now_or_never().is_some());
    }
}
