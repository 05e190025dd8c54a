//! Describing, listing, making, renaming and removing. All of it blocks.

use std::{
    collections::BinaryHeap,
    ffi::{OsStr, OsString},
    fs::{self, Metadata, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
};

use berth_api::{
    Fault,
    file::v1::{FileInfo, file_info::Kind},
};
use prost_types::Timestamp;
use rustix::{
    fs::{CWD, RenameFlags, renameat_with},
    io::Errno,
};

use super::{
    Files,
    path::{at, refusal, show, to_bytes},
};
use crate::{page, task::blocking, user::User};

pub const MODE_BITS: u32 = 0o7777;
const DIRECTORY_MODE: u32 = 0o755;

pub fn stat(path: &Path, follow: bool, total_size: bool) -> Result<FileInfo, Fault> {
    let metadata = if follow { fs::metadata(path) } else { fs::symlink_metadata(path) };
    let mut info = describe(path, &metadata.map_err(at(path))?);
    if total_size && info.kind() == Kind::Directory {
        info.size_bytes = size_below(path)?;
    }
    Ok(info)
}

pub fn describe(path: &Path, metadata: &Metadata) -> FileInfo {
    let kind = match metadata.file_type() {
        kind if kind.is_file() => Kind::File,
        kind if kind.is_dir() => Kind::Directory,
        kind if kind.is_symlink() => Kind::Symlink,
        _ => Kind::Other,
    };
    let target = metadata.is_symlink().then(|| fs::read_link(path).ok()).flatten();
    FileInfo {
        path: to_bytes(path),
        kind: kind.into(),
        size_bytes: metadata.len(),
        mode: metadata.mode() & MODE_BITS,
        uid: metadata.uid(),
        gid: metadata.gid(),
        modify_time: Some(Timestamp {
            seconds: metadata.mtime(),
            nanos: metadata.mtime_nsec() as i32,
        }),
        link_target: target.as_deref().map(to_bytes).unwrap_or_default(),
    }
}

/// What disappears on the way counts for nothing.
fn size_below(root: &Path) -> Result<u64, Fault> {
    let (mut total, mut pending) = (0_u64, vec![root.to_owned()]);
    while let Some(directory) = pending.pop() {
        let entries = match fs::read_dir(&directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            entries => entries.map_err(at(&directory))?,
        };
        for entry in entries {
            let entry = entry.map_err(at(&directory))?;
            match entry.metadata() {
                Ok(found) if found.is_dir() => pending.push(entry.path()),
                Ok(found) if found.is_file() => total = total.saturating_add(found.len()),
                _ => {}
            }
        }
    }
    Ok(total)
}

/// A page of the entries whose names follow `after`, and where the next begins. Memory does not
/// grow with the directory.
pub fn list(
    directory: &Path,
    after: &OsStr,
    size: usize,
) -> Result<(Vec<FileInfo>, Option<OsString>), Fault> {
    let mut first = BinaryHeap::new();
    let mut more = false;
    for entry in fs::read_dir(directory).map_err(at(directory))? {
        let name = entry.map_err(at(directory))?.file_name();
        if name.as_os_str() > after {
            first.push(name);
        }
        if first.len() > size {
            first.pop();
            more = true;
        }
    }
    let last = first.peek().filter(|_| more).cloned();
    let mut found = Vec::new();
    for name in first.into_sorted_vec() {
        let path = directory.join(&name);
        match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            metadata => found.push((name, describe(&path, &metadata.map_err(at(&path))?))),
        }
    }
    let (files, cut) = page::take(found, size);
    Ok((files, cut.or(last)))
}

impl Files {
    pub async fn make_directory(
        &self,
        path: PathBuf,
        mode: Option<u32>,
    ) -> Result<FileInfo, Fault> {
        let user = self.image_user.clone();
        blocking(move || {
            check_mode(mode)?;
            make_directories(&path, mode, &User::find(&user)?)?;
            stat(&path, true, false)
        })
        .await
    }
}

/// Makes `path` with `mode`, and its missing parents with the default.
pub fn make_directories(path: &Path, mode: Option<u32>, owner: &User) -> Result<(), Fault> {
    let missing: Vec<_> = path.ancestors().take_while(|ancestor| !ancestor.is_dir()).collect();
    for &directory in missing.iter().rev() {
        let mode = mode.filter(|_| directory == path).unwrap_or(DIRECTORY_MODE);
        match fs::create_dir(directory) {
            Ok(()) => chown(directory, Some(owner.uid), Some(owner.gid))
                .and_then(|()| fs::set_permissions(directory, Permissions::from_mode(mode))),
            Err(_) if directory.is_dir() => Ok(()),
            // What is in a parent's place must not pass for `path` being there already.
            Err(_) if directory != path && directory.exists() => Err(Errno::NOTDIR.into()),
            refused => refused,
        }
        .map_err(at(directory))?;
    }
    Ok(())
}

pub fn check_mode(mode: Option<u32>) -> Result<(), Fault> {
    match mode {
        Some(mode) if mode > MODE_BITS => Err(Fault::invalid("mode", "must be at most 0o7777")),
        _ => Ok(()),
    }
}

pub fn rename(path: &Path, target: &Path, overwrite: bool) -> Result<FileInfo, Fault> {
    let flags = if overwrite { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
    match renameat_with(CWD, path, CWD, target, flags) {
        // A mount that others share cannot look and rename in one step.
        Err(Errno::INVAL) if !overwrite && fs::symlink_metadata(target).is_ok() => {
            Err(Errno::EXIST)
        }
        Err(Errno::INVAL) if !overwrite => rustix::fs::rename(path, target),
        result => result,
    }
    .map_err(|errno| refusal(&format!("{} to {}", show(path), show(target)), &errno.into()))?;
    stat(target, false, false)
}

pub fn remove(path: &Path, recursive: bool) -> Result<(), Fault> {
    let remove = || -> io::Result<()> {
        if !fs::symlink_metadata(path)?.is_dir() {
            return fs::remove_file(path);
        }
        // A mount point is refused here, before anything in it has gone.
        match fs::remove_dir(path) {
            Err(error) if recursive && error.kind() == ErrorKind::DirectoryNotEmpty => {
                fs::remove_dir_all(path)
            }
            result => result,
        }
    };
    remove().map_err(at(path))
}
