//! Editing a tree that nothing else writes, on a thread that sees that tree as `/`. No symlink is
//! followed, and a file is replaced and never written, so its other names keep what they had.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt, lchown, symlink},
    },
    path::{Path, PathBuf},
};

use berth_api::{Reason, file::v1::FileInfo, limits::quote, path::parents};
use berth_tree::{Entry, Kind};
use bytes::Bytes;
use walkdir::WalkDir;

use crate::error::{Error, Result};

pub enum Step {
    Remove {
        path: Bytes,
        expected: Option<FileInfo>,
    },
    /// Removes a directory if it is empty.
    Prune(Bytes),
    /// Makes a directory if it is missing: `like` the source's, or else its parent.
    Directory {
        path: Bytes,
        like: Option<Entry>,
    },
    /// Makes a symlink or an empty file: `like` the source's, or else with the owner of what it replaces.
    Put {
        path: Bytes,
        expected: Option<FileInfo>,
        mode: u32,
        like: Option<Entry>,
    },
    /// The next bytes of the file that was put last.
    Data(Bytes),
    /// Makes that file this long, unless it is.
    HoleTo(u64),
}

const CHANGED: &str = "changed in the target during the merge; merge again";

/// `open` has the paths that processes have open, which must stay as they are.
pub fn perform(steps: impl Iterator<Item = Step>, open: &BTreeSet<PathBuf>) -> Result<()> {
    let (mut filling, no_file) = (None::<File>, || io::Error::other("no file is open"));
    for step in steps {
        match step {
            Step::Remove { path, expected } => _ = clear(&path, expected, open)?,
            Step::Prune(path) if open.contains(relative(&path)) => {}
            Step::Prune(path) => drop(fs::remove_dir(absolute(&path))),
            Step::Directory { path, like } => match look(&path)? {
                Some(found) if found.is_dir() => {}
                Some(_) => return Err(conflict(&path, CHANGED)),
                None => {
                    let place = absolute(&path);
                    let (uid, gid, mode) =
                        like.map_or_else(|| beside(&place), |it| Ok((it.uid, it.gid, it.mode)))?;
                    fs::create_dir(&place)?;
                    own(&place, (uid, gid), Some(mode))?;
                }
            },
            Step::Put { path, expected, mode, like } => {
                let (old, place) = (clear(&path, expected, open)?, absolute(&path));
                let owner =
                    like.as_ref().map(|it| (it.uid, it.gid)).or(old.map(|it| (it.uid(), it.gid())));
                let owner =
                    owner.map_or_else(|| beside(&place).map(|(uid, gid, _)| (uid, gid)), Ok)?;
                filling = match like.filter(|it| it.kind == Kind::Symlink) {
                    Some(link) => symlink(relative(&link.target), &place).map(|()| None)?,
                    None => Some(File::options().append(true).create_new(true).open(&place)?),
                };
                own(&place, owner, filling.is_some().then_some(mode))?;
            }
            Step::Data(data) => filling.as_ref().ok_or_else(no_file)?.write_all(&data)?,
            Step::HoleTo(length) => filling.as_ref().ok_or_else(no_file)?.set_len(length)?,
        }
    }
    Ok(())
}

/// Removes what is at `path`, if that is what the plan was made for, and returns it.
fn clear(
    path: &[u8],
    expected: Option<FileInfo>,
    open: &BTreeSet<PathBuf>,
) -> Result<Option<Metadata>> {
    for directory in parents(path) {
        if !look(directory)?.is_some_and(|found| found.is_dir()) {
            return Err(conflict(directory, CHANGED));
        }
    }
    let (found, place) = (look(path)?, absolute(path));
    match (&found, expected) {
        (None, None) => {}
        (Some(_), _) if open.contains(relative(path)) => {
            return Err(conflict(
                path,
                "is open in the target; end that process or stop the sandbox, and merge again",
            ));
        }
        (Some(found), None) if found.is_dir() => {
            remove_empty(&place).map_err(|_| conflict(path, CHANGED))?
        }
        (Some(found), Some(expected)) if is_as(found, &expected) => fs::remove_file(place)?,
        _ => return Err(conflict(path, CHANGED)),
    }
    Ok(found.filter(|found| !found.is_dir()))
}

fn is_as(found: &Metadata, expected: &FileInfo) -> bool {
    !found.is_dir()
        && (found.len(), found.mode() & 0o7777) == (expected.size_bytes, expected.mode)
        && found.modified().ok().map(Into::into) == expected.modify_time
}

/// Fails if there is anything but directories in it.
fn remove_empty(top: &Path) -> io::Result<()> {
    WalkDir::new(top)
        .contents_first(true)
        .into_iter()
        .try_for_each(|entry| fs::remove_dir(entry?.path()))
}

fn look(path: &[u8]) -> io::Result<Option<Metadata>> {
    match fs::symlink_metadata(absolute(path)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// The owner, group and mode of the directory that has `place`.
fn beside(place: &Path) -> io::Result<(u32, u32, u32)> {
    let parent = fs::symlink_metadata(place.parent().unwrap_or(place))?;
    Ok((parent.uid(), parent.gid(), parent.mode() & 0o7777))
}

/// In this order, since a new owner clears the setuid bit.
fn own(place: &Path, (uid, gid): (u32, u32), mode: Option<u32>) -> io::Result<()> {
    lchown(place, Some(uid), Some(gid))?;
    mode.map_or(Ok(()), |mode| fs::set_permissions(place, Permissions::from_mode(mode)))
}

fn conflict(path: &[u8], problem: &str) -> Error {
    Reason::Conflict
        .because(format!("nothing was merged: {} {problem}", quote(&String::from_utf8_lossy(path))))
        .into()
}

fn relative(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

fn absolute(path: &[u8]) -> PathBuf {
    Path::new("/").join(relative(path))
}
