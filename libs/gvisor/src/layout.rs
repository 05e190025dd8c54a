//! A sandbox's mounts. A memory snapshot freezes them, so this layout does not change.
//!
//! gVisor boots the guest agent in a read-only skeleton that is the same for every sandbox. The
//! real root and the volume are host mounts *below* it, which the agent enters when told to:
//!
//! - A host can hand both to a sandbox that is already running, whatever its image.
//! - `/workspace` becomes a mount point of gVisor's own, so the guest cannot rename it, and
//!   directfs can stay on.

use std::{fs, io, path::Path};

use rustix::mount::{MountFlags, mount_bind, mount_remount};
use serde_json::{Map, Value, json};

pub(crate) const VERSION: u32 = 1;
const MOUNT_POINTS: [&str; 9] =
    ["root", "workspace", "proc", "dev", "sys", "run/berth", "scratch", "tmp", "spool"];
const SHARED_MEMORY_BYTES: u64 = 256 << 20;
/// Holds the output of commands.
const SPOOL_BYTES: u64 = 1 << 30;

/// Makes a guest agent's directory a skeleton. The calling thread must have a mount namespace of its own.
pub(crate) fn mount(skeleton: &Path, contract: &Path) -> io::Result<()> {
    MOUNT_POINTS.iter().try_for_each(|point| fs::create_dir_all(skeleton.join(point)))?;
    // gVisor must take these for writable, since what is mounted below them is.
    for directory in [skeleton, &contract.join("data")] {
        mount_bind(directory, directory)?;
        mount_remount(directory, MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    Ok(())
}

/// The OCI spec's `mounts` and `annotations`. Makes the directories that they name.
pub(crate) fn describe(
    contract: &Path,
    scratch: &Path,
    scratch_bytes: u64,
) -> io::Result<(Vec<Value>, Map<String, Value>)> {
    let mount = |at: &str, kind: &str, source: &Path, options: &[&str]| json!({ "destination": at, "type": kind, "source": source.to_string_lossy(), "options": options });
    let own = |at, kind, options| mount(at, kind, Path::new(kind), options);
    // For data mounts. A running sandbox sees what is mounted here in its gofer's namespace.
    // With shared handles or cached names, a file would stay open on the host after the guest has
    // closed it. A driver uploads a file, or sees that it has changed, only once it is closed.
    let data_options = ["rbind", "rslave", "disable_file_handle_sharing", "dcache=0"];
    let data = contract.join("data");
    fs::create_dir_all(&data)?;
    let shared_memory = ["mode=1777", &format!("size={SHARED_MEMORY_BYTES}")];
    let mut mounts = vec![
        own("/proc", "proc", &[]),
        own("/dev", "tmpfs", &[]),
        own("/dev/shm", "tmpfs", &shared_memory),
        own("/sys", "sysfs", &["ro"]),
        own("/sys/fs/cgroup", "cgroup", &[]),
        mount("/run/berth", "bind", contract, &["rbind", "ro"]),
        mount("/run/berth/data", "bind", &data, &data_options),
    ];

    // These hints turn a bind mount into a tmpfs whose pages live in a file in its source.
    let mut hints = Map::new();
    for (name, bytes) in
        [("scratch", scratch_bytes), ("tmp", scratch_bytes), ("spool", SPOOL_BYTES)]
    {
        let (source, size) = (scratch.join(name), format!("size={bytes}"));
        fs::create_dir_all(&source)?;
        mounts.push(mount(&format!("/{name}"), "bind", &source, &["bind", &size]));
        let source = source.to_string_lossy();
        for (key, value) in
            [("source", &*source), ("type", "tmpfs"), ("share", "container"), ("options", &size)]
        {
            hints.insert(format!("dev.gvisor.spec.mount.{name}.{key}"), value.into());
        }
    }
    Ok((mounts, hints))
}
