//! Shows the data mounts, which a host puts in /run/berth/data, where the sandbox asked for them.

use std::{fs, io, path::Path};

use berth_api::common::v1::Attachment;
use rustix::mount::{MountFlags, UnmountFlags, mount_bind, mount_remount, unmount};

use crate::root::doing;

const DATA: &str = "/run/berth/data";

/// Call it once the root has been entered.
pub fn show(mount: &Attachment) -> io::Result<()> {
    let path = &mount.path;
    fs::create_dir_all(path).map_err(doing("make the mount point", path))?;
    let protect = || {
        mount_remount(path, MountFlags::BIND | MountFlags::RDONLY, "")
            .map_err(doing("protect", path))
    };
    // While the mount is being replaced, a write must fail and not land in its mount point.
    mount_bind(path, path).map_err(doing("bind", path))?;
    protect()?;
    mount_bind(Path::new(DATA).join(&mount.mount_id), path).map_err(doing("mount", path))?;
    // Its host refuses writes in any case. This is so that programs can tell beforehand.
    if mount.writable { Ok(()) } else { protect() }
}

/// What is open in the old mount stays open, and fails when it is used.
pub fn show_anew(mount: &Attachment) -> io::Result<()> {
    // The workload may have taken it away, or an earlier call that went no further.
    let _ = unmount(&mount.path, UnmountFlags::DETACH);
    show(mount)
}
