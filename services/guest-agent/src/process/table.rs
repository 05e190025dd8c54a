//! The processes that the sandbox remembers.
//!
//! One that runs, or has a descendant that does, is never forgotten unasked: its record is the only
//! way to kill them. A place is secured before a command starts, so none runs without a record.

use std::{
    cell::LazyCell,
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex},
    time::Duration,
};

use berth_api::{
    Fault, Reason,
    limits::{Labels, quote},
    process::v1::{self as api, Command, exit::Cause},
};
use prost::Message;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time,
};

use super::{
    clock::Clock,
    launch::{Child, Launcher},
    record::Process,
    sockets::{self, Listeners},
    supervise::supervise,
};
use crate::{
    output::{Reader, Spool},
    page,
    task::{blocking, lock},
};

const RECORDS: usize = 2048;
/// The command lines and labels of all records together.
const RECORD_BYTES: usize = 32 << 20;
/// Commands that are being started at once. Others wait their turn.
const LAUNCHES: usize = 8;
/// How long a hold waits for commands that are being started.
const LAUNCH_PATIENCE: Duration = Duration::from_secs(10);

pub struct Processes {
    launcher: Arc<Launcher>,
    launches: Arc<Semaphore>,
    clock: Clock,
    spool: Spool,
    table: Mutex<Table>,
}

/// While it exists no command starts. It must be given to [`Processes::release`].
pub struct Held {
    _launches: OwnedSemaphorePermit,
}

#[derive(Default)]
struct Table {
    /// By serial number, which is the order of their starts, each with its size.
    records: BTreeMap<u64, (Arc<Process>, usize)>,
    started: u64,
}

impl Processes {
    pub fn new(launcher: Launcher, spool: Spool) -> Self {
        let (launches, clock) = (Arc::new(Semaphore::new(LAUNCHES)), Clock::new());
        Self { launcher: Arc::new(launcher), launches, clock, spool, table: Mutex::default() }
    }

    /// Returns it with a reader that was attached before its first byte. Must not be cancelled.
    pub async fn start(
        &self,
        command: Command,
        detached: bool,
    ) -> Result<(Arc<Process>, Reader), Fault> {
        let timeout = command.timeout.map(Duration::try_from).transpose();
        let timeout = timeout.map_err(|_| Fault::invalid("timeout", "must not be negative"))?;
        let revivals = self.clock.revivals();
        let _turn = self.launches.acquire().await;
        if self.clock.revivals() != revivals {
            // It was asked of the sandbox that was saved, and must not run in each of its forks.
            return Err(Reason::Unavailable.because("the sandbox was saved before this started"));
        }
        let launching = LAUNCHES - self.launches.available_permits();
        lock(&self.table).make_room(launching)?;
        let launcher = self.launcher.clone();
        let (Child { pid, status, tree, ends }, command) =
            blocking(move || Ok((launcher.launch(&command)?, command))).await?;

        let log = self.spool.new_log();
        let reader = log.attach(None)?;
        let process = Process::new(new_id(), command, detached, (pid, tree, ends.input), log);
        let process = Arc::new(process);
        lock(&self.table).insert(process.clone());
        let timeout = timeout.filter(|timeout| !timeout.is_zero());
        let clock = self.clock.clone();
        tokio::spawn(supervise(process.clone(), status, ends.outputs, timeout, clock, revivals));
        Ok((process, reader))
    }

    pub fn get(&self, id: &str) -> Result<Arc<Process>, Fault> {
        let table = lock(&self.table);
        let found = table.records.values().rev().find(|(process, _)| process.id() == id);
        found.map(|(process, _)| process.clone()).ok_or_else(|| {
            Reason::ProcessNotFound.because(format!("the sandbox has no process {}", quote(id)))
        })
    }

    /// A page of those that started after the serial number `after`, and where the next begins.
    pub fn list(
        &self,
        labels: &Labels,
        after: u64,
        size: usize,
    ) -> (Vec<api::Process>, Option<u64>) {
        let table = lock(&self.table);
        let matching =
            table.records.range(after.saturating_add(1)..).filter(|(_, (process, _))| {
                labels.iter().all(|(key, value)| process.identity.labels.get(key) == Some(value))
            });
        page::take(matching.map(|(&serial, (process, _))| (serial, process.summarize())), size)
    }

    pub async fn delete(&self, id: &str) -> Result<(), Fault> {
        self.get(id)?.kill(Cause::Killed).await?;
        lock(&self.table).records.retain(|_, (process, _)| process.id() != id);
        Ok(())
    }

    /// Stops every process and the clock. Must not be cancelled. If it fails, nothing is held.
    pub async fn hold(&self) -> Result<Held, Fault> {
        let all = self.launches.clone().acquire_many_owned(LAUNCHES as u32);
        let Ok(Ok(launches)) = time::timeout(LAUNCH_PATIENCE, all).await else {
            return Err(Reason::Unavailable.because(format!(
                "a command has been starting for more than {LAUNCH_PATIENCE:?}"
            )));
        };
        let held = Held { _launches: launches };
        self.clock.stop();
        if let Err(error) = self.launcher.reaper.tracer.hold(&self.launcher.cgroups).await {
            self.release(held, false).await;
            return Err(Reason::Internal.because(format!("cannot list the threads: {error}")));
        }
        Ok(held)
    }

    /// Must not be cancelled.
    pub async fn release(&self, held: Held, revived: bool) {
        if revived {
            // Sent while they are still held, it is the first thing that they see.
            self.running().iter().for_each(|process| process.wake());
        }
        self.launcher.reaper.tracer.release().await;
        self.clock.start(revived);
        drop(held);
    }

    /// Whether a command, or a connection to the outside, keeps the sandbox awake.
    pub async fn working(&self) -> Result<bool, Fault> {
        let mut running = self.running();
        running.retain(|process| process.keep_awake != Some(false));
        if running.iter().any(|one| one.keep_awake.is_some() || !one.identity.detached) {
            return Ok(true);
        }
        blocking(move || {
            let listeners = LazyCell::new(Listeners::find);
            let all_serve = running.iter().all(|process| listeners.any_in(&process.tree));
            Ok(!all_serve || sockets::reach_outside())
        })
        .await
    }

    pub fn cpu_time(&self) -> Result<Duration, Fault> {
        self.launcher.cgroups.cpu_time().map_err(|error| Reason::Internal.because(error))
    }

    fn running(&self) -> Vec<Arc<Process>> {
        let table = lock(&self.table);
        let all = table.records.values().map(|(process, _)| process);
        all.filter(|process| !process.exit.initialized()).cloned().collect()
    }
}

impl Table {
    fn insert(&mut self, process: Arc<Process>) {
        let size = process.identity.encoded_len() + size_of_val(process.identity.argv.as_slice());
        self.started += 1;
        self.records.insert(self.started, (process, size));
    }

    /// Forgets the oldest that are over, until there is room for `coming` more.
    fn make_room(&mut self, coming: usize) -> Result<(), Fault> {
        while self.records.len() + coming > RECORDS
            || self.records.values().map(|(_, size)| size).sum::<usize>() > RECORD_BYTES
        {
            let over = |process: &Process| process.exit.initialized() && process.tree.is_empty();
            let Some((&serial, _)) = self.records.iter().find(|(_, (process, _))| over(process))
            else {
                return Err(Reason::LimitExceeded.because(format!(
                    "the sandbox runs its limit of {RECORDS} commands, or of {RECORD_BYTES} bytes \
                     of command lines: kill some"
                )));
            };
            self.records.remove(&serial);
        }
        Ok(())
    }
}

/// The time goes in because forks of one memory snapshot share their random keys.
fn new_id() -> String {
    const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let bits = RandomState::new().hash_one(std::time::SystemTime::now());
    (0..12).map(|place| char::from(DIGITS[(bits >> (5 * place)) as usize % 32])).collect()
}
