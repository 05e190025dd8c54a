//! Between FUSE's types and those of system calls.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::{FileAttr, FileType as Kind, FopenFlags, INodeNo, TimeOrNow};
use rustix::fs::{FileType, Stat, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};

use crate::view::Caching;

pub fn errno(error: rustix::io::Errno) -> fuser::Errno {
    fuser::Errno::from_i32(error.raw_os_error())
}

pub fn open_flags(caching: Caching) -> FopenFlags {
    // Without KEEP_CACHE, each open would drop the file's pages.
    let always = FopenFlags::FOPEN_KEEP_CACHE | FopenFlags::FOPEN_NOFLUSH;
    if caching == Caching::Direct { always | FopenFlags::FOPEN_DIRECT_IO } else { always }
}

pub fn attributes(ino: INodeNo, stat: &Stat) -> FileAttr {
    FileAttr {
        ino,
        size: stat.st_size as u64,
        blocks: stat.st_blocks as u64,
        atime: time(stat.st_atime, stat.st_atime_nsec),
        mtime: time(stat.st_mtime, stat.st_mtime_nsec),
        ctime: time(stat.st_ctime, stat.st_ctime_nsec),
        crtime: UNIX_EPOCH,
        kind: match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile | FileType::Unknown => Kind::RegularFile,
            FileType::Directory => Kind::Directory,
            FileType::Symlink => Kind::Symlink,
            FileType::Fifo => Kind::NamedPipe,
            FileType::Socket => Kind::Socket,
            FileType::CharacterDevice => Kind::CharDevice,
            FileType::BlockDevice => Kind::BlockDevice,
        },
        perm: (stat.st_mode & 0o7777) as u16,
        nlink: stat.st_nlink as _,
        uid: stat.st_uid,
        gid: stat.st_gid,
        rdev: stat.st_rdev as u32,
        blksize: stat.st_blksize as u32,
        flags: 0,
    }
}

pub fn timestamps(access: Option<TimeOrNow>, change: Option<TimeOrNow>) -> Option<Timestamps> {
    let any = access.is_some() || change.is_some();
    any.then(|| Timestamps { last_access: timespec(access), last_modification: timespec(change) })
}

fn time(seconds: i64, nanoseconds: u64) -> SystemTime {
    let whole = Duration::from_secs(seconds.unsigned_abs());
    let whole = if seconds < 0 { UNIX_EPOCH - whole } else { UNIX_EPOCH + whole };
    whole.checked_add(Duration::from_nanos(nanoseconds)).unwrap_or(whole)
}

fn timespec(time: Option<TimeOrNow>) -> Timespec {
    const SECOND: i128 = 1_000_000_000;
    let nanoseconds = match time {
        None => return Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        Some(TimeOrNow::Now) => return Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
        Some(TimeOrNow::SpecificTime(time)) => match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        },
    };
    Timespec {
        tv_sec: nanoseconds.div_euclid(SECOND) as i64,
        tv_nsec: nanoseconds.rem_euclid(SECOND) as _,
    }
}
