//! A file's size, mode, owner, times and extended attributes.

use std::fs::File;

use rustix::{
    fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat, Timestamps, Uid, XattrFlags},
    io::Errno,
};

use super::View;
use crate::{Outcome, PROTECTED};

/// Those that are to change.
pub struct Attributes {
    pub size: Option<u64>,
    pub mode: Option<Mode>,
    pub owner: Option<Uid>,
    pub group: Option<Gid>,
    pub times: Option<Timestamps>,
}

impl View {
    /// This is allowed for a hidden file too: only one that was found before can be asked about.
    pub fn stat(&self, inode: u64) -> Outcome<Stat> {
        fs::fstat(self.file(&self.guard(), inode)?)
    }

    pub fn change(&self, inode: u64, new: Attributes) -> Outcome<Stat> {
        let guard = self.guard();
        let action = match new {
            Attributes { size: Some(_), .. } => "truncate",
            Attributes { owner: Some(_), .. } | Attributes { group: Some(_), .. } => "chown",
            Attributes { mode: Some(_), .. } => "chmod",
            _ => "touch",
        };
        self.may_change(&guard, inode, action)?;
        let file = self.file(&guard, inode)?;
        if new.owner.is_some() || new.group.is_some() {
            fs::chownat(&file, "", new.owner, new.group, AtFlags::EMPTY_PATH)?;
        }
        new.mode.map(|mode| self.change_mode(inode, &file, mode)).transpose()?;
        new.size.map(|size| fs::ftruncate(&file, size)).transpose()?;
        new.times.map(|times| fs::utimensat(&file, "", &times, AtFlags::EMPTY_PATH)).transpose()?;
        fs::fstat(file)
    }

    /// The kernel has the inode locked, so nothing takes its name meanwhile.
    fn change_mode(&self, inode: u64, file: &File, mode: Mode) -> Outcome<()> {
        if !matches!(self.nodes().get(inode)?.kind, FileType::Fifo | FileType::Socket) {
            return fs::fchmod(file, mode).map_err(only_located);
        }
        let path = self.path(inode)?;
        let (directory, name) =
            path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1));
        fs::chmodat(self.tree.open(directory, OFlags::PATH)?, name, mode, AtFlags::empty())
    }

    /// Reads a value, or with no `name` the list of names. An empty `buffer` asks for the size.
    pub fn read_extended(
        &self,
        inode: u64,
        name: Option<&[u8]>,
        buffer: &mut [u8],
    ) -> Outcome<usize> {
        let guard = self.guard();
        if name == Some(PROTECTED.as_bytes()) {
            return self.judge(&guard, inode, |_, bar| bar.map(|_| 0).ok_or(Errno::NODATA));
        }
        self.may_read(&guard, inode)?;
        let file = self.file(&guard, inode)?;
        match name {
            Some(name) => fs::fgetxattr(file, name, buffer),
            None => fs::flistxattr(file, buffer),
        }
        .map_err(only_located)
    }

    /// Sets a value, or with none removes it.
    pub fn write_extended(
        &self,
        inode: u64,
        name: &[u8],
        value: Option<(&[u8], XattrFlags)>,
    ) -> Outcome<()> {
        let guard = self.guard();
        self.may_change(&guard, inode, "xattr")?;
        let file = self.file(&guard, inode)?;
        match value {
            Some((value, flags)) => fs::fsetxattr(file, name, value, flags),
            None => fs::fremovexattr(file, name),
        }
        .map_err(only_located)
    }
}

/// A symlink, a socket or a device has no descriptor that these calls take.
fn only_located(error: Errno) -> Errno {
    if error == Errno::BADF { Errno::OPNOTSUPP } else { error }
}
