//! One run of a sandbox.
//!
//! Ending it needs no runsc. `runsc delete` is slow, and signals the process ids that it has on
//! record, which after a reboot are somebody else's.

use std::{
    collections::BTreeSet,
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::Command,
};

use berth_cgroup::Cgroup;
use berth_network::{Gate, Network};
use berth_sys::{command, mount::detached, namespace};
use rustix::process::Pid;
use uuid::Uuid;

use crate::{Error, Frozen, Gvisor, Process, Shape, Sources, gofer::Gofer, network, runsc, spec};

/// The gofer keeps what it serves below /root of its own namespace.
const DATA_IN_GOFER: &str = "/root/run/berth/data";
const WORKSPACE_IN_GOFER: &str = "/root/workspace";

/// How far a new instance is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It has a kernel and no process, and can load saved memory.
    Created,
    /// Its guest agent runs, and waits to be told which sandbox it is.
    Booted,
}

#[derive(Clone)]
pub struct Instance {
    pub uid: Uuid,
    /// Goes with the instance. The caller may keep files of its own here.
    pub directory: PathBuf,
    /// runsc makes it. It holds gVisor's kernel and its gofer, so freezing it stops every write.
    cgroup: Cgroup,
}

impl Instance {
    pub(crate) fn new(parent: &Path, uid: Uuid) -> Self {
        let cgroup = Cgroup::new(format!("berth-{}", uid.simple()));
        Self { uid, directory: parent.join(uid.to_string()), cgroup }
    }

    /// Starts the runtime, with no root or volume yet. A guest agent that boots dials the socket in
    /// `sources.contract`. With no `network` it has only loopback.
    pub fn create(
        &self,
        gvisor: &Gvisor,
        sources: &Sources,
        shape: &Shape,
        stage: Stage,
        network: Option<Network>,
    ) -> Result<Process, Error> {
        let skeleton = gvisor.skeleton(&shape.guest_agent);
        if let Some(network) = &network {
            network.gate.keep_at(&self.gate_path())?;
        }
        let spec = spec::oci(self.name(), &skeleton, sources, shape.limits, network.is_some())?;
        fs::write(self.directory.join("config.json"), spec.to_string())?;
        let mut create = self.runsc(gvisor);
        match stage {
            Stage::Created => create.arg("create"),
            Stage::Booted => create.args(["run", "--detach"]),
        };
        // Left to itself, it could make a sandbox after the next agent has cleared up.
        command::end_with_this_thread(create.args(["--pid-file=pid", self.name()]));
        namespace::with_private_mounts(|| {
            sources.mount(&skeleton)?;
            match &network {
                Some(network) => network::finish_in(network.guest(), &mut create),
                None => Ok(runsc::finish(&mut create)),
            }
        })??;
        self.process()?.ok_or_else(|| Error::Refused("the sandbox ended as it began".into()))
    }

    /// Gives it its files, before its guest agent is told to boot or is loaded from an image.
    pub fn attach(&self, contract: &Path, root: &Path, workspace: OwnedFd) -> io::Result<()> {
        let mounts = [(detached(root)?, "root"), (workspace, "workspace")];
        Gofer::find(&self.cgroup, contract)?.mount(&mounts)
    }

    /// Shows a detached mount at /run/berth/data/NAME, in place of any that is there.
    pub fn attach_data(&self, contract: &Path, name: &str, mount: OwnedFd) -> io::Result<()> {
        fs::create_dir_all(contract.join("data").join(name))?;
        let (gofer, at) = (Gofer::find(&self.cgroup, contract)?, format!("run/berth/data/{name}"));
        gofer.unmount(&at)?;
        gofer.mount(&[(mount, &at)])
    }

    /// What it has open in its data mounts, each as `NAME/PATH`. Right after a save, that is all that
    /// loading will open again.
    pub fn open_data(&self) -> BTreeSet<PathBuf> {
        self.open_below(DATA_IN_GOFER)
    }

    /// The same for /workspace.
    pub fn open_in_workspace(&self) -> BTreeSet<PathBuf> {
        self.open_below(WORKSPACE_IN_GOFER)
    }

    fn open_below(&self, top: &str) -> BTreeSet<PathBuf> {
        let descriptors = self
            .pid()
            .and_then(|pid| fs::read_dir(format!("/proc/{}/fd", pid.as_raw_nonzero())).ok());
        let paths = descriptors
            .into_iter()
            .flatten()
            .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        paths.filter_map(|path| Some(path.strip_prefix(top).ok()?.to_owned())).collect()
    }

    /// Takes over an instance that another process started, and may have left frozen.
    pub fn adopt(&self) -> io::Result<Option<Process>> {
        let process = self.process()?;
        if process.is_some() {
            self.cgroup.set_frozen(false)?;
        }
        Ok(process)
    }

    pub fn runs(&self) -> bool {
        matches!(self.process(), Ok(Some(process)) if !process.has_ended())
    }

    /// Until the result is dropped, the instance writes nothing.
    pub fn freeze(&self) -> io::Result<Frozen> {
        self.cgroup.freeze()
    }

    /// Whether the host's kernel killed any part of it for passing its memory limit.
    pub fn ran_out_of_memory(&self) -> bool {
        self.cgroup.saw_oom_kill()
    }

    /// The first line of what gVisor's kernel said as it died, if anything.
    pub fn panic_message(&self) -> Option<String> {
        let log = io::BufReader::new(fs::File::open(self.directory.join("panic.log")).ok()?);
        io::BufRead::lines(io::Read::take(log, 1024)).next()?.ok()
    }

    /// Ends every process of the instance, frozen or not. Nothing of it writes after this returns.
    pub fn kill(&self) -> io::Result<()> {
        self.cgroup.kill()
    }

    pub fn destroy(&self) -> io::Result<()> {
        self.kill()?;
        self.cgroup.remove()?;
        Gate::remove(&self.gate_path())?;
        match fs::remove_dir_all(&self.directory) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) fn pid(&self) -> Option<Pid> {
        Pid::from_raw(fs::read_to_string(self.directory.join("pid")).ok()?.trim().parse().ok()?)
    }

    fn process(&self) -> io::Result<Option<Process>> {
        let Some(pid) = self.pid() else { return Ok(None) };
        let opened = Process::open(pid).ok();
        let ours = self.cgroup.members()?.contains(&pid);
        Ok(opened.filter(|_| ours))
    }

    pub(crate) fn runsc(&self, gvisor: &Gvisor) -> Command {
        let mut command = runsc::command(&gvisor.runsc, &self.directory);
        if self.has_network() {
            // The last of two flags counts.
            command.arg("--network=sandbox");
        }
        command
    }

    /// What runsc knows it by.
    pub(crate) fn name(&self) -> &str {
        &self.cgroup.name
    }
}
