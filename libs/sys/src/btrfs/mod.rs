//! btrfs's ioctls, as `linux/btrfs.h` defines them.

mod info;
mod search;

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    ptr,
};

use libc::{_IO, _IOR, _IOW, _IOWR, Ioctl};

pub use self::{
    info::{Info, subvolume_info},
    search::{Item, Key, search},
};
use crate::ioctl;

const MAGIC: u32 = 0x94;
const SYNC: Ioctl = _IO(MAGIC, 8);
const INO_LOOKUP: Ioctl = _IOWR::<InoLookup>(MAGIC, 18);
const WAIT_SYNC: Ioctl = _IOW::<u64>(MAGIC, 22);
const SNAP_CREATE: Ioctl = _IOW::<Subvolume>(MAGIC, 23);
const SUBVOL_CREATE: Ioctl = _IOW::<Subvolume>(MAGIC, 24);
const START_SYNC: Ioctl = _IOR::<u64>(MAGIC, 24);
const FS_INFO: Ioctl = _IOR::<FsInfo>(MAGIC, 31);
const QUOTA_CTL: Ioctl = _IOWR::<[u64; 2]>(MAGIC, 40);
const QGROUP_ASSIGN: Ioctl = _IOW::<[u64; 3]>(MAGIC, 41);
const QGROUP_CREATE: Ioctl = _IOW::<[u64; 2]>(MAGIC, 42);
const QGROUP_LIMIT: Ioctl = _IOR::<[u64; 6]>(MAGIC, 43);
const SNAP_DESTROY: Ioctl = _IOW::<Subvolume>(MAGIC, 63);

const READ_ONLY: u64 = 1 << 1;
const QGROUP_INHERIT: u64 = 1 << 2;
const INHERIT_SET_LIMITS: u64 = 1;
const LIMIT_MAX_REFERENCED: u64 = 1;
const ENABLE_SIMPLE_QUOTA: u64 = 4;
const FIRST_FREE_OBJECT: u64 = 256;

/// `btrfs_ioctl_vol_args_v2`.
#[repr(C)]
struct Subvolume {
    fd: i64,
    transid: u64,
    flags: u64,
    inherit_size: u64,
    inherit: *const Inherit,
    unused: [u64; 2],
    name: [u8; 4040],
}

/// `btrfs_qgroup_inherit`, with one group.
#[repr(C)]
struct Inherit {
    flags: u64,
    groups: u64,
    copies: [u64; 2],
    limit: [u64; 5],
    group: u64,
}

/// `btrfs_ioctl_ino_lookup_args`.
#[repr(C)]
struct InoLookup {
    tree: u64,
    object: u64,
    name: [u8; 4080],
}

/// `btrfs_ioctl_fs_info_args`.
#[repr(C)]
struct FsInfo {
    devices: [u64; 2],
    fsid: [u8; 16],
    rest: [u8; 992],
}

const _: () = assert!(size_of::<Subvolume>() == 4096 && size_of::<FsInfo>() == 1024);

impl Subvolume {
    fn named(name: &OsStr) -> io::Result<Self> {
        let mut arguments = Self {
            fd: 0,
            transid: 0,
            flags: 0,
            inherit_size: 0,
            inherit: ptr::null(),
            unused: [0; _],
            name: [0; _],
        };
        let room = arguments.name.get_mut(..name.len()).ok_or(io::ErrorKind::InvalidFilename)?;
        room.copy_from_slice(name.as_bytes());
        Ok(arguments)
    }
}

/// A quota group: a level in the high 16 bits, and a number. Level 0 has one for each subvolume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Qgroup(u64);

impl Qgroup {
    pub fn new(level: u16, number: u64) -> Self {
        Self(u64::from(level) << 48 | number)
    }

    /// Its directory in sysfs.
    pub fn name(self) -> String {
        format!("{}_{}", self.0 >> 48, self.0 & ((1 << 48) - 1))
    }
}

/// How a new subvolume is charged. It holds from the subvolume's first instant.
#[derive(Clone, Copy, Debug)]
pub struct Charge {
    pub group: Qgroup,
    pub limit: Option<u64>,
}

/// Makes the subvolume `name` in `parent`: empty, or a snapshot of `source`.
pub fn create(
    parent: &File,
    name: &OsStr,
    source: Option<&File>,
    charge: Option<Charge>,
    read_only: bool,
) -> io::Result<()> {
    let mut arguments = Subvolume::named(name)?;
    arguments.fd = source.map_or(0, |source| source.as_raw_fd().into());
    arguments.flags = if read_only { READ_ONLY } else { 0 };
    let inherit = charge.map(|Charge { group, limit }| Inherit {
        flags: limit.map_or(0, |_| INHERIT_SET_LIMITS),
        groups: 1,
        copies: [0; _],
        limit: limit.map_or([0; _], |bytes| [LIMIT_MAX_REFERENCED, bytes, 0, 0, 0]),
        group: group.0,
    });
    if let Some(inherit) = &inherit {
        arguments.flags |= QGROUP_INHERIT;
        arguments.inherit_size = size_of::<Inherit>() as u64;
        arguments.inherit = inherit;
    }
    let request = if source.is_some() { SNAP_CREATE } else { SUBVOL_CREATE };
    // SAFETY: both requests take `Subvolume`, and `inherit` outlives the call.
    unsafe { ioctl(parent, request, &raw mut arguments) }.map(drop)
}

/// Unlinks a subvolume. The kernel frees its space later, in the background.
pub fn destroy(parent: &File, name: &OsStr) -> io::Result<()> {
    let mut arguments = Subvolume::named(name)?;
    // SAFETY: the request takes `Subvolume`, here with no pointer.
    unsafe { ioctl(parent, SNAP_DESTROY, &raw mut arguments) }.map(drop)
}

/// The number of the subvolume that holds `file`.
pub fn subvolume_id(file: &File) -> io::Result<u64> {
    let mut arguments = InoLookup { tree: 0, object: FIRST_FREE_OBJECT, name: [0; _] };
    // SAFETY: the request takes `InoLookup`.
    unsafe { ioctl(file, INO_LOOKUP, &raw mut arguments) }?;
    Ok(arguments.tree)
}

pub fn filesystem_id(file: &File) -> io::Result<[u8; 16]> {
    let mut arguments = FsInfo { devices: [0; _], fsid: [0; _], rest: [0; _] };
    // SAFETY: the request takes `FsInfo`.
    unsafe { ioctl(file, FS_INFO, &raw mut arguments) }?;
    Ok(arguments.fsid)
}

/// Writes everything out, commits, and wakes the kernel's cleaner of unlinked subvolumes.
pub fn sync(file: &File) -> io::Result<()> {
    // SAFETY: the request takes no argument.
    unsafe { ioctl(file, SYNC, ptr::null_mut::<()>()) }.map(drop)
}

/// Commits the running transaction, without writing out any file's data.
pub fn commit(file: &File) -> io::Result<()> {
    let mut transaction = 0_u64;
    // SAFETY: both requests take one `u64`: the first writes it, and the second reads it.
    unsafe {
        ioctl(file, START_SYNC, &raw mut transaction)?;
        ioctl(file, WAIT_SYNC, &raw mut transaction).map(drop)
    }
}

/// Needs Linux 6.7. Does nothing where quotas of either kind are already on.
pub fn enable_simple_quotas(file: &File) -> io::Result<()> {
    let mut arguments = [ENABLE_SIMPLE_QUOTA, 0];
    // SAFETY: the request takes two `u64`s: the command and its status.
    unsafe { ioctl(file, QUOTA_CTL, &raw mut arguments) }.map(drop)
}

pub fn create_qgroup(file: &File, group: Qgroup) -> io::Result<()> {
    change_qgroup(file, true, group)
}

pub fn destroy_qgroup(file: &File, group: Qgroup) -> io::Result<()> {
    change_qgroup(file, false, group)
}

fn change_qgroup(file: &File, create: bool, group: Qgroup) -> io::Result<()> {
    let mut arguments = [u64::from(create), group.0];
    // SAFETY: the request takes two `u64`s: whether to create, and the group.
    unsafe { ioctl(file, QGROUP_CREATE, &raw mut arguments) }.map(drop)
}

/// Counts all that `member` is charged, now and later, against `group` too.
pub fn join_qgroup(file: &File, member: Qgroup, group: Qgroup) -> io::Result<()> {
    let mut arguments = [1, member.0, group.0];
    // SAFETY: the request takes three `u64`s: whether to assign, the member and the group.
    unsafe { ioctl(file, QGROUP_ASSIGN, &raw mut arguments) }.map(drop)
}

pub fn limit_qgroup(file: &File, group: Qgroup, bytes: u64) -> io::Result<()> {
    let mut arguments = [group.0, LIMIT_MAX_REFERENCED, bytes, 0, 0, 0];
    // SAFETY: the request takes six `u64`s: the group and a `btrfs_qgroup_limit`.
    unsafe { ioctl(file, QGROUP_LIMIT, &raw mut arguments) }.map(drop)
}
