//! Making a FUSE filesystem, for a process with no privileges to serve.

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};

/// Returns the device to serve, and the mount, which is attached nowhere. Modes and owners are for
/// the mount's user to check, so there is no `default_permissions`.
pub fn new_mount(source: &str, writable: bool) -> io::Result<(File, OwnedFd)> {
    let device = File::options().read(true).write(true).open("/dev/fuse")?;
    let setup = mount::fsopen("fuse", FsOpenFlags::FSOPEN_CLOEXEC)?;
    let fd = device.as_raw_fd().to_string();
    let options = [
        ("source", source),
        ("fd", &fd),
        ("rootmode", "40000"),
        ("user_id", "0"),
        ("group_id", "0"),
    ];
    options.iter().try_for_each(|&(key, value)| mount::fsconfig_set_string(&setup, key, value))?;
    mount::fsconfig_set_flag(&setup, "allow_other")?;
    if !writable {
        mount::fsconfig_set_flag(&setup, "ro")?;
    }
    mount::fsconfig_create(&setup)?;
    let flags = MountAttrFlags::MOUNT_ATTR_NODEV
        | MountAttrFlags::MOUNT_ATTR_NOSUID
        | MountAttrFlags::MOUNT_ATTR_NOATIME;
    Ok((device, mount::fsmount(&setup, FsMountFlags::FSMOUNT_CLOEXEC, flags)?))
}
