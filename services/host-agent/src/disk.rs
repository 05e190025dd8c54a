//! Small files that another process may read at any moment.

use std::{fs, io, path::Path};

use serde::{Serialize, de::DeserializeOwned};

/// A reader finds the old content or the new, whole. A path has one writer at a time.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    let partial =
        path.with_file_name(format!(".{}", path.file_name().unwrap_or_default().display()));
    fs::write(&partial, content)?;
    fs::rename(partial, path)
}

pub fn save(path: &Path, value: impl Serialize) -> io::Result<()> {
    replace(path, &serde_json::to_vec(&value)?)
}

/// One that cannot be read is as good as none.
pub fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
