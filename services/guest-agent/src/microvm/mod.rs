//! What process 1 does only under a kernel of its own. It gives the rest of the agent the skeleton that
//! gVisor would, and keeps that right across saves.
//!
//! A host saves a guest that has just started, and begins every sandbox as a copy of that. So nothing
//! here looks at a disk or a share before the boot, when they are the sandbox's own.

mod kernel;
mod relay;
mod storage;

use std::{
    fs::File,
    io,
    os::fd::OwnedFd,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use berth_api::guest::v1::Present;
use berth_sys::{present, vsock};
use berth_vsock::{AGENT_PORT, CONTRACT_PORT, WORKSPACE_PORT};

use self::{relay::Relay, storage::Storage};
use crate::{process, root::doing};

pub struct MicroVm {
    random: File,
    workspace: Arc<Relay>,
    contract: Arc<Relay>,
    storage: OnceLock<Storage>,
    /// Held for a save of memory, which resets outside connections in the source and in each copy.
    saving: AtomicBool,
}

impl MicroVm {
    /// `None` under gVisor. With it comes the socket that the host will dial.
    pub fn start() -> io::Result<Option<(Arc<Self>, OwnedFd)>> {
        if std::env::args_os().next_back().is_none_or(|last| last != "microvm") {
            return Ok(None);
        }
        kernel::set_up()?;
        process::count_oom_kills()?;
        let [workspace, contract] = [WORKSPACE_PORT, CONTRACT_PORT].map(Relay::listen);
        let (random, storage) = (File::open("/dev/urandom")?, OnceLock::new());
        let machine = Self {
            random,
            workspace: workspace?,
            contract: contract?,
            storage,
            saving: false.into(),
        };
        // Last, since the host takes an answer here to mean that all is ready.
        Ok(Some((machine.into(), vsock::listen(AGENT_PORT).map_err(doing("listen on", "vsock"))?)))
    }

    /// Mounts the sandbox's disks and shares in the skeleton.
    pub fn boot(&self, present: Option<Present>) -> io::Result<()> {
        self.catch_up(present)?;
        let storage = Storage::mount(&self.workspace, &self.contract)?;
        self.storage.get_or_init(|| storage);
        Ok(())
    }

    /// Blocks. For a workload that is held. On return the host has all that was written to the root
    /// and the workspace, and the workspace changes no more. A release must follow even an error.
    pub fn hold(&self, files_only: bool) -> io::Result<()> {
        let storage = self.storage.get().ok_or(io::ErrorKind::NotConnected)?;
        let start = Instant::now();
        storage.write_out_workspace(&self.workspace, start)?;
        self.workspace.park(start)?;
        if !files_only {
            self.contract.park(start)?;
        }
        storage.write_out_root()?;
        self.saving.store(!files_only, Ordering::Relaxed);
        Ok(())
    }

    /// Blocks. `revived` is set if the guest has come from saved memory.
    pub fn release(&self, revived: Option<Option<Present>>) -> io::Result<()> {
        if let Some(present) = revived {
            self.catch_up(present)?;
        }
        if self.saving.swap(false, Ordering::Relaxed) {
            process::reset_outside_connections();
        }
        self.workspace.unpark().and(self.contract.unpark())
    }

    fn catch_up(&self, present: Option<Present>) -> io::Result<()> {
        let Present { time, entropy } = present.unwrap_or_default();
        let time =
            time.map(|it| Duration::new(it.seconds.cast_unsigned(), it.nanos.cast_unsigned()));
        let (time, entropy) = time
            .zip(entropy.first_chunk())
            .ok_or_else(|| io::Error::other("the host gave no time or no random bytes"))?;
        present::set_clock(time).map_err(doing("set", "the clock"))?;
        present::reseed(&self.random, *entropy).map_err(doing("reseed", "the kernel"))
    }
}
