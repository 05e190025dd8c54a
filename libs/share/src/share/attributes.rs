//! A file's size, mode, owner, times and extended attributes.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use rustix::{
    fs::{self, AtFlags, FileType, Gid, Mode, OFlags, StatVfs, Timestamps, Uid, XattrFlags},
    io::Errno,
};

use super::{Entry, Share, content::regular};
use crate::{Outcome, POISON};

/// The others mean something to the host's kernel.
const OWN_ATTRIBUTES: &[u8] = b"user.";
const EXTENDED_BYTES: usize = 64 << 10;
const HANDLES_TRIED: usize = 16;

pub struct Changes {
    pub handle: Option<u64>,
    pub size: Option<u64>,
    pub mode: Option<Mode>,
    pub user: Option<Uid>,
    pub group: Option<Gid>,
    pub times: Option<Timestamps>,
    pub drops_ids: bool,
}

/// What a write by anybody but root does.
pub(super) fn drop_ids(file: impl AsFd) -> Outcome<()> {
    let mode = Mode::from_raw_mode(fs::fstat(&file)?.st_mode);
    let ids = if mode.contains(Mode::XGRP) { Mode::SUID | Mode::SGID } else { Mode::SUID };
    if mode.intersects(ids) { fs::fchmod(file, mode - ids) } else { Ok(()) }
}

impl Share {
    pub fn stat(&self, node: u64, handle: Option<u64>) -> Outcome<Entry> {
        self.entry(node, fs::fstat(self.reach(node, handle, OFlags::PATH)?)?)
    }

    pub fn space(&self, node: u64) -> Outcome<StatVfs> {
        fs::fstatvfs(self.reach(node, None, OFlags::PATH)?)
    }

    pub fn change(&self, node: u64, new: Changes) -> Outcome<Entry> {
        let file = match (new.size, new.handle) {
            (Some(_), None) => {
                regular(|safely| self.open_node(node, OFlags::WRONLY | safely))?.into()
            }
            _ => self.reach(node, new.handle, OFlags::PATH)?,
        };
        if new.user.is_some() || new.group.is_some() {
            fs::chownat(&file, "", new.user, new.group, AtFlags::EMPTY_PATH)?;
        }
        new.mode.map(|mode| self.change_mode(node, &file, mode)).transpose()?;
        if let Some(size) = new.size {
            fs::ftruncate(&file, size)?;
            new.drops_ids.then(|| drop_ids(&file)).transpose()?;
        }
        new.times.map(|times| fs::utimensat(&file, "", &times, AtFlags::EMPTY_PATH)).transpose()?;
        self.entry(node, fs::fstat(file)?)
    }

    /// A value, or with no `name` the list of names.
    pub fn read_extended(&self, node: u64, name: Option<&[u8]>) -> Outcome<Vec<u8>> {
        let file = match name {
            Some(name) if !name.starts_with(OWN_ATTRIBUTES) => return Err(Errno::NODATA),
            _ => self.with_attributes(node)?,
        };
        let mut buffer = vec![0; EXTENDED_BYTES];
        let length = match (file, name) {
            (Some(file), Some(name)) => fs::fgetxattr(file, name, &mut buffer[..])?,
            (Some(file), None) => fs::flistxattr(file, &mut buffer[..])?,
            (None, Some(_)) => return Err(Errno::NODATA),
            (None, None) => 0,
        };
        let all = buffer[..length].split_inclusive(|&byte| byte == 0);
        Ok(all
            .filter(|it| name.is_some() || it.starts_with(OWN_ATTRIBUTES))
            .flatten()
            .copied()
            .collect())
    }

    /// Sets a value, or with none removes it.
    pub fn write_extended(
        &self,
        node: u64,
        name: &[u8],
        value: Option<(&[u8], XattrFlags)>,
    ) -> Outcome<()> {
        match (self.with_attributes(node)?.filter(|_| name.starts_with(OWN_ATTRIBUTES)), value) {
            (Some(file), Some((value, flags))) => fs::fsetxattr(file, name, value, flags),
            (Some(file), None) => fs::fremovexattr(file, name),
            (None, _) => Err(Errno::OPNOTSUPP),
        }
    }

    /// Only files and directories can have the guest's attributes.
    fn with_attributes(&self, node: u64) -> Outcome<Option<Arc<OwnedFd>>> {
        let kind = self.state().nodes.get(node)?.kind();
        let open = || self.reach(node, None, OFlags::NONBLOCK | OFlags::NOCTTY);
        (kind.is_file() || kind.is_dir()).then(open).transpose()
    }

    /// A descriptor that only locates a file takes no new mode.
    fn change_mode(&self, node: u64, file: &OwnedFd, mode: Mode) -> Outcome<()> {
        match fs::fchmod(file, mode) {
            Err(Errno::BADF) => {}
            done => return done,
        }
        // Held alone, so that no symlink takes its name meanwhile.
        let _paths = self.is_cached().then(|| self.paths.write().expect(POISON));
        let (directory, last) = self.above(node)?;
        let found = fs::statat(&directory, &last[..], AtFlags::SYMLINK_NOFOLLOW)?;
        if FileType::from_raw_mode(found.st_mode).is_symlink() {
            return Err(Errno::OPNOTSUPP);
        }
        fs::chmodat(directory, last, mode, AtFlags::empty())
    }

    /// By a handle if it has one, since it may have no name.
    fn reach(&self, node: u64, handle: Option<u64>, flags: OFlags) -> Outcome<Arc<OwnedFd>> {
        let state = self.state();
        let asked = handle.and_then(|handle| state.handles.file((node, handle)).ok());
        let others = state.handles.of(node).map(|handle| handle.file.clone());
        let all = Vec::from_iter(asked.into_iter().chain(others).take(HANDLES_TRIED));
        drop(state);
        // One of a driver that has been restarted is dead.
        let open = all.into_iter().find(|file| self.is_cached() || fs::fstat(file).is_ok());
        open.map_or_else(|| self.open_node(node, flags).map(Arc::new), Ok)
    }
}
