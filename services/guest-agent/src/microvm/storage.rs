//! The sandbox's disks and shares, mounted where the skeleton has them.

use std::{
    fs::{self, File},
    io,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use rustix::{fs::syncfs, mount::MountFlags};

use super::{
    kernel::{DEVICES, mount_from},
    relay::Relay,
};
use crate::{files::WORKSPACE, root::doing, transport::HOST_DIRECTORY};

const FLAGS: MountFlags = MountFlags::NOATIME.union(MountFlags::NODEV);
const DISK_WAIT: Duration = Duration::from_secs(20);

pub struct Storage {
    changes: File,
    workspace: File,
}

impl Storage {
    pub fn mount(workspace: &Arc<Relay>, contract: &Arc<Relay>) -> io::Result<Self> {
        mount_disk("vda", "/image", MountFlags::RDONLY, c"")?;
        // The reserve is for no user of the workload's, so a root that is full can still be mounted.
        mount_disk("vdb", "/changes", MountFlags::empty(), c"resuid=4294967294,resgid=4294967294")?;
        ["/changes/upper", "/changes/work"].iter().try_for_each(fs::create_dir_all)?;
        let layers = c"lowerdir=/image,upperdir=/changes/upper,workdir=/changes/work,redirect_dir=on,index=on,xino=on";
        mount_from("overlay", "/root", "overlay", FLAGS, layers)?;
        for (disk, at) in [("vdc", "/scratch"), ("vdd", "/tmp"), ("vde", "/spool")] {
            mount_disk(disk, at, MountFlags::NOSUID, c"")?;
        }
        for at in ["/scratch", "/tmp", "/root"] {
            // An image's own may have files in it, and then stays.
            let _ = fs::remove_dir(format!("{at}/lost+found"));
        }
        workspace.mount(WORKSPACE, ",default_permissions")?;
        contract.mount(HOST_DIRECTORY, "")?;
        Ok(Self { changes: File::open("/changes")?, workspace: File::open(WORKSPACE)? })
    }

    /// Sends what was written to mapped files. What the host refuses of that is not there to be kept.
    pub fn write_out_workspace(&self, relay: &Relay, start: Instant) -> io::Result<()> {
        let _ = syncfs(&self.workspace);
        relay.send_queued(&self.workspace, start)
    }

    pub fn write_out_root(&self) -> io::Result<()> {
        syncfs(&self.changes).map_err(doing("write out", "the root"))
    }
}

/// A disk is empty until the kernel has heard that the host has put the sandbox's in its place.
fn mount_disk(name: &str, at: &str, flags: MountFlags, options: &std::ffi::CStr) -> io::Result<()> {
    let start = Instant::now();
    while fs::read_to_string(format!("/sys/block/{name}/size"))?.trim() == "0"
        && start.elapsed() < DISK_WAIT
    {
        thread::sleep(Duration::from_millis(1));
    }
    mount_from(&format!("{DEVICES}/{name}"), at, "ext4", FLAGS | flags, options)
}
