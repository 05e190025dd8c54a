//! A store in a directory, which several processes may share.
//!
//! An object is written and synced under `.staging`, then renamed or linked into place. A crash
//! leaves at most a staged file, which is never listed and which a later writer removes, or an
//! empty directory. A root that has vanished is unavailable, not empty: it may be unmounted.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    ops::Range,
    os::unix::fs::{DirBuilderExt, FileExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::{Error, Object, Result, Store, key};

pub(crate) const STAGING: &str = ".staging";
/// A staged file that nobody has written to for this long has no writer.
const STALE: Duration = Duration::from_secs(3600);
/// How often to make a key's directories, which a concurrent deletion removes while empty.
const PLACINGS: usize = 100;

#[derive(Clone, Debug)]
pub struct Directory {
    root: Arc<Path>,
    timeout: Duration,
    swept: Arc<Mutex<Option<Instant>>>,
}

impl Directory {
    /// Makes the directory if it is missing. If that fails, so does every call.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        if let Err(error) = make_directories(&root) {
            tracing::warn!(%error, root = %root.display(), "cannot make the object store");
        }
        Self { root: root.into(), timeout: Duration::from_secs(60), swept: Arc::default() }
    }

    pub(crate) fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Does `work` with the key's path, on a thread that may block.
    async fn run<T: Send + 'static>(
        &self,
        key: &str,
        checked: Result<()>,
        work: impl FnOnce(&Self, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let place = |error: Error| error.at(format_args!("{}/{key:.600}", self.root.display()));
        checked.map_err(place)?;
        let (this, path) = (self.clone(), self.root.join(key));
        let task = tokio::task::spawn_blocking(move || {
            let outcome = work(&this, &path);
            match this.root.is_dir() {
                true => outcome.map_err(classify),
                false => Err(Error::Unavailable("the store's directory cannot be reached".into())),
            }
        });
        match tokio::time::timeout(self.timeout, task).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(error)) => Err(Error::Unavailable(error.to_string())),
            Err(_) => Err(Error::Unavailable(format!("no answer in {:?}", self.timeout))),
        }
        .map_err(place)
    }

    async fn write(&self, key: &str, data: Bytes, replace: bool) -> Result<bool> {
        let checked = key::check(key).and(key::check_size(data.len() as u64));
        self.run(key, checked, move |this, path| {
            let written = this.place(this.stage(&data)?, path, replace)?;
            // Whoever made the object or its directories may not have synced them yet.
            this.sync_above(path)?;
            Ok(written)
        })
        .await
    }

    fn stage(&self, data: &[u8]) -> io::Result<NamedTempFile> {
        let staging = self.root.join(STAGING);
        match DirBuilder::new().mode(0o700).create(&staging) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => self.sweep(&staging),
        }
        let mut file = NamedTempFile::new_in(staging)?;
        file.write_all(data)?;
        file.as_file().sync_all()?;
        Ok(file)
    }

    fn place(&self, staged: NamedTempFile, path: &Path, replace: bool) -> io::Result<bool> {
        for _ in 0..PLACINGS {
            let placed = match replace {
                true => fs::rename(&staged, path),
                false => fs::hard_link(&staged, path),
            };
            match placed {
                Ok(()) => return Ok(true),
                Err(error) if error.kind() == ErrorKind::AlreadyExists && !path.is_dir() => {
                    return Ok(false);
                }
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                Err(_) => {}
            }
            // One at a time, so that a vanished root is not made again. The next try tells.
            for directory in self.between(path).collect::<Vec<_>>().into_iter().rev() {
                match DirBuilder::new().mode(0o700).create(directory) {
                    Err(e)
                        if !matches!(e.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) =>
                    {
                        return Err(e);
                    }
                    _ => {}
                }
            }
        }
        Err(io::Error::other("the object's directory keeps vanishing"))
    }

    /// The directories between `path` and the root, nearest first.
    fn between<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        path.ancestors().skip(1).take_while(|directory| **directory != *self.root)
    }

    fn sync_above(&self, path: &Path) -> io::Result<()> {
        for directory in self.between(path).chain([&*self.root]) {
            absent_is_fine(File::open(directory).and_then(|directory| directory.sync_all()))?;
        }
        Ok(())
    }

    fn sweep(&self, staging: &Path) {
        let mut swept = self.swept.lock();
        if swept.is_some_and(|swept| swept.elapsed() < STALE) {
            return;
        }
        *swept = Some(Instant::now());
        drop(swept);
        for entry in fs::read_dir(staging).into_iter().flatten().flatten() {
            let modified = entry.metadata().and_then(|metadata| metadata.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > STALE)) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    /// What is directly below `prefix`, last first. Directories' keys end in a slash.
    async fn children(&self, prefix: &str) -> Result<Vec<Object>> {
        let parent = prefix.to_owned();
        self.run(prefix, key::check_prefix(prefix), move |_, path| {
            let mut children = Vec::new();
            for entry in absent_is_fine(fs::read_dir(path))?.into_iter().flatten() {
                let entry = entry?;
                let key = format!("{parent}{}", entry.file_name().to_string_lossy());
                match absent_is_fine(entry.metadata())?.filter(|_| key::is_valid(&key)) {
                    Some(it) if it.is_dir() => children.push(Object { key: key + "/", size: 0 }),
                    Some(it) if it.is_file() => children.push(Object { key, size: it.len() }),
                    _ => {}
                }
            }
            children.sort_unstable_by(|a, b| b.cmp(a));
            Ok(children)
        })
        .await
    }
}

#[async_trait]
impl Store for Directory {
    async fn put(&self, key: &str, data: Bytes) -> Result<()> {
        self.write(key, data, true).await.map(drop)
    }

    async fn create(&self, key: &str, data: Bytes) -> Result<bool> {
        self.write(key, data, false).await
    }

    async fn get(&self, key: &str) -> Result<Bytes> {
        self.get_range(key, 0..u64::MAX).await
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        self.run(key, key::check(key), move |_, path| {
            let file = absent_is_fine(File::open(path))?.ok_or(ErrorKind::NotFound)?;
            let metadata = file.metadata()?;
            if !metadata.is_file() {
                return Err(ErrorKind::NotFound.into());
            }
            let length = range.end.min(metadata.len()).saturating_sub(range.start);
            key::check_size(length).map_err(|_| ErrorKind::FileTooLarge)?;
            let mut data = vec![0; length as usize];
            file.read_exact_at(&mut data, range.start)?;
            Ok(data.into())
        })
        .await
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, Result<Object>> {
        let start = (self.clone(), Some(prefix.to_owned()), Vec::new());
        stream::try_unfold(start, |(this, first, mut pending)| async move {
            if let Some(prefix) = first {
                pending = this.children(&prefix).await?;
            }
            while let Some(next) = pending.pop() {
                if !next.key.ends_with('/') {
                    return Ok(Some((next, (this, None, pending))));
                }
                pending.extend(this.children(&next.key).await?);
            }
            Ok(None)
        })
        .boxed()
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.run(key, key::check(key), |this, path| {
            if !path.is_dir() {
                absent_is_fine(fs::remove_file(path))?;
            }
            let _ = this.between(path).try_for_each(fs::remove_dir);
            this.sync_above(path)
        })
        .await
    }
}

fn make_directories(root: &Path) -> io::Result<()> {
    let root = std::path::absolute(root)?;
    let missing = root.ancestors().take_while(|directory| !directory.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
    root.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

fn absent_is_fine<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn classify(error: io::Error) -> Error {
    use ErrorKind::*;
    let kind = match error.kind() {
        NotFound => Error::NotFound,
        PermissionDenied | ReadOnlyFilesystem => Error::Denied,
        StorageFull | QuotaExceeded => Error::Full,
        AlreadyExists | FileTooLarge | IsADirectory | NotADirectory => Error::Invalid,
        _ => Error::Unavailable,
    };
    kind(error.to_string())
}
