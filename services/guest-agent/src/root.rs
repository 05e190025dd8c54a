//! The move from the skeleton that the runtime gives into the sandbox's own root.
//!
//! The workload has had that root and volume to itself, and may have filled or mangled them. So no
//! link in the root is followed before it is entered, and nothing that needs room is essential.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
    path::Path,
};

use berth_sys::namespace;
use rustix::mount::{MountFlags, mount, mount_bind, mount_bind_recursive, mount_remount};

use crate::{files::WORKSPACE, user::User};

const ROOT: &str = "/root";
const STAND_IN: &str = "/spool/root";
const MOUNTS: [&str; 7] = ["workspace", "proc", "dev", "sys", "run/berth", "scratch", "tmp"];
const SCRATCH_README: &str = "\
/scratch is temporary: what is here is lost when the sandbox stops.
A pause keeps it, and so does a snapshot with memory. Other snapshots leave it out.
Put what must be kept in /workspace.
";

/// gVisor's own caches a thousand entries, and each keeps a dead process: 135 KB apiece in every save
/// of memory.
pub fn mount_own_proc() -> io::Result<()> {
    mount("proc", "/proc", "proc", MountFlags::empty(), c"dentry_cache_limit=0")
        .map_err(doing("mount", "/proc"))
}

/// Makes ready the filesystems that do not depend on the root.
pub fn prepare() -> io::Result<()> {
    for directory in ["/scratch", "/tmp"] {
        fs::set_permissions(directory, Permissions::from_mode(0o1777))
            .map_err(doing("open up", directory))?;
    }
    let _ = fs::write("/scratch/README", SCRATCH_README);
    Ok(())
}

/// Makes the sandbox's root `/`. The spool and the cgroups can no longer be named afterwards.
pub fn enter() -> io::Result<()> {
    let mut root = Path::new(ROOT);
    match make_mount_points(root) {
        Ok(()) => mount_bind(root, root).map_err(doing("bind", ROOT))?,
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            root = Path::new(STAND_IN);
            make_stand_in(root).map_err(doing("stand in for", "a full root"))?;
        }
        Err(error) => return Err(doing("make mount points in", ROOT)(error)),
    }
    for name in MOUNTS {
        let (source, target) = (Path::new("/").join(name), root.join(name));
        match name {
            // The cgroups are mounted below it, and are the agent's alone.
            "sys" => mount_bind(source, target),
            _ => mount_bind_recursive(source, target),
        }
        .map_err(doing("bind", name))?;
    }
    namespace::enter_root(root).map_err(doing("enter", ROOT))
}

fn make_mount_points(root: &Path) -> io::Result<()> {
    for name in ["run"].into_iter().chain(MOUNTS) {
        let path = root.join(name);
        match fs::symlink_metadata(&path) {
            Ok(found) if found.is_dir() => continue,
            Ok(_) => fs::remove_file(&path)?,
            Err(_) => {}
        }
        fs::create_dir(path)?;
    }
    Ok(())
}

/// For a root with no room for a mount point: a read-only directory that has the mount points, and
/// into which each entry of that root is bound.
fn make_stand_in(stand_in: &Path) -> io::Result<()> {
    fs::create_dir(stand_in)?;
    mount_bind(stand_in, stand_in)?;
    make_mount_points(stand_in)?;
    for directory in ["", "run"] {
        let real = Path::new(ROOT).join(directory);
        if !fs::symlink_metadata(&real).is_ok_and(|found| found.is_dir()) {
            continue;
        }
        for entry in fs::read_dir(real)? {
            let entry = entry?;
            let (source, kind) = (entry.path(), entry.file_type()?);
            let target = stand_in.join(directory).join(entry.file_name());
            if target.exists() {
                continue;
            } else if kind.is_symlink() {
                symlink(fs::read_link(source)?, target)?;
                continue;
            } else if kind.is_dir() {
                fs::create_dir(&target)?;
            } else {
                File::create(&target)?;
            }
            mount_bind(source, target)?;
        }
    }
    Ok(mount_remount(stand_in, MountFlags::BIND | MountFlags::RDONLY, "")?)
}

/// Gives an empty volume to the image's user. Call it once the root has been entered.
pub fn hand_over_workspace(image_user: &str) -> io::Result<()> {
    let User { uid, gid, .. } = User::find(image_user).map_err(io::Error::other)?;
    let unclaimed = uid != 0
        && fs::metadata(WORKSPACE)?.uid() == 0
        && fs::read_dir(WORKSPACE)?.next().is_none();
    if unclaimed { chown(WORKSPACE, Some(uid), Some(gid)) } else { Ok(()) }
}

/// Names the step in an error.
pub fn doing<E: Into<io::Error>>(verb: &str, object: &str) -> impl FnOnce(E) -> io::Error {
    move |error| io::Error::other(format!("cannot {verb} {object}: {}", error.into()))
}
