//! Mounting into an instance that already runs. Its kernel sees the mounts of its gofer's namespace,
//! at any path that the guest has not looked at yet.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::Path,
};

use berth_runtime::{Instance, OpenFiles};
use berth_sys::namespace;
use rustix::{
    fs::{AtFlags, Mode, OFlags, openat, statat},
    mount::{MoveMountFlags, UnmountFlags, move_mount, unmount},
    process::{Pid, fchdir},
};

pub(crate) struct Gofer {
    /// The skeleton, as the gofer sees it.
    root: OwnedFd,
    namespace: OwnedFd,
}

impl Gofer {
    /// The one process whose /run/berth is the instance's. It enters its root a moment after runsc has
    /// returned.
    pub fn find(instance: &Instance) -> io::Result<Self> {
        let contract = fs::metadata(instance.contract())?;
        let open = |pid: Pid| {
            let process = File::open(format!("/proc/{}", pid.as_raw_pid())).ok()?;
            let part = |name| openat(&process, name, OFlags::CLOEXEC, Mode::empty()).ok();
            let root = part("root")?;
            let seen = statat(&root, "run/berth", AtFlags::SYMLINK_NOFOLLOW).ok()?;
            let ours = (seen.st_dev, seen.st_ino) == (contract.dev(), contract.ino());
            ours.then_some(Self { root, namespace: part("ns/mnt")? })
        };
        let mut found = None;
        berth_cgroup::wait("get a gofer", || {
            let members = instance.cgroup.members()?;
            found = members.iter().copied().find_map(open);
            Ok(found.is_some() || members.is_empty())
        })?;
        found.ok_or_else(|| io::Error::other("the sandbox's runtime has ended"))
    }

    /// Puts each detached mount at a mount point of the skeleton.
    pub fn mount(&self, trees: &[(OwnedFd, &str)]) -> io::Result<()> {
        namespace::within(self.namespace.as_fd(), || {
            trees.iter().try_for_each(|(tree, at)| {
                Ok(move_mount(tree, "", &self.root, *at, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
            })
        })
    }

    /// Takes away what is mounted at a point, if anything. What is open there stays open.
    pub fn unmount(&self, at: &str) -> io::Result<()> {
        namespace::within(self.namespace.as_fd(), || {
            fchdir(&self.root)?;
            match unmount(at, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
                Err(rustix::io::Errno::INVAL) => Ok(()),
                unmounted => Ok(unmounted?),
            }
        })
    }
}

/// Its kernel has them open, by their paths in the gofer's namespace.
pub(crate) fn open_files(instance: &Instance) -> OpenFiles {
    let descriptors =
        instance.pid().and_then(|pid| fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).ok());
    let paths =
        descriptors.into_iter().flatten().filter_map(|it| fs::read_link(it.ok()?.path()).ok());
    let paths = Vec::from_iter(paths);
    let below = |top| {
        paths.iter().filter_map(|path| path.strip_prefix(top).ok()).map(Path::to_owned).collect()
    };
    OpenFiles { workspace: below("/root/workspace"), data: below("/root/run/berth/data") }
}
