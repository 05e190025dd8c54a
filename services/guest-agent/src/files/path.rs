//! Paths as callers give them, and the errors that name them.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use berth_api::{Fault, Reason, limits::quote};
use bytes::Bytes;
use rustix::io::Errno;

pub const WORKSPACE: &str = "/workspace";
const PATH_BYTES: usize = 4096;

/// Makes a path absolute. An empty one is the workspace.
pub fn resolve(field: &str, path: &[u8]) -> Result<PathBuf, Fault> {
    if path.len() >= PATH_BYTES || path.contains(&0) {
        return Err(Fault::invalid(
            field,
            format!("must be under {PATH_BYTES} bytes, with no NUL"),
        ));
    }
    Ok(Path::new(WORKSPACE).join(OsStr::from_bytes(path)).components().collect())
}

/// As [`resolve`], for a call that must not take a forgotten path to mean the whole workspace.
pub fn require(field: &str, path: &[u8]) -> Result<PathBuf, Fault> {
    let resolved = resolve(field, path)?;
    if path.is_empty() || resolved.file_name().is_none() {
        return Err(Fault::invalid(field, "must end in the name of a file or directory"));
    }
    Ok(resolved)
}

pub fn show(path: &Path) -> String {
    quote(&path.to_string_lossy())
}

pub fn to_bytes(path: &Path) -> Bytes {
    Bytes::copy_from_slice(path.as_os_str().as_bytes())
}

/// The nearest directory that exists, of `path` and its ancestors.
pub fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(path)
}

/// Turns the filesystem's refusal of `path` into a fault.
pub fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Fault {
    move |error| refusal(&show(path), &error.into())
}

pub fn refusal(subject: &str, error: &io::Error) -> Fault {
    let reason = match error.kind() {
        io::ErrorKind::NotFound => Reason::FileNotFound,
        io::ErrorKind::AlreadyExists => Reason::FileExists,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Reason::NoSpace,
        _ => Reason::FileError,
    };
    let errno = Errno::from_io_error(error).unwrap_or(Errno::INVAL);
    reason.because(format!("{subject}: {error}")).with("errno", errno.raw_os_error())
}
