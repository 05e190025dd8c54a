//! Follows the symlinks in a directory's name.
//!
//! The confinement already keeps them inside the root, but silently: an entry aimed at the host
//! would land somewhere in the image. Resolving them here lets us refuse it.

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
};

use berth_tarball::quote;

use super::{DIRECTORY_MODE, Rootfs, keeping_mtime};
use crate::{Error, limits};

/// As in Linux.
const SYMLINKS: usize = 40;

/// What to do about a directory that is named and absent.
#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    Make,
    Stop,
}

impl Rootfs<'_> {
    /// The path with no symlinks to the directory `name`, or nothing if it is not a directory.
    pub(super) fn resolve(
        &mut self,
        name: &Path,
        missing: Missing,
    ) -> Result<Option<PathBuf>, Error> {
        let refuse = |why| Error::Unsafe(format!("{} leads through a symlink {why}", quote(name)));
        let (mut path, mut followed) = (PathBuf::new(), 0);
        for part in name {
            // Symlinks put the parts of their targets here.
            let mut pending = vec![part.to_owned()];
            let followed_before = followed;
            while let Some(part) = pending.pop() {
                if part == ".." {
                    path.pop()
                        .then_some(())
                        .ok_or_else(|| refuse("that climbs out of the root"))?;
                    continue;
                } else if part == "/" {
                    path.clear();
                    continue;
                } else if part == "." {
                    continue;
                }
                let next = path.join(part);
                let failed = |error| Error::at(&next, error);
                match next.symlink_metadata() {
                    Ok(found) if found.is_dir() => {}
                    Ok(found) if !found.is_symlink() => return Ok(None),
                    Ok(_) if followed == SYMLINKS => return Err(refuse("that loops")),
                    Ok(_) => {
                        followed += 1;
                        pending.extend(
                            next.read_link().map_err(failed)?.iter().rev().map(OsString::from),
                        );
                        continue;
                    }
                    Err(error) if error.kind() != io::ErrorKind::NotFound => {
                        return Err(failed(error));
                    }
                    Err(_) if followed > followed_before => {
                        return Err(refuse("whose target is not in the image"));
                    }
                    Err(_) if missing == Missing::Stop => return Ok(None),
                    Err(_) => {
                        self.meter.count_entry()?;
                        let make = || rustix::fs::mkdir(&next, DIRECTORY_MODE);
                        keeping_mtime(&path, || make().map_err(|error| failed(error.into())))?;
                    }
                }
                path = next;
            }
        }
        limits::check(path.iter().count(), self.meter.limits.path_depth, "levels of directories")?;
        Ok(Some(path))
    }
}
