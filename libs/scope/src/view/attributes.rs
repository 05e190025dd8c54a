//! A file's size, mode, owner, times and extended attributes.

use rustix::{
    fs::{self, AtFlags, Gid, Mode, Stat, Timestamps, Uid, XattrFlags},
    io::Errno,
};

use super::View;
use crate::Outcome;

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
        new.mode.map(|mode| fs::fchmod(&file, mode)).transpose().map_err(only_located)?;
        new.size.map(|size| fs::ftruncate(&file, size)).transpose()?;
        new.times.map(|times| fs::utimensat(&file, "", &times, AtFlags::EMPTY_PATH)).transpose()?;
        fs::fstat(file)
    }

    /// Reads a value, or with no `name` the list of names. An empty `buffer` asks for the size.
    pub fn read_extended(
        &self,
        inode: u64,
        name: Option<&[u8]>,
        buffer: &mut [u8],
    ) -> Outcome<usize> {
        let guard = self.guard();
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
