//! Placement, as a pure function: filter, prefer a host that has the data, and otherwise take the
//! least loaded of a few. Its cost does not grow with the fleet while most hosts fit.

mod shortage;
#[cfg(test)]
mod tests;

use berth_api::{
    common::v1::{Runtime, SavedMemory},
    limits::{Labels, MIB},
};

use self::shortage::Cause;
pub use self::shortage::{Shortage, try_later};
use crate::store::hosts::Traits;

/// How many hosts are compared, and how many are drawn to find those before all are looked at.
const SAMPLE: usize = 4;
const DRAWS: usize = 16;
/// A host with the data is passed over if its load is this much above that of the best other.
const MUCH_FULLER: f64 = 0.5;
/// Memory is overcommitted, so a host's load reckons this much for a sandbox, whatever its limit.
const USUAL_MEMORY: u64 = 128 * MIB;
const LEAST_FREE: u64 = 64 * MIB;

#[derive(Clone, Debug, Default)]
pub struct Candidate {
    pub id: String,
    pub address: String,
    pub pool_uid: String,
    pub traits: Traits,
    /// With the starts in flight.
    pub running: u32,
    pub tenants: u64,
    /// Unknown for a host that has no lease.
    pub free_bytes: Option<u64>,
    pub silent: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Need {
    /// It takes one of the host's `max_sandboxes`.
    pub runs: bool,
    /// `None` for data, which needs none.
    pub runtime: Option<Runtime>,
    /// The oldest release of that which will do, or empty.
    pub oldest: Vec<u32>,
    pub cpus: f64,
    pub memory_bytes: u64,
    pub labels: Labels,
    /// It has a policy.
    pub policies: bool,
    /// For each of its mounts, the drivers of which a host must have one.
    pub drivers: Vec<Vec<i32>>,
    pub saved: Option<SavedMemory>,
    /// The hosts that hold what it is made from, the dearest to move first.
    pub data: Vec<String>,
    /// It goes to the first of `data` whenever that fits, however full or silent.
    pub sticks: bool,
    /// Hosts that may have some of its data, and are preferred after `data`.
    pub liked: Vec<String>,
    /// The host that it is leaving.
    pub leaving: Option<String>,
}

impl Candidate {
    pub fn has_room(&self, count: usize) -> bool {
        let most = self.traits.max_sandboxes as usize;
        most == 0 || self.running as usize + count <= most
    }

    /// One when it runs as many sandboxes as it may, or as its memory usually holds.
    fn load(&self) -> f64 {
        let most = Some(self.traits.max_sandboxes).filter(|most| *most > 0).unwrap_or(u32::MAX);
        let room = (self.traits.memory_bytes / USUAL_MEMORY).clamp(1, most.into());
        f64::from(self.running) / room as f64
    }

    /// The first thing that keeps it from taking `need`, in the order of [`Cause`].
    fn lacks(&self, need: &Need, hosts: &[Candidate]) -> Option<Cause> {
        let own = &self.traits;
        // What a deleted host had is in the object store or nowhere.
        let sends = |from: &str| find(hosts, from).is_none_or(|at| hosts[at].traits.durable);
        let mut elsewhere = need.data.iter().filter(|from| **from != self.id).peekable();
        let fetched = elsewhere.peek().and(need.saved.as_ref()).map_or(0, |saved| saved.size_bytes);
        let cause = if !elsewhere.all(|from| own.durable && sends(from)) {
            Cause::OutOfReach
        } else if !need.labels.iter().all(|(key, value)| own.labels.get(key) == Some(value)) {
            Cause::Labels
        } else if let Some(cause) = need.runtime.and_then(|it| cannot_run(own, it, &need.oldest)) {
            cause
        } else if need.policies && !own.policies {
            Cause::Policies
        } else if !need
            .drivers
            .iter()
            .all(|any| any.iter().any(|it| own.mount_drivers.contains(it)))
        {
            Cause::Drivers
        } else if let Some(cause) = need.saved.as_ref().and_then(|saved| cannot_load(own, saved)) {
            cause
        } else if need.cpus > f64::from(own.cpus) {
            Cause::Cores
        } else if need.memory_bytes > own.memory_bytes {
            Cause::Memory
        } else if own.cordoned {
            Cause::Cordoned
        } else if own.lost || own.stranding {
            Cause::Lost
        } else if need.runs && !self.has_room(1) {
            Cause::Full
        } else if self.free_bytes.is_some_and(|free| free < LEAST_FREE.saturating_add(fetched)) {
            Cause::Space
        } else {
            return None;
        };
        Some(cause)
    }
}

fn cannot_run(host: &Traits, runtime: Runtime, oldest: &[u32]) -> Option<Cause> {
    let Some((version, _)) = host.engine(runtime) else { return Some(Cause::NoRuntime) };
    (!oldest.is_empty() && runtime.release(version)[..] < *oldest).then_some(Cause::Outdated)
}

fn cannot_load(host: &Traits, saved: &SavedMemory) -> Option<Cause> {
    if host
        .engine(saved.runtime().or_gvisor())
        .is_none_or(|(version, _)| version != saved.runtime_version)
    {
        return Some(Cause::Runtime);
    }
    missing_feature(host, saved).map(|_| Cause::Features)
}

/// An agent that does not list its features checks them when it loads the memory.
fn missing_feature<'a>(host: &Traits, saved: &'a SavedMemory) -> Option<&'a String> {
    let (_, has) = host.engine(saved.runtime().or_gvisor())?;
    saved.cpu_features.iter().find(|wanted| !has.is_empty() && has.binary_search(wanted).is_err())
}

pub fn can_load(host: &Traits, saved: &SavedMemory) -> bool {
    cannot_load(host, saved).is_none()
}

/// What the memory of a sandbox that runs on `host` will need once it is saved.
pub fn saved_on(host: &Traits, runtime: Runtime) -> SavedMemory {
    let (version, features) = host.engine(runtime).unwrap_or_default();
    SavedMemory {
        runtime: runtime.into(),
        runtime_version: version.into(),
        cpu_features: features.into(),
        ..Default::default()
    }
}

/// `hosts` must be sorted by id.
pub fn find(hosts: &[Candidate], id: &str) -> Option<usize> {
    hosts.binary_search_by(|host| host.id.as_str().cmp(id)).ok()
}

/// Which of `hosts`, sorted by id, takes `need`. Silent hosts are a last resort and not ruled out,
/// since all look silent for a moment after Redis restarts.
pub fn choose(hosts: &[Candidate], need: &Need, seed: u64) -> Result<usize, Shortage> {
    let left = |host: &Candidate| need.leaving.as_ref() == Some(&host.id);
    let fits = |at: &usize| !left(&hosts[*at]) && hosts[*at].lacks(need, hosts).is_none();
    let holder = need.data.first().and_then(|id| find(hosts, id));
    if let Some(at) = holder.filter(|at| need.sticks && fits(at)) {
        return Ok(at);
    }

    let mut sample = Vec::new();
    if hosts.len() > DRAWS {
        let drawn = Dice(seed).take(DRAWS).map(|roll| (roll % hosts.len() as u64) as usize);
        sample.extend(drawn.filter(|at| !hosts[*at].silent && fits(at)).take(SAMPLE));
    }
    if sample.len() < SAMPLE {
        sample = (0..hosts.len()).filter(fits).collect();
    }
    // A load is never negative, so its bits are in its order.
    let rank = |&at: &usize| (hosts[at].silent, hosts[at].load().to_bits(), hosts[at].tenants, at);
    let Some(best) = sample.into_iter().min_by_key(rank) else {
        return Err(Shortage::of(hosts, hosts.iter().filter(|host| !left(host)), need));
    };
    let good_enough = |at: &usize| {
        let (near, best) = (&hosts[*at], &hosts[best]);
        fits(at)
            && match (near.silent, best.silent) {
                (true, false) => false,
                _ => near.load() <= best.load() + MUCH_FULLER,
            }
    };
    let mut preferred = need.data.iter().chain(&need.liked).filter_map(|id| find(hosts, id));
    Ok(preferred.find(good_enough).unwrap_or(best))
}

/// Chooses for `count` alike and counts each as running, or for none.
pub fn assign(
    hosts: &mut [Candidate],
    need: &Need,
    count: usize,
    seed: u64,
) -> Result<Vec<usize>, Shortage> {
    let (mut chosen, each) = (Vec::new(), u32::from(need.runs));
    for seed in Dice(seed).take(count) {
        match choose(hosts, need, seed) {
            Ok(at) => {
                hosts[at].running += each;
                chosen.push(at);
            }
            Err(shortage) => {
                chosen.iter().for_each(|&at| hosts[at].running -= each);
                return Err(shortage);
            }
        }
    }
    Ok(chosen)
}

/// SplitMix64: the same rolls from the same seed.
struct Dice(u64);

impl Iterator for Dice {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Some(mixed ^ (mixed >> 31))
    }
}
