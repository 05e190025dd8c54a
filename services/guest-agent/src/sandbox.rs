//! What is made ready before the guest knows which sandbox it is, and all that exists once it does.

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex, mpsc},
};

use berth_api::{Fault, Reason, common::v1::Machine};

use crate::{
    errand::{self, Errands},
    files::Files,
    hostname::Hostname,
    mounts,
    output::Spool,
    process::{Cgroups, Environment, Held, Launcher, Processes, Reaper},
    requests::Requests,
    resolver,
    root::{self, doing},
    task::{self, lock},
    transport::{HOST_DIRECTORY, Tether},
};

const SPOOL: &str = "/spool";
const DEFAULT_MAX_PROCESSES: u32 = 1024;

/// A guest that waits to be booted. A caller waits for a boot, and nobody for this, so all that can
/// be is done here. It must not look at the root or the volume: a host mounts them later, and gVisor
/// would remember what it saw.
pub struct Spare {
    spool: Spool,
    cgroups: Cgroups,
    errands: Errands,
    reaper: Arc<Reaper>,
    tether: Tether,
    /// Keeps a thread for the first command.
    thread: mpsc::Sender<()>,
}

pub struct Sandbox {
    pub processes: Processes,
    pub files: Files,
    pub requests: Requests,
    pub errands: Errands,
    hostname: Arc<Mutex<Hostname>>,
    tether: Tether,
    /// Holds and releases take turns, in the order in which they came.
    held: tokio::sync::Mutex<Option<Held>>,
}

impl Spare {
    pub fn prepare(reaper: Arc<Reaper>, tether: Tether) -> io::Result<Self> {
        let spool = Spool::open(Path::new(SPOOL)).map_err(doing("open", SPOOL))?;
        let cgroups = Cgroups::create().map_err(doing("make", "the cgroups"))?;
        root::prepare()?;
        let errands = Errands::listen().map_err(doing("listen for", "the berth command"))?;
        Ok(Self { spool, cgroups, errands, reaper, tether, thread: task::reserve_thread() })
    }

    /// Runs a program that ends at once. gVisor then has an address space ready for the first
    /// command, which is otherwise the slow part of starting it.
    pub fn rehearse(&self) {
        let _ = std::process::Command::new("/proc/self/exe").status();
    }

    /// Enters the sandbox's root. This cannot be undone, or tried a second time.
    pub fn boot(self, hostname: &str, machine: Machine) -> io::Result<Sandbox> {
        let Self { spool, mut cgroups, errands, reaper, tether, thread } = self;
        drop(thread);
        let image = machine.image_config.unwrap_or_default();
        let limit = machine.resources.map(|resources| resources.max_processes);
        let limit = limit.filter(|&limit| limit > 0).unwrap_or(DEFAULT_MAX_PROCESSES);

        cgroups.set_limit(limit).map_err(doing("set", "the limit on processes"))?;
        root::enter()?;
        std::env::set_current_dir(HOST_DIRECTORY)?;
        let hostname = Arc::new(Mutex::new(Hostname::establish(hostname)?));
        // A sandbox that lacks these is of more use than one that cannot start.
        let _ = resolver::establish();
        let _ = errand::install();
        let _ = root::hand_over_workspace(&image.user);
        machine.mounts.iter().try_for_each(mounts::show)?;

        let environment = Environment::new(&image.env, machine.env);
        let launcher =
            Launcher::new(image.user.clone(), environment, hostname.clone(), cgroups, reaper)?;
        Ok(Sandbox {
            processes: Processes::new(launcher, spool),
            files: Files::new(image.user),
            requests: Requests::default(),
            errands,
            hostname,
            tether,
            held: Default::default(),
        })
    }
}

impl Sandbox {
    /// Must not be cancelled. If it fails, nothing is held.
    pub async fn hold(&self) -> Result<(), Fault> {
        let mut held = self.held.lock().await;
        if held.is_none() {
            *held = Some(self.processes.hold().await?);
            self.tether.set(true);
        }
        Ok(())
    }

    /// Must not be cancelled. If it fails, all is still held.
    pub async fn release(&self, hostname: &str, revived: bool) -> Result<(), Fault> {
        let mut held = self.held.lock().await;
        if held.is_some() {
            lock(&self.hostname)
                .change(hostname)
                .map_err(|error| Reason::Internal.because(error))?;
        }
        if let Some(held) = held.take() {
            self.tether.set(false);
            self.processes.release(held, revived).await;
        }
        Ok(())
    }
}
