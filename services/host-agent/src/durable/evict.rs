//! Dropping images and snapshots that can be fetched again, least recently used first.
//!
//! The ledger says only that an upload ended, so the snapshot service is asked about each before it
//! goes. A snapshot's volume goes before its root, so what a crash leaves is fetched anew.

use std::{
    collections::HashMap,
    time::{Duration, Instant, SystemTime},
};

use berth_api::Reason;
use berth_pool::{Area, Cached};
use berth_service::{Shared, step};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use uuid::Uuid;

use crate::{error::Result, files::SNAPSHOT_AREAS, host::Host, lru};

/// Long enough for the kernel to free what the last pass removed, as a rule.
const PAUSE: Duration = Duration::from_secs(3);
/// A pass over a large pool takes no more than one part in this many of the time.
const DUTY: u32 = 20;
/// One operation may take several calls, and should not fetch for each.
const GRACE: Duration = Duration::from_secs(5);
const REMEMBERED: u64 = 50_000;

/// Keeps an image or snapshot from eviction.
pub type Pin = OwnedRwLockReadGuard<()>;

pub struct Cache {
    pins: Shared<Uuid, RwLock<()>>,
    /// What a restart forgets counts as last used when it was uploaded or fetched.
    used: moka::sync::Cache<Uuid, SystemTime>,
}

impl Default for Cache {
    fn default() -> Self {
        Self { pins: Shared::default(), used: lru::holding(REMEMBERED).build() }
    }
}

impl Cache {
    pub(super) async fn pin(&self, uid: Uuid) -> Pin {
        self.pins.get(uid, RwLock::default).read_owned().await
    }

    pub(super) fn touch(&self, uid: Uuid) {
        self.used.insert(uid, SystemTime::now());
    }

    fn last_use(&self, it: &Cached) -> SystemTime {
        self.used.get(&it.uid).map_or(it.stored, |used| used.max(it.stored))
    }
}

/// How many bytes should go, and from where.
#[derive(Default)]
struct Excess {
    pool: u64,
    tenants: HashMap<Uuid, u64>,
    cache: u64,
}

impl Excess {
    /// The latest snapshot of a volume would free little, and take much to fetch into a full pool.
    fn wants(&self, it: &Cached) -> bool {
        let short = self.pool > 0 || self.tenants.get(&it.tenant).is_some_and(|&over| over > 0);
        self.cache > 0 || (short && !it.latest)
    }

    fn reduce(&mut self, by: &Cached) {
        let tenant = self.tenants.get_mut(&by.tenant);
        for over in [&mut self.pool, &mut self.cache].into_iter().chain(tenant) {
            *over = over.saturating_sub(weight(by));
        }
    }
}

/// A tree takes one block of metadata at the least.
fn weight(it: &Cached) -> u64 {
    it.bytes.max(16 << 10)
}

impl Host {
    /// Runs for ever. Without a `size`, only a lack of room evicts.
    pub async fn evict(self, size: Option<u64>) {
        let mut pause = PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            let start = Instant::now();
            let survey = self.blocking(move |host| host.survey(size)).await;
            pause = PAUSE.max(start.elapsed() * DUTY);
            if let Err(error) = async { self.make_room(survey?).await }.await {
                tracing::warn!(%error, "cannot evict");
            }
        }
    }

    fn survey(&self, size: Option<u64>) -> Result<(Excess, Vec<Cached>)> {
        let (pool, tenants) = (self.pool.shortage()?, self.pool.crowded_tenants()?);
        if pool == 0 && tenants.is_empty() && size.is_none() {
            return Ok(Default::default());
        }
        let mut unused = self.pool.cached()?;
        unused.retain(|it| !it.in_use);
        unused.sort_by_cached_key(|it| (self.cache.last_use(it), it.uid));
        let total: u64 = unused.iter().map(weight).sum();
        let cache = size.map_or(0, |size| total.saturating_sub(size));
        Ok((Excess { pool, tenants, cache }, unused))
    }

    async fn make_room(&self, (mut excess, unused): (Excess, Vec<Cached>)) -> Result<()> {
        for it in unused {
            if excess.wants(&it) && self.evict_one(it).await? {
                excess.reduce(&it);
            }
        }
        Ok(())
    }

    async fn evict_one(&self, it: Cached) -> Result<bool> {
        let at_rest = || !self.cache.last_use(&it).elapsed().is_ok_and(|age| age < GRACE);
        if !at_rest() {
            return Ok(false);
        }
        match self.locate(it.tenant.into(), it.uid, false).await {
            Err(error) if error.is(Reason::NotFound) || error.is(Reason::NotDurable) => {
                return Ok(false);
            }
            Ok(located) if located.damaged => return Ok(false),
            located => drop(located?),
        }
        let alone = self.cache.pins.get(it.uid, RwLock::default).try_write_owned();
        let Some(_alone) = alone.ok().filter(|_| at_rest()) else { return Ok(false) };
        tracing::info!(uid = %it.uid, bytes = it.bytes, "evicting");
        self.blocking(move |host| {
            for area in SNAPSHOT_AREAS.into_iter().chain([Area::Images]) {
                host.discard(area.tree(it.tenant, it.uid))?;
                step("evict.tree")?;
            }
            Ok(true)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_as_much_goes_as_is_short_and_only_from_where_it_is_short() {
        let cached = |tenant| Cached {
            tenant,
            uid: Uuid::now_v7(),
            bytes: 1 << 20,
            stored: SystemTime::UNIX_EPOCH,
            in_use: false,
            latest: false,
        };
        let (own, other) = (cached(Uuid::now_v7()), cached(Uuid::now_v7()));
        let latest = Cached { latest: true, ..own };
        let mut excess = Excess { tenants: [(own.tenant, 2 << 20)].into(), ..Excess::default() };
        assert!(!excess.wants(&other) && !excess.wants(&latest));
        excess.reduce(&own);
        assert!(excess.wants(&own));
        excess.reduce(&own);
        assert!(!excess.wants(&own));
        assert!(Excess { pool: 1, ..Excess::default() }.wants(&other));
        assert!(Excess { cache: 1, ..Excess::default() }.wants(&latest));
    }
}
