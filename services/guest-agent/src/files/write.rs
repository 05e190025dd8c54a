//! Making or replacing a file. A sender that stalls holds no thread.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Seek, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use berth_api::{Fault, file::v1::FileInfo};
use bytes::Bytes;
use futures::TryStreamExt;
use rustix::io::Errno;
use tempfile::{Builder, NamedTempFile};

use super::{
    Files, TEMPORARY_PREFIX, Upload,
    entries::{MODE_BITS, check_mode, describe, make_directories},
    path::{at, nearest_existing},
    read::check_regular,
};
use crate::{
    task::{blocking, uninterrupted},
    user::User,
};

const FILE_MODE: u32 = 0o644;
const SYMLINK_DEPTH: usize = 40;
/// Chunks that have arrived are written together, since waking a thread is slow under gVisor.
const BATCH: usize = 8;

impl Files {
    /// Makes a file in place, for when no other name may be written. One that exists is left alone.
    pub async fn seed(&self, path: PathBuf, content: Bytes) -> Result<(), Fault> {
        let user = self.image_user.clone();
        blocking(move || {
            let User { uid, gid, .. } = User::find(&user)?;
            let written = File::create_new(&path).and_then(|mut file| {
                fchown(&file, Some(uid), Some(gid)).and_then(|()| file.write_all(&content))
            });
            written
                .or_else(|error| {
                    if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
                })
                .map_err(at(&path))
        })
        .await
    }

    pub async fn write(
        &self,
        path: PathBuf,
        mode: Option<u32>,
        upload: impl Upload,
    ) -> Result<FileInfo, Fault> {
        check_mode(mode)?;
        let user = self.image_user.clone();
        let mut upload = upload.try_ready_chunks(BATCH).map_err(|failed| failed.1);
        // A draft that is dropped is removed, which may block: so it is never dropped here.
        uninterrupted(async move {
            let mut draft = blocking(|| Draft::create(path)).await?;
            loop {
                match upload.try_next().await {
                    Ok(Some(batch)) => draft = blocking(move || draft.append(&batch)).await?,
                    end => {
                        return blocking(move || end.and_then(|_| draft.commit(mode, &user))).await;
                    }
                }
            }
        })
        .await
    }
}

struct Draft {
    /// As the caller gave it.
    path: PathBuf,
    /// Where any symbolic links at that path lead.
    target: PathBuf,
    file: NamedTempFile,
}

impl Draft {
    fn create(path: PathBuf) -> Result<Self, Fault> {
        let target = follow_links(&path).map_err(at(&path))?;
        replaced(&target).map_err(at(&path))?;
        let directory = nearest_existing(target.parent().unwrap_or(&target));
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(0o600);
        // `tempfile_in` would wrap the error, and lose its number.
        let file =
            Builder::new().prefix(TEMPORARY_PREFIX).make_in(directory, |at| options.open(at));
        Ok(Self { file: file.map_err(at(&path))?, path, target })
    }

    fn append(self, batch: &[Bytes]) -> Result<Self, Fault> {
        let mut file = self.file.as_file();
        batch.iter().try_for_each(|data| file.write_all(data)).map_err(at(&self.path))?;
        Ok(self)
    }

    fn commit(self, mode: Option<u32>, image_user: &str) -> Result<FileInfo, Fault> {
        let Self { path, target, file } = self;
        let (uid, gid, old_mode) = match replaced(&target).map_err(at(&path))? {
            Some(old) => (old.uid(), old.gid(), old.mode() & MODE_BITS),
            None => {
                let owner = User::find(image_user)?;
                make_directories(target.parent().unwrap_or(&target), None, &owner)?;
                (owner.uid, owner.gid, FILE_MODE)
            }
        };
        let permissions = Permissions::from_mode(mode.unwrap_or(old_mode));
        let install = || -> io::Result<_> {
            // In this order, because a change of owner clears the set-id bits.
            fchown(&file, Some(uid), Some(gid))?;
            file.as_file().set_permissions(permissions.clone())?;
            match file.persist(&target) {
                Ok(installed) => installed.metadata(),
                // A file that is a mount point, as /etc/hosts is, can only be written in place.
                Err(refused) if refused.error.kind() == ErrorKind::ResourceBusy => {
                    let (mut draft, mut mounted) = (refused.file.as_file(), File::create(&target)?);
                    draft.rewind()?;
                    io::copy(&mut draft, &mut mounted)?;
                    mounted.set_permissions(permissions)?;
                    mounted.metadata()
                }
                Err(refused) => Err(refused.error),
            }
        };
        Ok(describe(&path, &install().map_err(at(&path))?))
    }
}

/// The file that is at `target` now. Only a regular one may be replaced.
fn replaced(target: &Path) -> io::Result<Option<fs::Metadata>> {
    match fs::metadata(target) {
        Ok(old) => check_regular(&old).map(|()| Some(old)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Unlike `canonicalize`, this also follows a link to what does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..SYMLINK_DEPTH {
        let Ok(next) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(next);
    }
    Err(Errno::LOOP.into())
}
