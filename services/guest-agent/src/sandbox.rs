//! What is made ready before the guest knows which sandbox it is, and all that exists once it does.

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex, mpsc},
};

use berth_api::{
    Fault, Reason,
    common::v1::Machine,
    guest::v1::{BootRequest, ReleaseRequest},
};

use crate::{
    errand::{self, Errands},
    files::Files,
    hostname::Hostname,
    microvm::MicroVm,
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

pub enum Unbooted {
    /// The boot is the first chance to report that it could not be made.
    Spare(io::Result<Spare>),
    /// It has no filesystems to make ready until then.
    MicroVm(Arc<MicroVm>, Arc<Reaper>, Tether),
}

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
    microvm: Option<Arc<MicroVm>>,
}

pub struct Sandbox {
    pub processes: Processes,
    pub files: Files,
    pub requests: Requests,
    pub errands: Errands,
    hostname: Arc<Mutex<Hostname>>,
    tether: Tether,
    microvm: Option<Arc<MicroVm>>,
    /// Holds and releases take turns, in the order in which they came.
    held: tokio::sync::Mutex<Option<Held>>,
}

impl Unbooted {
    pub fn boot(
        self,
        BootRequest { hostname, machine, present }: BootRequest,
    ) -> io::Result<Sandbox> {
        let spare = match self {
            Self::Spare(spare) => spare?,
            Self::MicroVm(microvm, reaper, tether) => {
                microvm.boot(present)?;
                Spare::prepare(reaper, tether, Some(microvm))?
            }
        };
        spare.boot(&hostname, machine.unwrap_or_default())
    }
}

impl Spare {
    pub fn prepare(
        reaper: Arc<Reaper>,
        tether: Tether,
        microvm: Option<Arc<MicroVm>>,
    ) -> io::Result<Self> {
        let spool = Spool::open(Path::new(SPOOL)).map_err(doing("open", SPOOL))?;
        let cgroups = Cgroups::create().map_err(doing("make", "the cgroups"))?;
        root::prepare()?;
        let errands = Errands::listen().map_err(doing("listen for", "the berth command"))?;
        Ok(Self {
            spool,
            cgroups,
            errands,
            reaper,
            tether,
            thread: task::reserve_thread(),
            microvm,
        })
    }

    /// Runs a program that ends at once. gVisor then has an address space ready for the first
    /// command, which is otherwise the slow part of starting it.
    pub fn rehearse(&self) {
        let _ = std::process::Command::new("/proc/self/exe").status();
    }

    /// Enters the sandbox's root. This cannot be undone, or tried a second time.
    fn boot(self, hostname: &str, machine: Machine) -> io::Result<Sandbox> {
        let Self { spool, mut cgroups, errands, reaper, tether, thread, microvm } = self;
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
            microvm,
            held: Default::default(),
        })
    }
}

impl Sandbox {
    /// Must not be cancelled. If it fails, nothing is held.
    pub async fn hold(&self, files_only: bool) -> Result<(), Fault> {
        let mut held = self.held.lock().await;
        if held.is_some() {
            return Ok(());
        }
        let processes = self.processes.hold().await?;
        if let Err(fault) = self.in_microvm(move |microvm| microvm.hold(files_only)).await {
            // Should this fail too, the host's next release tries again.
            let _ = self.in_microvm(|microvm| microvm.release(None)).await;
            self.processes.release(processes, false).await;
            return Err(fault);
        }
        *held = Some(processes);
        self.tether.set(true);
        Ok(())
    }

    /// Must not be cancelled. If it fails, all is still held.
    pub async fn release(
        &self,
        ReleaseRequest { hostname, revived, present }: ReleaseRequest,
    ) -> Result<(), Fault> {
        let mut held = self.held.lock().await;
        let present = (revived && held.is_some()).then_some(present);
        self.in_microvm(|microvm| microvm.release(present)).await?;
        if held.is_some() {
            lock(&self.hostname)
                .change(&hostname)
                .map_err(|error| Reason::Internal.because(error))?;
        }
        if let Some(held) = held.take() {
            self.tether.set(false);
            self.processes.release(held, revived).await;
        }
        Ok(())
    }

    /// Every thread for calls that block may be waiting for the files that `work` holds up.
    async fn in_microvm(
        &self,
        work: impl FnOnce(&MicroVm) -> io::Result<()> + Send + 'static,
    ) -> Result<(), Fault> {
        let Some(microvm) = self.microvm.clone() else { return Ok(()) };
        task::on_own_thread(move || work(&microvm))
            .await
            .map_err(|error| Reason::Internal.because(error))
    }
}
