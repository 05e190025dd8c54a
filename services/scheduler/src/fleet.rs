//! This replica's view of the hosts, which placement reads.
//!
//! Each placement first compares the view's revision with the database's, so a registration, cordon
//! or loss holds at once in every replica. Loads and silence are up to a second old: a refusal reads
//! them again first, and a host has the last word on whether it is full.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::Fault;
use berth_store::Result;
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use uuid::Uuid;

use crate::{
    Scheduler,
    error::Refusal,
    placement::{self, Candidate, Need},
    store::{fleet, hosts},
};

const LOSS_CHECK: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Fleet {
    view: Mutex<View>,
    reloading: tokio::sync::Mutex<()>,
    /// When the latest measurement began.
    measured: tokio::sync::Mutex<Option<Instant>>,
    /// Shared from a choice to its commit, and taken to count, so that none counts twice or never.
    counting: Arc<RwLock<()>>,
}

#[derive(Default)]
struct View {
    revision: i64,
    /// Sorted by id.
    hosts: Vec<Candidate>,
}

pub struct Chosen {
    pub id: String,
    pub address: String,
    pub pool_uid: String,
    pub cpus: u32,
    pub durable: bool,
}

/// Keep it until the choice is committed, and wait for nothing slow meanwhile.
pub struct Reservation {
    _counting: Option<OwnedRwLockReadGuard<()>>,
}

impl Fleet {
    fn with<T>(&self, read: impl FnOnce(&mut View) -> T) -> T {
        read(&mut self.view.lock())
    }

    /// Something about a host, as this replica last saw it.
    pub fn peek<T>(&self, id: &str, read: impl FnOnce(&Candidate) -> T) -> Option<T> {
        self.with(|view| placement::find(&view.hosts, id).map(|at| read(&view.hosts[at])))
    }

    async fn assign(&self, need: &Need, count: usize) -> Result<(Vec<Chosen>, Reservation), Fault> {
        let _counting =
            if need.runs { Some(self.counting.clone().read_owned().await) } else { None };
        let seed = Uuid::new_v4().as_u64_pair().1;
        self.with(|view| {
            let chosen = placement::assign(&mut view.hosts, need, count, seed)?;
            let chosen = chosen.into_iter().map(|at| &view.hosts[at]).map(|host| Chosen {
                id: host.id.clone(),
                address: host.address.clone(),
                pool_uid: host.pool_uid.clone(),
                cpus: host.traits.cpus,
                durable: host.traits.durable,
            });
            Ok((chosen.collect(), Reservation { _counting }))
        })
    }
}

impl Scheduler {
    /// A host for each of `count` alike.
    pub async fn place_all(&self, need: &Need, count: usize) -> Result<(Vec<Chosen>, Reservation)> {
        let oldest = need.runtime.map_or(&[][..], |runtime| self.runtimes.minimum(runtime));
        let need = &Need { oldest: oldest.into(), ..need.clone() };
        let began = Instant::now();
        self.catch_up().await?;
        // Data is too dear to move for a count that may be out of date.
        let crowded = |host: &Candidate| need.runs && !host.has_room(count);
        if need.data.first().and_then(|id| self.fleet.peek(id, crowded)) == Some(true) {
            self.measure(began).await?;
        }
        if let Ok(placed) = self.fleet.assign(need, count).await {
            return Ok(placed);
        }
        self.measure(began).await?;
        Ok(self.fleet.assign(need, count).await?)
    }

    pub async fn place(&self, need: &Need) -> Result<(Chosen, Reservation)> {
        let (mut chosen, reservation) = self.place_all(need, 1).await?;
        Ok((chosen.remove(0), reservation))
    }

    pub async fn refresh_fleet(self) -> Result<()> {
        self.catch_up().await?;
        self.measure(Instant::now()).await
    }

    /// Reads the hosts that have changed.
    pub async fn catch_up(&self) -> Result<()> {
        let pool = &self.database.pool;
        if fleet::revision(pool).await? == self.fleet.with(|view| view.revision) {
            return Ok(());
        }
        let _reloading = self.fleet.reloading.lock().await;
        let (revision, seen) =
            (fleet::revision(pool).await?, self.fleet.with(|view| view.revision));
        if revision == seen {
            return Ok(());
        }
        // It goes back when the database is recovered from a backup.
        let changed = fleet::changed_since(pool, if revision < seen { 0 } else { seen }).await?;
        let ids: HashSet<_> = fleet::ids(pool).await?.into_iter().collect();
        self.fleet.with(|view| {
            for hosts::Host { id, address, pool_uid, traits, .. } in changed {
                let at = view.hosts.partition_point(|host| host.id < id);
                let known = view.hosts.get(at).is_some_and(|host| host.id == id);
                let old = if known { view.hosts.remove(at) } else { Candidate::default() };
                // Any other change than an operator's means that it has just spoken, or is lost.
                let silent = old.silent && old.traits.cordoned != traits.cordoned;
                view.hosts.insert(at, Candidate { id, address, pool_uid, traits, silent, ..old });
            }
            view.hosts.retain(|host| ids.contains(&host.id));
            view.revision = revision;
        });
        Ok(())
    }

    /// Reads every host's load, unless somebody has begun to do so `since`.
    pub async fn measure(&self, since: Instant) -> Result<()> {
        let mut measured = self.fleet.measured.lock().await;
        if measured.is_some_and(|began| began >= since) {
            return Ok(());
        }
        let (pool, began) = (&self.database.pool, Instant::now());
        let gauges = fleet::gauges(pool).await?;
        let alive = match gauges.is_empty() {
            true => Vec::new(),
            false => self.redis.alive(gauges.iter().map(|gauge| gauge.id.as_str())).await,
        };
        let _counting = self.fleet.counting.write().await;
        let running: HashMap<_, _> = fleet::running(pool).await?.into_iter().collect();
        self.fleet.with(|view| {
            for (gauge, alive) in gauges.into_iter().zip(alive) {
                let Some(at) = placement::find(&view.hosts, &gauge.id) else { continue };
                let host = &mut view.hosts[at];
                host.running = running.get(&host.id).map_or(0, |&count| count as u32);
                host.tenants = gauge.tenants.cast_unsigned();
                host.free_bytes = gauge.free_bytes.map(i64::cast_unsigned);
                host.silent = gauge.lapsed || alive == Some(false);
            }
        });
        *measured = Some(began);
        Ok(())
    }

    /// Cuts `work` off, as a crash would, once `host` is lost. A call to a host that has vanished
    /// would otherwise keep its sandbox's lock until the connection is found dead.
    pub async fn unless_lost<T>(
        &self,
        host: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let lost = async {
            loop {
                tokio::time::sleep(LOSS_CHECK).await;
                if self.fleet.peek(host, |host| host.traits.lost) == Some(true)
                    && let Ok(now) = hosts::find(&self.database.pool, host).await
                    && now.traits.lost
                {
                    return;
                }
            }
        };
        tokio::select! {
            done = work => done,
            () = lost => Err(Refusal::HostAway(host.into()).into()),
        }
    }
}
