//! What runsc leaves in an image: the guest's kernel, its processes and its own filesystems.

use std::{fs, io, path::Path};

use berth_runtime::{Error, RECORD};

use crate::runsc::Failure;

/// More than a write that failed for want of room can have left.
const PROBE_BYTES: usize = 4 << 20;

pub(crate) fn size(image: &Path) -> io::Result<u64> {
    let files = fs::read_dir(image)?.collect::<io::Result<Vec<_>>>()?;
    let of_runsc = files.iter().filter(|file| file.file_name() != RECORD);
    of_runsc.map(|file| Ok(file.metadata()?.len())).sum()
}

/// runsc has only words for why a save failed, and when it has no room they are those of a panic.
pub(crate) fn explain(failure: Failure, image: &Path) -> Error {
    if let Failure::Said(why) = &failure
        && let Some(path) = deleted_file(why)
    {
        return Error::DeletedFile(path);
    }
    fs::write(image.join("probe"), vec![0; PROBE_BYTES]).map_or_else(Error::Io, |()| failure.into())
}

fn deleted_file(why: &str) -> Option<String> {
    let quoted = why.split_once(").beforeSave: deleted")?.0.split_once("gofer.dentry(")?.1;
    // Go quotes as JSON does, except for bytes that are not text.
    let path = serde_json::from_str(quoted).unwrap_or_else(|_| quoted.trim_matches('"').to_owned());
    // The path is in the skeleton, of which the guest's root is a directory.
    let path = path.trim_start_matches('/');
    Some(format!("/{}", path.strip_prefix("root/").unwrap_or(path)))
}

#[cfg(test)]
mod tests {
    use super::deleted_file;

    #[test]
    fn a_deleted_file_is_named_as_the_guest_knows_it() {
        let named =
            |quoted| deleted_file(&format!("x: gofer.dentry({quoted}).beforeSave: deleted"));
        assert_eq!(named(r#""workspace/a\"b""#).unwrap(), "/workspace/a\"b");
        assert_eq!(named(r#""root/root/\xff""#).unwrap(), r"/root/\xff");
        assert_eq!(deleted_file("disk quota exceeded"), None);
    }
}
