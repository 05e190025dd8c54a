//! A sandbox's mounts. A memory snapshot freezes them, so this layout does not change.
//!
//! gVisor boots the guest agent in a read-only skeleton that is the same for every sandbox. The
//! real root and the volume are host mounts *below* it, which the agent enters when told to:
//!
//! - A host can hand both to a sandbox that is already running, whatever its image.
//! - `/workspace` becomes a mount point of gVisor's own, so the guest cannot rename it, and
//!   directfs can stay on.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use rustix::mount::{MountFlags, mount_bind, mount_remount};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

/// The version of this layout.
pub const LAYOUT: u32 = 1;
/// The guest agent's name in its skeleton.
pub const AGENT: &str = "berth-guest-agent";
/// The socket that the guest agent dials, in the contract directory.
pub const HOST_SOCKET: &str = ".host.sock";
const MOUNT_POINTS: [&str; 9] =
    ["root", "workspace", "proc", "dev", "sys", "run/berth", "scratch", "tmp", "spool"];
const SHARED_MEMORY_BYTES: u64 = 256 << 20;
/// Holds the output of commands.
const SPOOL_BYTES: u64 = 1 << 30;

static INSTALLING: Mutex<()> = Mutex::new(());

/// The host directories that an instance has from its start.
pub struct Sources {
    /// Shown read-only and uncached at /run/berth, so the host can change it at any time.
    pub contract: PathBuf,
    /// Empty, for the files that back /scratch, /tmp and the spool.
    pub scratch: PathBuf,
}

pub(crate) fn digest(program: &[u8]) -> String {
    hex::encode(Sha256::digest(program))
}

/// Installs a guest agent under its digest, where a sandbox that runs it will always find it.
/// Returns the digest.
pub(crate) fn install(agents: &Path, program: &[u8]) -> io::Result<String> {
    let digest = digest(program);
    let skeleton = agents.join(&digest);
    if fs::read(skeleton.join(AGENT)).is_ok_and(|installed| installed == program) {
        return Ok(digest);
    }
    MOUNT_POINTS.iter().try_for_each(|point| fs::create_dir_all(skeleton.join(point)))?;
    let partial = agents.join("partial");
    let _only_writer = INSTALLING.lock().expect("nothing panics with the lock");
    fs::write(&partial, program)?;
    fs::set_permissions(&partial, fs::Permissions::from_mode(0o755))?;
    // Nothing would put a fetched one back after a power cut.
    fs::File::open(&partial)?.sync_all()?;
    fs::rename(partial, skeleton.join(AGENT))?;
    Ok(digest)
}

impl Sources {
    /// Puts the skeleton together. The calling thread must have a mount namespace of its own.
    pub(crate) fn mount(&self, skeleton: &Path) -> io::Result<()> {
        // gVisor must take these for writable, since what is mounted below them is.
        for directory in [skeleton, &self.contract.join("data")] {
            mount_bind(directory, directory)?;
            mount_remount(directory, MountFlags::BIND | MountFlags::RDONLY, "")?;
        }
        Ok(())
    }

    /// The OCI spec's `mounts` and `annotations`. Makes the directories that they name.
    pub(crate) fn describe(
        &self,
        scratch_bytes: u64,
    ) -> io::Result<(Vec<Value>, Map<String, Value>)> {
        let mount = |at: &str, kind: &str, source: &Path, options: &[&str]| json!({ "destination": at, "type": kind, "source": source.to_string_lossy(), "options": options });
        let own = |at, kind, options| mount(at, kind, Path::new(kind), options);
        // For data mounts. A running sandbox sees what is mounted here in its gofer's namespace.
        // With shared handles or cached names, a file would stay open on the host after the guest has
        // closed it. A driver uploads a file, or sees that it has changed, only once it is closed.
        let data_options = ["rbind", "rslave", "disable_file_handle_sharing", "dcache=0"];
        let data = self.contract.join("data");
        fs::create_dir_all(&data)?;
        let shared_memory = ["mode=1777", &format!("size={SHARED_MEMORY_BYTES}")];
        let mut mounts = vec![
            own("/proc", "proc", &[]),
            own("/dev", "tmpfs", &[]),
            own("/dev/shm", "tmpfs", &shared_memory),
            own("/sys", "sysfs", &["ro"]),
            own("/sys/fs/cgroup", "cgroup", &[]),
            mount("/run/berth", "bind", &self.contract, &["rbind", "ro"]),
            mount("/run/berth/data", "bind", &data, &data_options),
        ];

        // These hints turn a bind mount into a tmpfs whose pages live in a file in its source.
        let mut hints = Map::new();
        for (name, bytes) in
            [("scratch", scratch_bytes), ("tmp", scratch_bytes), ("spool", SPOOL_BYTES)]
        {
            let (source, size) = (self.scratch.join(name), format!("size={bytes}"));
            fs::create_dir_all(&source)?;
            mounts.push(mount(&format!("/{name}"), "bind", &source, &["bind", &size]));
            let source = source.to_string_lossy();
            for (key, value) in [
                ("source", &*source),
                ("type", "tmpfs"),
                ("share", "container"),
                ("options", &size),
            ] {
                hints.insert(format!("dev.gvisor.spec.mount.{name}.{key}"), value.into());
            }
        }
        Ok((mounts, hints))
    }
}
