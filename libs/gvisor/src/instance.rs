//! One run of a sandbox.
//!
//! Only starting it needs runsc. `runsc delete` is slow, and signals the process ids that it has on
//! record, which after a reboot are somebody else's.

use std::{
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use berth_sys::namespace;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, PidfdFlags, pidfd_open},
};
use tokio::net::unix::pipe;
use uuid::Uuid;

use crate::{
    Error, Frozen, Gvisor, Limits, Sources,
    cgroup::Cgroup,
    spec::{self, FLAGS},
};

#[derive(Clone)]
pub struct Instance {
    pub uid: Uuid,
    /// Goes with the instance. The caller may keep files of its own here.
    pub directory: PathBuf,
    cgroup: Cgroup,
}

impl Instance {
    pub(crate) fn new(parent: &Path, uid: Uuid) -> Self {
        let cgroup = Cgroup::new(format!("berth-{}", uid.simple()));
        Self { uid, directory: parent.join(uid.to_string()), cgroup }
    }

    /// Boots the guest agent, which then dials the socket in `sources.contract`.
    pub fn start(
        &self,
        gvisor: &Gvisor,
        sources: &Sources,
        limits: Limits,
    ) -> Result<Process, Error> {
        let spec = spec::oci(&self.cgroup.name, &gvisor.skeleton, sources, limits)?;
        fs::write(self.directory.join("config.json"), spec.to_string())?;
        let mut runsc = Command::new(&gvisor.runsc);
        runsc.args(FLAGS).args(["--log=errors.json", "--panic-log=panic.log"]);
        runsc.args(["run", "--detach", "--pid-file=pid", &self.cgroup.name]);
        // The sandbox inherits these: so no secret, and no file that a guest could fill.
        runsc.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        runsc.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let status = namespace::with_private_mounts(|| {
            sources.mount(&gvisor.skeleton)?;
            runsc.current_dir(&self.directory).status()
        })?;
        match self.process()? {
            Some(process) if status.success() => Ok(process),
            _ => Err(Error::Refused(self.first_error().unwrap_or_else(|| status.to_string()))),
        }
    }

    /// Takes over an instance that another process started, and may have left frozen.
    pub fn adopt(&self) -> io::Result<Option<Process>> {
        let process = self.process()?;
        if process.is_some() {
            self.cgroup.set_frozen(false)?;
        }
        Ok(process)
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

    /// Ends every process of the instance. Nothing of it writes after this returns.
    pub fn kill(&self) -> io::Result<()> {
        self.cgroup.kill()
    }

    pub fn destroy(&self) -> io::Result<()> {
        // A frozen process does not die. This fails only if there is no cgroup.
        self.cgroup.set_frozen(false).ok();
        self.kill()?;
        self.cgroup.remove()?;
        match fs::remove_dir_all(&self.directory) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    fn process(&self) -> io::Result<Option<Process>> {
        let recorded = fs::read_to_string(self.directory.join("pid")).unwrap_or_default();
        let Some(pid) = recorded.trim().parse().ok().and_then(Pid::from_raw) else {
            return Ok(None);
        };
        let opened = pidfd_open(pid, PidfdFlags::empty()).ok();
        let ours = self.cgroup.members()?.contains(&pid);
        Ok(opened.filter(|_| ours).map(Process))
    }

    /// The first is the cause; runsc's other processes then fail for want of that one.
    fn first_error(&self) -> Option<String> {
        let log = fs::read_to_string(self.directory.join("errors.json")).ok()?;
        let mut entries = serde_json::Deserializer::from_str(&log).into_iter::<serde_json::Value>();
        Some(entries.next()?.ok()?["msg"].as_str()?.to_owned())
    }
}

/// The process of an instance's kernel.
pub struct Process(OwnedFd);

impl Process {
    pub fn has_ended(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    pub async fn ended(&self) -> io::Result<()> {
        // A pidfd becomes readable when its process ends, and waiting for that is all this does.
        pipe::Receiver::from_owned_fd_unchecked(self.0.try_clone()?)?.readable().await
    }
}
