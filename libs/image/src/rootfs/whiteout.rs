//! The entries by which a layer deletes: `.wh.NAME` for one name, and `.wh..wh..opq` for all that
//! is in a directory. They hide only what lower layers made, wherever in the layer they stand.

use std::{
    collections::HashSet,
    ffi::OsStr,
    hash::{BuildHasher, RandomState},
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use berth_tarball::quote;

use super::{Missing, Rootfs, is_directory, keeping_mtime, or_dot};
use crate::Error;

const PREFIX: &[u8] = b".wh.";

/// What the current layer has done. Paths are kept as keyed hashes, so that memory does not grow
/// with their length.
#[derive(Default)]
pub struct Layer {
    key: RandomState,
    /// What it made, and the directories above.
    own: HashSet<u64>,
    /// Directories in which nothing of lower layers is left.
    cleared: HashSet<u64>,
    devices: HashSet<u64>,
}

impl Layer {
    pub fn insert(&mut self, path: &Path) {
        for path in path.ancestors() {
            if !self.own.insert(self.key.hash_one(path)) {
                break;
            }
        }
    }

    /// Notes a device that was left out, so that hard links to it are too.
    pub fn skip(&mut self, path: &Path) {
        self.devices.insert(self.key.hash_one(path));
    }

    pub fn skipped(&self, path: &Path) -> bool {
        self.devices.contains(&self.key.hash_one(path))
    }
}

/// Whether the entry is a whiteout, or bookkeeping that AUFS left below one.
pub fn is_marker(path: &Path) -> bool {
    path.iter().any(|name| name.as_bytes().starts_with(PREFIX))
}

impl Rootfs<'_> {
    pub(super) fn white_out(&mut self, parent: &Path, marker: &OsStr) -> Result<(), Error> {
        let Some(directory) = self.resolve(parent, Missing::Stop)? else { return Ok(()) };
        keeping_mtime(&directory, || match marker.as_bytes().strip_prefix(PREFIX) {
            Some(b"" | b"." | b"..") => {
                let marker = quote(parent.join(marker));
                Err(Error::Unsafe(format!("the whiteout {marker} points outside its directory")))
            }
            Some(b".wh..opq") => self.clear(&directory),
            Some(name) => self.hide(&directory.join(OsStr::from_bytes(name))),
            None => Ok(()),
        })
    }

    fn hide(&mut self, path: &Path) -> Result<(), Error> {
        if !self.layer.own.contains(&self.layer.key.hash_one(path)) {
            self.remove(path).map_err(|error| Error::at(path, error))
        } else if is_directory(path) {
            keeping_mtime(path, || self.clear(path))
        } else {
            Ok(())
        }
    }

    /// The limit on depth bounds the recursion.
    fn clear(&mut self, directory: &Path) -> Result<(), Error> {
        if !self.layer.cleared.insert(self.layer.key.hash_one(directory)) {
            return Ok(());
        }
        let names = or_dot(directory).read_dir().and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()
        });
        let names = names.map_err(|error| Error::at(directory, error))?;
        names.iter().try_for_each(|name| self.hide(&directory.join(name)))
    }
}
