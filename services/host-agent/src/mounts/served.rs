//! One station: what is known of it, getting its grant, and starting and removing it.

use std::{
    fs, io,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use berth_api::{
    Fault, Reason,
    common::v1::{Attachment, MountDriver},
    mesh::v1::{MountClaim, MountGrant, ReadPinRequest, RenewMountRequest},
    mount::v1::{Choice, Health},
};
use berth_keys::TenantKey;
use berth_mounts::{Report, Station, Terms, Unstored, driver, serve_copies};
use berth_pin::Copies;
use berth_pool::{Area, Tree};
use berth_service::uid::TenantUid;
use serde::{Deserialize, Serialize};
use tokio::{
    io::AsyncWriteExt,
    sync::{Mutex, RwLock},
    task::JoinSet,
    time::{Instant, timeout},
};
use uuid::Uuid;

use crate::{disk, error::Result, host::Host};

const FILE: &str = "station.v1.json";
const GRANT_WAIT: Duration = Duration::from_secs(8);
/// How long a failed write keeps its mount degraded.
const NEWS: Duration = Duration::from_mins(5);

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    pub tenant: TenantUid,
    pub mount: String,
    pin: String,
}

impl Key {
    pub fn of(tenant: TenantUid, mount: &Attachment) -> Self {
        Self { tenant, mount: mount.mount_uid.clone(), pin: mount.pin.clone() }
    }
}

/// What the next agent must know. Fields are added, with defaults, and never changed.
#[derive(Serialize, Deserialize)]
pub struct Record {
    key: Key,
    /// Names its latest start, once one has succeeded. Mounts from any earlier one are dead.
    pub epoch: Option<Uuid>,
    /// It keeps its first driver, since only that one can upload what is left in its cache.
    driver: i32,
    reason: String,
    writable: bool,
    restarts: u32,
}

impl Record {
    pub fn new(key: Key) -> Self {
        Self { key, epoch: None, driver: 0, reason: String::new(), writable: false, restarts: 0 }
    }

    pub fn load(station: &Station) -> Option<Self> {
        disk::load(&station.directory.join(FILE))
    }

    fn save(&self, station: &Station) -> io::Result<()> {
        fs::create_dir_all(&station.directory)?;
        disk::save(&station.directory.join(FILE), self)
    }

    fn driver(&self) -> MountDriver {
        self.driver.try_into().unwrap_or_default()
    }

    /// Whether its cache may have files that are stored nowhere else.
    pub fn writes_back(&self) -> bool {
        self.writable && driver(self.driver()).is_some_and(|it| it.writes_back())
    }
}

pub struct Served {
    pub key: Key,
    pub station: Station,
    pub state: Mutex<State>,
    /// Shared by those who wait for its uploads, and need it to stay.
    pub flushes: RwLock<()>,
}

pub struct State {
    pub record: Record,
    /// The last one, and when it came.
    pub grant: Option<(MountGrant, Instant)>,
    /// Why it does not serve, if it does not.
    pub down: Option<Fault>,
    pub report: Report,
    /// The directories of instances that were given it, and may not be runs yet.
    pub holders: Vec<PathBuf>,
    pub used: Instant,
    /// It has been removed. Whoever wants the mount needs a new one.
    pub retired: bool,
    copies: JoinSet<()>,
}

impl Served {
    pub fn new(station: Station, record: Record) -> Self {
        let key = record.key.clone();
        let state = State {
            record,
            grant: None,
            down: None,
            report: Report::default(),
            holders: Vec::new(),
            used: Instant::now(),
            retired: false,
            copies: JoinSet::new(),
        };
        Self { key, station, state: state.into(), flushes: RwLock::default() }
    }

    fn cache(&self) -> Tree {
        Area::Scratch.tree(self.key.tenant, self.station.uid)
    }
}

impl State {
    fn health(&self) -> Option<Health> {
        let Record { driver, restarts, .. } = self.record;
        let recent =
            self.report.unstored.iter().find(|write| write.is_since(SystemTime::now() - NEWS));
        let unstored = recent.map(|write| format!("a write is not stored: {}", write.what));
        let outage = Some(self.report.problem.clone()).filter(|problem| !problem.is_empty());
        self.record.epoch.map(|_| Health {
            choice: Some(Choice { driver, reason: self.record.reason.clone() }),
            problem: self
                .down
                .as_ref()
                .map(Fault::to_string)
                .or(outage)
                .or(unstored)
                .unwrap_or_default(),
            restarts,
            requests: self.report.requests,
            ..Health::default()
        })
    }
}

impl Host {
    /// Finds out whether it serves.
    pub(super) async fn examine(&self, served: &Served, state: &mut State) -> Result<bool> {
        if state.record.epoch.is_none() || state.down.is_some() {
            return Ok(false);
        }
        let report = async {
            served.station.ping().await?;
            served.station.report().await
        };
        match report.await {
            Ok(report) => state.report = report,
            Err(fault) => {
                tracing::warn!(mount = served.key.mount, %fault, "a mount's driver has stopped serving");
                state.down = Some(fault);
                if state.record.writable && !state.record.writes_back() {
                    let what =
                        "its driver ended, and a file that was open for writing then is not stored";
                    let mut lost = std::mem::take(&mut state.report.unstored);
                    lost.push(Unstored::now(what.into()));
                    self.mounts.losses.add(&served.key, lost)?;
                }
            }
        }
        Ok(state.down.is_none())
    }

    /// Asks for a grant, and says how the station is doing.
    pub(super) async fn renew(&self, state: &mut State, claim: &MountClaim) -> Result<(), Fault> {
        let drivers = self.mounts.programs.kinds();
        let request =
            RenewMountRequest { claim: Some(claim.clone()), drivers, health: state.health() };
        let late =
            |_| Reason::Unavailable.because("the data-mount service does not answer the host");
        let grant =
            timeout(GRANT_WAIT, self.mesh.mounts().renew_mount(request)).await.map_err(late)??;
        state.grant = Some((grant.into_inner(), Instant::now()));
        Ok(())
    }

    /// Puts the last grant in force, and starts the station if it does not serve. That needs a
    /// `claim` if it has a pin whose manifest is not here yet.
    pub(super) async fn serve(
        &self,
        served: &Served,
        state: &mut State,
        claim: Option<&MountClaim>,
    ) -> Result<()> {
        let Some((grant, _)) = state.grant.clone() else { return Ok(()) };
        let (station, terms) = (&served.station, Terms::new(&grant, &self.mounts.fence.borrow()));
        if !grant.copy_key.is_empty() && state.copies.is_empty() {
            let no_store = || {
                Reason::NotConfigured.because("its host has no object store to read copies from")
            };
            let key = TenantKey::from_bytes(&grant.copy_key)
                .map_err(|error| Reason::Internal.because(error))?;
            let copies = Copies {
                store: self.store.clone().ok_or_else(no_store)?,
                tenant: served.key.tenant.into(),
                key,
            };
            state.copies.spawn(serve_copies(station, copies)?);
        }
        if state.record.epoch.is_some() && state.down.is_none() {
            return Ok(station.serve(terms).await.map(drop)?);
        }
        let started = self.start(served, state, terms, claim).await.map_err(Fault::from);
        state.down = started.clone().err();
        Ok(started?)
    }

    async fn start(
        &self,
        served: &Served,
        state: &mut State,
        terms: Terms,
        claim: Option<&MountClaim>,
    ) -> Result<()> {
        let (station, record, pin) = (&served.station, &mut state.record, &served.key.pin);
        terms.grant.check()?;
        if record.epoch.is_none() {
            let Choice { driver, reason } = terms.grant.choice.clone().unwrap_or_default();
            (record.driver, record.reason, record.writable) =
                (driver, reason, terms.grant.writable);
        }
        // Before it starts, or a crash could leave its sandboxes with dead mounts that seem current.
        record.epoch = record.epoch.map(|_| Uuid::now_v7());
        record.save(station)?;
        if !pin.is_empty() && !station.manifest()?.exists() {
            self.fetch_manifest(station, claim).await?;
        }
        let (cache, room) = (served.cache(), self.mounts.cache_bytes);
        self.blocking(move |host| Ok(host.pool.create(cache, None, Some(room))?)).await?;
        station.start(&self.mounts.programs, terms, pin, self.pool.path(cache), room).await?;
        record.restarts += u32::from(record.epoch.is_some());
        record.epoch.get_or_insert_with(Uuid::now_v7);
        state.report = Report::default();
        Ok(record.save(station)?)
    }

    async fn fetch_manifest(&self, station: &Station, claim: Option<&MountClaim>) -> Result<()> {
        let partial = station.directory.join("manifest.partial");
        let mut file = tokio::fs::File::create(&partial).await?;
        let parts = self.mesh.mounts().read_pin(ReadPinRequest { claim: claim.cloned() }).await;
        let mut parts = parts.map_err(Fault::from)?.into_inner();
        while let Some(part) = parts.message().await.map_err(Fault::from)? {
            file.write_all(&part.data).await?;
        }
        file.flush().await?;
        Ok(fs::rename(partial, station.manifest()?)?)
    }

    pub(super) async fn retire(&self, served: &Served, state: &mut State) -> Result<()> {
        if state.retired {
            return Ok(());
        }
        // Their socket goes with the directory, and it may be started again if the rest fails.
        state.copies = JoinSet::new();
        let (station, cache) = (served.station.clone(), served.cache());
        self.blocking(move |host| {
            station.remove().map_err(Into::into).and_then(|()| host.discard(cache))
        })
        .await?;
        state.retired = true;
        self.mounts.served.lock().remove(&served.key);
        Ok(())
    }
}
