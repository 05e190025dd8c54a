//! The VMM, under the jailer: its own user, root, processes and network, and Firecracker's own seccomp
//! filter. Files reach it as mounts in its namespace, each on an empty file of that name.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{
            fs::{FileTypeExt, PermissionsExt, lchown, symlink},
            net::UnixStream,
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use berth_runtime::{Error, Instance, PID, Process, Result};
use berth_sys::{
    command,
    mount::{detached, detached_read_only},
    namespace,
    socket::ShortPath,
};
use rustix::{
    fs::CWD,
    mount::{MoveMountFlags, UnmountFlags, move_mount, unmount},
};
use serde_json::Value;
use walkdir::WalkDir;

use crate::{
    Programs,
    api::{Call, INITRAMFS, KERNEL, LOADED, SAVED, VSOCK},
    disks::DRIVES,
    open_log,
};

const API: &str = "api";
/// Below those of data mounts, and above any that a machine gives to people.
const FIRST_USER: u32 = 1 << 29;
/// Long enough for a guest to boot on a machine that is emulated and busy.
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Jail<'a>(pub &'a Instance);

impl Jail<'_> {
    /// The next is the file server's.
    pub fn user(&self) -> u32 {
        FIRST_USER + self.0.uid.as_u128() as u32 % (FIRST_USER / 2) * 2
    }

    pub fn vsock(&self) -> PathBuf {
        self.root().join(VSOCK)
    }

    fn root(&self) -> PathBuf {
        self.0.directory.join("vm")
    }

    /// Starts a VMM with no guest, in the instance's cgroup. The guest's console goes to `console`.
    pub fn start(
        &self,
        programs: &Programs,
        network: &OwnedFd,
        console: OwnedFd,
    ) -> Result<Process> {
        let (instance, user) = (self.0, self.user().to_string());
        let program = &programs.firecracker;
        let (base, name) =
            (instance.directory.join("jail"), program.file_name().unwrap_or_default());
        let root = base.join(name).join(instance.name()).join("root");
        fs::create_dir_all(&root)?;
        symlink(&root, self.root())?;
        let points = [KERNEL, INITRAMFS].into_iter().chain(LOADED).chain(SAVED).map(|it| (it, 0));
        // A guest that has no sandbox yet has these as its disks.
        for (point, mode) in points.chain(DRIVES.iter().map(|drive| (drive.file, 0o666))) {
            File::create(root.join(point))?.set_permissions(Permissions::from_mode(mode))?;
        }
        let mut jailer = Command::new(&programs.jailer);
        jailer.args(["--id", instance.name(), "--uid", &user, "--gid", &user, "--new-pid-ns"]);
        jailer.arg("--exec-file").arg(program).arg("--chroot-base-dir").arg(base);
        jailer.args(["--", "--api-sock", API, "--level", "Error"]);
        jailer
            .env_clear()
            .process_group(0)
            .stdin(Stdio::null())
            .stderr(console.try_clone()?)
            .stdout(console);
        command::start_in(&mut jailer, instance.cgroup.doors()?);
        // It leaves the VMM behind it, and ends.
        if !namespace::in_network(network.as_fd(), || jailer.status())?.success() {
            return Err(self.ended("the jailer failed"));
        }
        let pid = fs::read(root.join(format!("{}.pid", name.display())))?;
        fs::write(instance.directory.join(PID), pid)?;
        self.await_answer(|| self.socket())?;
        instance.process()?.ok_or_else(|| self.ended("the VMM ended as it began"))
    }

    /// The same, for a guest whose console may go straight to the log.
    pub fn start_trusted(&self, programs: &Programs, network: &OwnedFd) -> Result<Process> {
        self.start(programs, network, open_log(self.0)?.into())
    }

    pub fn call(&self, call: Call) -> Result<Value> {
        call.make(self.socket()?)
    }

    /// Returns once the guest listens on a port.
    pub fn dial(&self, port: u32) -> Result<UnixStream> {
        self.await_answer(|| berth_vsock::dial(&self.vsock(), port))
    }

    /// Has each file stand at its name in the jail.
    pub fn show(&self, files: &[(&str, PathBuf)], writable: bool) -> io::Result<()> {
        let mount = if writable { detached } else { detached_read_only };
        let mounts = files.iter().map(|(_, file)| mount(file)).collect::<io::Result<Vec<_>>>()?;
        self.within(|| {
            files.iter().zip(&mounts).try_for_each(|((name, _), mount)| {
                Ok(move_mount(mount, "", CWD, *name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
            })
        })
    }

    /// Takes away whatever stands at each name.
    pub fn hide(&self, names: &[&str]) -> io::Result<()> {
        self.within(|| {
            for name in names {
                while unmount(*name, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok() {}
            }
            Ok(())
        })
    }

    /// Takes from the VMM all that the jailer gave it to change, before a tenant's code runs. It can then
    /// neither fill the host's disk nor put a link where the host expects a socket.
    pub fn seal(&self) -> Result<()> {
        for entry in WalkDir::new(self.root().join(".")) {
            let entry = entry.map_err(io::Error::from)?;
            let kind = fs::symlink_metadata(entry.path())?.file_type();
            if !kind.is_char_device() {
                lchown(entry.path(), Some(0), Some(0))?;
            }
            if kind.is_dir() {
                fs::set_permissions(entry.path(), Permissions::from_mode(0o711))?;
            }
        }
        let is_socket = |name| {
            fs::symlink_metadata(self.root().join(name)).is_ok_and(|it| it.file_type().is_socket())
        };
        let whole = [API, VSOCK].into_iter().all(is_socket);
        if whole { Ok(()) } else { Err(Error::Refused("the VMM has replaced its sockets".into())) }
    }

    fn socket(&self) -> io::Result<UnixStream> {
        UnixStream::connect(ShortPath::new(&self.root(), API)?)
    }

    fn within(&self, work: impl FnOnce() -> io::Result<()> + Send) -> io::Result<()> {
        let open = |pid: rustix::process::Pid| {
            File::open(format!("/proc/{}/ns/mnt", pid.as_raw_pid())).ok()
        };
        // Opened first, so that the number cannot have come to mean another process.
        let namespace = self.0.pid().and_then(open).filter(|_| self.0.runs());
        namespace::within(
            namespace.ok_or_else(|| io::Error::other("the VMM has ended"))?.as_fd(),
            work,
        )
    }

    /// Nothing tells when a socket begins to listen, so it is tried, often at first.
    fn await_answer<T>(&self, attempt: impl Fn() -> io::Result<T>) -> Result<T> {
        let (start, process) = (Instant::now(), self.0.process()?);
        loop {
            let error = match attempt() {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let pause =
                (start.elapsed() / 8).clamp(Duration::from_micros(200), Duration::from_millis(100));
            if process.as_ref().is_none_or(|process| process.ends_within(pause)) {
                return Err(self.ended("the microVM ended"));
            } else if start.elapsed() > PATIENCE {
                return Err(Error::Refused(format!(
                    "the microVM did not answer in {PATIENCE:?}: {error}"
                )));
            }
        }
    }

    fn ended(&self, what: &str) -> Error {
        let said = last_words(self.0).unwrap_or_else(|| "it gave no reason".into());
        Error::Refused(format!("{what}: {said}"))
    }
}

/// The guest agent's complaint, or else a panic, or else the last that the VMM said.
pub fn last_words(instance: &Instance) -> Option<String> {
    let log = instance.panic_log();
    let mut lines = log.lines().map(str::trim).filter(|line| !line.is_empty());
    let first = lines.clone().find(|line| line.starts_with("Error: ") || line.contains("panic"));
    first.or_else(|| lines.next_back()).map(String::from)
}

/// Makes a file that the VMM can use once it is shown one. Nobody else can reach the pool.
pub fn create_for_vmm(path: &Path) -> io::Result<File> {
    let file = File::create(path)?;
    file.set_permissions(Permissions::from_mode(0o666)).map(|()| file)
}
