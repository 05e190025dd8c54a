//! Probing: a listing for the bucket's profile, and then each driver in turn on one host.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use berth_api::{
    Fault,
    common::v1::MountDriver,
    limits::{GIB, KIB, MIB},
    mesh::v1::TryMountRequest,
    mount::v1::{Budget, Choice, Probe, SizeClass, Trial},
};
use berth_bucket::{Bucket, Object, PAGE};
use berth_pin::Entry;
use berth_service::uid::TenantUid;
use berth_store::{Request, Result};
use futures::TryStreamExt;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    Mounts,
    choice::drivers_for,
    error::{Refusal, refuse},
    store::{self, Mount},
};

const CLASSES: [u64; 6] = [4 * KIB, 64 * KIB, MIB, 64 * MIB, GIB, 0];
/// The profile gets this part of the budget, and the drivers share the rest.
const PROFILE_PART: u32 = 5;
/// Keeps the paths that a host is sent within one message.
const PATHS: usize = 1000;
/// Requests that are under way when a driver's share runs out.
const OVERSHOOT: u64 = 8;

#[derive(Clone, Copy)]
pub struct Allowance {
    time: Duration,
    requests: u64,
}

impl Allowance {
    pub fn of(budget: Budget) -> Result<Self, Fault> {
        let time =
            budget.time.map_or(Ok(Duration::from_secs(60)), Duration::try_from).unwrap_or_default();
        let requests = if budget.requests == 0 { 5000 } else { budget.requests };
        if !(Duration::from_secs(5)..=Duration::from_mins(4)).contains(&time) {
            return Err(Fault::invalid("budget.time", "must be from 5 seconds to 4 minutes"));
        } else if !(100..=1_000_000).contains(&requests) {
            return Err(Fault::invalid("budget.requests", "must be from 100 to a million"));
        }
        Ok(Self { time, requests })
    }

    fn part(self, parts: u32) -> Self {
        Self { time: self.time / parts, requests: self.requests / u64::from(parts) }
    }

    fn budget(self) -> Option<Budget> {
        Some(Budget { time: self.time.try_into().ok(), requests: self.requests })
    }
}

#[derive(Default)]
struct Profile {
    classes: [SizeClass; CLASSES.len()],
    complete: bool,
    directories: BTreeSet<String>,
    small_files: Vec<String>,
    large_files: Vec<String>,
}

impl Profile {
    async fn take(bucket: &Bucket, allowance: Allowance) -> Result<Self> {
        let classes = CLASSES.map(|under_bytes| SizeClass { under_bytes, ..Default::default() });
        let (mut profile, mut objects) = (Self { classes, ..Self::default() }, bucket.list(false));
        let deadline = Instant::now() + allowance.time;
        for _ in 0..allowance.requests * u64::from(PAGE) {
            let Ok(next) = timeout_at(deadline, objects.try_next()).await else { break };
            match next.map_err(refuse)? {
                Some(object) => profile.add(object),
                None => return Ok(Self { complete: true, ..profile }),
            }
            // A store may give short pages.
            if bucket.requests() > allowance.requests {
                break;
            }
        }
        Ok(profile)
    }

    fn add(&mut self, object: Object) {
        let class =
            CLASSES.iter().position(|&under| object.size < under).unwrap_or(CLASSES.len() - 1);
        let class = &mut self.classes[class];
        class.objects += 1;
        // A store may claim any size.
        class.size_bytes = class.size_bytes.saturating_add(object.size);
        let entry = Entry::from(object);
        if entry.size == 0 || !entry.is_path() {
            return;
        } else if self.directories.len() < PATHS {
            self.directories
                .insert(entry.key.rsplit_once('/').map_or("", |(parent, _)| parent).into());
        }
        let files = if entry.size < MIB { &mut self.small_files } else { &mut self.large_files };
        if files.len() < PATHS {
            files.push(entry.key);
        }
    }

    /// How long listing and reading all of it would take, by those of a trial's figures that it has,
    /// and before that how many it lacks.
    fn estimate(&self, trial: &Trial) -> (usize, f64) {
        let (small, large) = self
            .classes
            .split_at(CLASSES.iter().take_while(|&&under| (1..=MIB).contains(&under)).count());
        let large_bytes = large.iter().map(|class| class.size_bytes).fold(0, u64::saturating_add);
        let work: [(u64, _); 3] = [
            (self.classes.iter().map(|class| class.objects).sum(), trial.entries_per_second),
            (small.iter().map(|class| class.objects).sum(), trial.small_files_per_second),
            (large_bytes, trial.large_bytes_per_second),
        ];
        let lacking = work.iter().filter(|(_, rate)| rate.is_none()).count()
            + usize::from(!trial.problem.is_empty());
        (lacking, work.iter().filter_map(|(amount, rate)| Some(*amount as f64 / (*rate)?)).sum())
    }
}

impl Mounts {
    pub async fn probe(
        &self,
        tenant: TenantUid,
        id: &str,
        allowance: Allowance,
        request: &Request,
    ) -> Result<Probe> {
        let pool = &self.database.pool;
        let commit = async {
            if request.is_recorded(&self.database).await? {
                return Err(Refusal::Repeated.into());
            }
            let mount = store::find(pool, tenant, id).await?;
            let probe = self.measure(&mount, allowance).await?;
            let mut transaction = self.database.begin(request, mount.uid).await?;
            store::update(&mut transaction, mount.uid, None, Some(probe)).await?;
            transaction.commit().await?;
            Ok(mount.uid)
        };
        let uid = request.once(&self.database, commit).await?.target();
        Ok(store::require(pool, tenant, uid, id)
            .await?
            .last_probe
            .map(|probe| probe.0)
            .unwrap_or_default())
    }

    async fn measure(&self, mount: &Mount, allowance: Allowance) -> Result<Probe> {
        let (_room, start) = (self.survey(mount.tenant_uid)?, Instant::now());
        let as_host = mount.choice.0.driver() == MountDriver::S3files;
        let drivers =
            if as_host { &[MountDriver::S3files] } else { drivers_for(mount.location()?.cloud) };
        // This service has no identity of its own to list a file system's bucket with.
        let (profile, mut requests) = match as_host {
            true => (Profile { directories: [String::new()].into(), ..Profile::default() }, 0),
            false => {
                let bucket = self.bucket(mount).await?;
                (Profile::take(&bucket, allowance.part(PROFILE_PART)).await?, bucket.requests())
            }
        };
        let host =
            self.host_with(mount.tenant_uid, drivers.iter().map(|&it| it.into()).collect()).await?;
        let time = allowance.time.saturating_sub(start.elapsed());
        let share = Allowance { time, requests: allowance.requests.saturating_sub(requests) }
            .part(drivers.len() as u32);
        // The rest of its time is for starting it.
        let measured =
            Allowance { time: share.time / 2, requests: share.requests.saturating_sub(OVERSHOOT) };
        let work = TryMountRequest {
            budget: measured.budget(),
            directories: profile.directories.iter().cloned().collect(),
            small_files: profile.small_files.clone(),
            large_files: profile.large_files.clone(),
            ..Default::default()
        };

        let mut trials = Vec::new();
        for &driver in drivers {
            let choice = Choice { driver: driver.into(), reason: String::new() };
            let tried = timeout(share.time, self.try_on(&host, mount, choice, work.clone())).await;
            let tried = tried.map_err(|_| "it did not finish in its share of the time".to_owned());
            let trial = tried.and_then(|tried| tried.map_err(|error| error.to_string()));
            trials.push(trial.unwrap_or_else(|problem| Trial {
                driver: driver.into(),
                problem,
                ..Trial::default()
            }));
        }
        requests += trials.iter().map(|trial| trial.requests).sum::<u64>();
        trials.sort_by(|a, b| {
            profile
                .estimate(a)
                .partial_cmp(&profile.estimate(b))
                .unwrap_or(std::cmp::Ordering::Equal)
        });
        let recommendation =
            trials.first().filter(|best| best.problem.is_empty()).map(|best| Choice {
                driver: best.driver,
                reason: format!(
                    "by these figures it would list and read the profile's objects in {:.1} s",
                    profile.estimate(best).1
                ),
            });
        Ok(Probe {
            time: Some(SystemTime::now().into()),
            budget: allowance.budget(),
            spent: Allowance { time: start.elapsed(), requests }.budget(),
            profile: if as_host { Vec::new() } else { profile.classes.into() },
            complete: profile.complete,
            trials,
            recommendation,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_sizes_overflow_a_profile() {
        let mut profile = Profile::default();
        for size in [MIB, u64::MAX, u64::MAX] {
            profile.add(Object { key: "a".into(), size, ..Object::default() });
        }
        let trial = Trial { large_bytes_per_second: Some(1.0), ..Trial::default() };
        assert_eq!(profile.estimate(&trial), (2, u64::MAX as f64));
    }
}
