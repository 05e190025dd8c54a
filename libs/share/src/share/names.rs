//! Finding, listing, making, moving and removing names.

use std::{os::fd::OwnedFd, sync::Arc};

use rustix::{
    fs::{self, AtFlags, Dir, FileType, Gid, Mode, OFlags, RenameFlags, Stat, Uid},
    io::Errno,
};

use super::{Entry, Share, content::access, handles::Handle, listings::Listed};
use crate::{Outcome, POISON, nodes::Name};

#[derive(Clone, Copy)]
pub struct Owner {
    pub user: Uid,
    pub group: Gid,
}

pub enum New<'a> {
    Directory(Mode),
    Node(FileType, Mode),
    Symlink(&'a [u8]),
}

/// Where an entry is, or is to be.
struct Place<'a> {
    directory: OwnedFd,
    parent: u64,
    last: &'a [u8],
}

impl Place<'_> {
    fn name(&self) -> Name {
        Name { parent: self.parent, last: self.last.into() }
    }

    fn stat(&self) -> Outcome<Stat> {
        fs::statat(&self.directory, self.last, AtFlags::SYMLINK_NOFOLLOW)
    }
}

impl Share {
    pub fn look_up(&self, parent: u64, last: &[u8]) -> Outcome<Entry> {
        let (_paths, name) = (self.paths.read().expect(POISON), Name { parent, last: last.into() });
        let path = self.state().nodes.path_of(&name)?;
        self.remember(name, fs::fstat(self.open_path(&path, OFlags::PATH)?)?)
    }

    /// Whether the guest may remember that a name leads nowhere.
    pub fn note_absent(&self, parent: u64, last: &[u8]) -> bool {
        let nodes = &mut self.state().nodes;
        let noted =
            self.is_cached() && nodes.absent.len() < self.most_names && nodes.get(parent).is_ok();
        nodes.absent.extend(noted.then(|| Name { parent, last: last.into() }));
        noted
    }

    /// In the order of their offsets. It is kept from the first read to the last.
    pub fn list(&self, node: u64, after: u64) -> Outcome<Arc<[Listed]>> {
        let known = self.state().listings.get(node);
        let listing = known.filter(|_| after > 0).map_or_else(|| self.read_directory(node), Ok)?;
        let is_over = listing.last().is_none_or(|last| last.offset <= after);
        self.state().listings.keep(node, (!is_over).then(|| listing.clone()), self.most_names);
        Ok(listing)
    }

    fn read_directory(&self, node: u64) -> Outcome<Arc<[Listed]>> {
        let mut listing = Vec::new();
        for entry in Dir::new(self.open_node(node, OFlags::DIRECTORY)?)? {
            if listing.len() == self.most_names {
                return Err(Errno::NOMEM);
            }
            let entry = entry?;
            let kind = Some(entry.file_type()).filter(|&kind| kind != FileType::Unknown);
            listing.push(Listed::new(
                entry.file_name().to_bytes(),
                kind.map_or(0, FileType::as_raw_mode),
            ));
        }
        listing.sort_unstable();
        Ok(listing.into())
    }

    pub fn make(&self, parent: u64, last: &[u8], new: New, owner: Owner) -> Outcome<Entry> {
        let _paths = self.paths.read().expect(POISON);
        let place = self.place(parent, last)?;
        match new {
            New::Directory(mode) => fs::mkdirat(&place.directory, last, mode),
            New::Node(kind @ (FileType::RegularFile | FileType::Fifo | FileType::Socket), mode) => {
                fs::mknodat(&place.directory, last, kind, mode, 0)
            }
            New::Node(..) => Err(Errno::PERM),
            New::Symlink(target) => fs::symlinkat(target, &place.directory, last),
        }?;
        self.hand_over(&place, owner)
    }

    /// Makes a file and opens it.
    pub fn create(
        &self,
        parent: u64,
        last: &[u8],
        flags: OFlags,
        mode: Mode,
        owner: Owner,
    ) -> Outcome<(Entry, u64)> {
        let _paths = self.paths.read().expect(POISON);
        let place = self.place(parent, last)?;
        let new = OFlags::CREATE | OFlags::EXCL | (flags & OFlags::TRUNC);
        let file = fs::openat(&place.directory, last, access(flags) | new, mode)?;
        let entry = self.hand_over(&place, owner)?;
        self.keep_open(entry.node, file, flags).map(|handle| (entry, handle))
    }

    pub fn link(&self, node: u64, parent: u64, last: &[u8]) -> Outcome<Entry> {
        let _paths = self.paths.read().expect(POISON);
        let (to, (directory, from)) = (self.place(parent, last)?, self.above(node)?);
        fs::linkat(directory, from, &to.directory, last, AtFlags::empty())?;
        self.remember(to.name(), to.stat()?)
    }

    pub fn remove(&self, parent: u64, last: &[u8], flags: AtFlags) -> Outcome<()> {
        let _paths = self.paths.read().expect(POISON);
        let place = self.place(parent, last)?;
        fs::unlinkat(&place.directory, last, flags)?;
        self.state().nodes.give(place.name(), None);
        Ok(())
    }

    pub fn rename(&self, from: (u64, &[u8]), to: (u64, &[u8]), flags: RenameFlags) -> Outcome<()> {
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return Err(Errno::INVAL);
        }
        // A bucket's rename copies the object, and must not hold up all else meanwhile.
        let _paths = self.is_cached().then(|| self.paths.write().expect(POISON));
        let (from, to) = (self.place(from.0, from.1)?, self.place(to.0, to.1)?);
        fs::renameat_with(&from.directory, from.last, &to.directory, to.last, flags)?;
        let nodes = &mut self.state().nodes;
        let (moved, replaced) = (nodes.named(&from.name()), nodes.named(&to.name()));
        if moved != replaced {
            nodes.give(from.name(), replaced.filter(|_| flags.contains(RenameFlags::EXCHANGE)));
            nodes.give(to.name(), moved);
        }
        Ok(())
    }

    /// A node's directory and its name in that. The caller holds `paths`.
    pub(super) fn above(&self, node: u64) -> Outcome<(OwnedFd, Vec<u8>)> {
        let path = self.state().nodes.path(node)?;
        let mut parts = path.rsplitn(2, |&byte| byte == b'/');
        let last = parts.next().filter(|last| !last.is_empty()).unwrap_or(b".");
        let directory =
            self.open_path(parts.next().unwrap_or_default(), OFlags::PATH | OFlags::DIRECTORY)?;
        Ok((directory, last.into()))
    }

    fn place<'a>(&self, parent: u64, last: &'a [u8]) -> Outcome<Place<'a>> {
        let path = self.state().nodes.path(parent)?;
        Ok(Place {
            directory: self.open_path(&path, OFlags::PATH | OFlags::DIRECTORY)?,
            parent,
            last,
        })
    }

    /// Gives what has just been made to the guest's user, or removes it. Buckets have no owners.
    fn hand_over(&self, place: &Place, Owner { user, group }: Owner) -> Outcome<Entry> {
        let made = place.stat()?;
        if !self.is_cached() {
            return self.remember(place.name(), made);
        }
        let (directory, mode) = (&place.directory, Mode::from_raw_mode(made.st_mode));
        let give = || {
            let inherits = Mode::from_raw_mode(fs::fstat(directory)?.st_mode).contains(Mode::SGID);
            let group = (!inherits).then_some(group);
            fs::chownat(directory, place.last, Some(user), group, AtFlags::SYMLINK_NOFOLLOW)?;
            // A new owner takes these from a file.
            if mode.intersects(Mode::SUID | Mode::SGID) {
                fs::chmodat(directory, place.last, mode, AtFlags::empty())?;
            }
            self.remember(place.name(), place.stat()?)
        };
        give().inspect_err(|_| {
            let is_directory = FileType::from_raw_mode(made.st_mode).is_dir();
            let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            fs::unlinkat(directory, place.last, flags).ok();
        })
    }

    /// In a share that is not cached, a file that somebody else has changed becomes another node, so that
    /// the guest never has pages of two versions in one.
    fn remember(&self, name: Name, stat: Stat) -> Outcome<Entry> {
        let state = &mut *self.state();
        let (nodes, handles) = (&mut state.nodes, &state.handles);
        let known =
            if self.is_cached() { nodes.with_inode(stat.st_ino) } else { nodes.named(&name) };
        let known = known.filter(|&id| {
            let is_written = || handles.of(id).any(Handle::writes);
            nodes.get(id).is_ok_and(|node| {
                node.is_like(&stat)
                    && (self.is_cached()
                        || node.kind().is_dir()
                        || node.is_unchanged(&stat)
                        || is_written())
            })
        });
        if nodes.count() >= self.most_names && (known.is_none() || nodes.named(&name) != known) {
            return Err(Errno::NFILE);
        }
        let node = nodes.remember(name, &stat, known);
        Ok(Entry { node, stat: nodes.tell(node, stat, true)? })
    }
}
