//! From a sandbox to the local disk. A download is staged beside its target and moved into place
//! only once the stream has ended well; a retry starts over, so two versions never mix. The staging
//! is removed on failure and on cancellation, and is left only if this process is killed.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use berth_tarball::{ChannelReader, Error};
use bytes::Bytes;
use futures::TryStreamExt;
use tokio::{sync::mpsc, task::spawn_blocking};

use crate::{
    Fault, Files, Items, Reason, Result,
    local::{self, at},
    upload::QUEUE,
};

const STAGING: &str = ".berth-";

type Chunks = mpsc::Receiver<io::Result<Bytes>>;

impl Files {
    /// Makes or replaces the local file `target`, with `mode` less its setuid and setgid bits.
    /// `progress` hears how many bytes have arrived.
    pub async fn download_file(
        &self,
        path: impl AsRef<[u8]>,
        target: &Path,
        mode: u32,
        progress: impl Fn(u64),
    ) -> Result<()> {
        let path = path.as_ref();
        if existing(target)?.is_some_and(|kind| !kind.is_file()) {
            // A device or a pipe takes the bytes and must not be replaced.
            let device = target.to_owned();
            let write = move |chunks| {
                let file = File::options().write(true).open(&device);
                file.and_then(|file| save(chunks, &file)).map_err(at(&device))
            };
            return consume(self.read(path).await?, &progress, write).await;
        }
        let staged = self.client.retry(|| async {
            let target = target.to_owned();
            let write = move |chunks| {
                let staged = tempfile::Builder::new().prefix(STAGING).tempfile_in(parent(&target));
                let staged = staged.map_err(at(parent(&target)))?;
                save(chunks, staged.as_file())
                    .and_then(|()| {
                        staged.as_file().set_permissions(Permissions::from_mode(mode & 0o777))
                    })
                    .map_err(at(&target))?;
                Ok(staged)
            };
            consume(self.read(path).await?, &progress, write).await
        });
        staged.await?.persist(target).map(drop).map_err(|failure| at(target)(failure.error))
    }

    /// Copies a directory's contents over the local directory `target`, which is made if its parent
    /// exists. Nothing is written outside it. Returns the number of entries.
    pub async fn download_tree(
        &self,
        path: impl AsRef<[u8]>,
        target: &Path,
        progress: impl Fn(u64),
    ) -> Result<u64> {
        let path = path.as_ref();
        // An existing target may be a mount, or the only place that we can write to.
        let beside = if existing(target)?.is_some() { target } else { parent(target) };
        let staged = self.client.retry(|| async {
            let beside = beside.to_owned();
            let unpack = move |chunks| {
                let staged = tempfile::Builder::new().prefix(STAGING).tempdir_in(&beside);
                let staged = staged.map_err(at(&beside))?;
                let entries =
                    berth_tarball::unpack(ChannelReader::new(chunks), staged.path(), None);
                Ok((entries.map_err(refusal)?, staged))
            };
            consume(self.read_tree(path).await?, &progress, unpack).await
        });
        let ((entries, staged), target) = (staged.await?, target.to_owned());
        let merged = spawn_blocking(move || berth_tarball::merge(staged.path(), &target)).await;
        merged.map_err(|error| Reason::Internal.because(error))?.map_err(refusal)?;
        Ok(entries)
    }
}

/// What is at `target`. An earlier download could have put a link there that leads anywhere.
fn existing(target: &Path) -> Result<Option<fs::FileType>> {
    match fs::symlink_metadata(target) {
        Ok(metadata) if metadata.is_symlink() => {
            Err(at(target)(io::Error::other("a download is never written through a symbolic link")))
        }
        Ok(metadata) => Ok(Some(metadata.file_type())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(at(target)(error)),
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn save(mut chunks: Chunks, mut file: &File) -> io::Result<()> {
    while let Some(data) = chunks.blocking_recv() {
        file.write_all(&data?)?;
    }
    Ok(())
}

/// Runs the blocking `work` on a download. What it made is returned only if the download was whole.
async fn consume<T: Send + 'static>(
    mut download: Items<Bytes>,
    progress: impl Fn(u64),
    work: impl FnOnce(Chunks) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, chunks) = mpsc::channel(QUEUE);
    let worker = spawn_blocking(move || work(chunks));
    let received = async move {
        let mut total = 0;
        while let Some(data) = download.try_next().await? {
            total += data.len() as u64;
            progress(total);
            // The work reads to the end unless it fails, and then its result says why.
            if sender.send(Ok(data)).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let received: Result<()> = received.await;
    let made = worker.await.map_err(|error| Reason::Internal.because(error))?;
    received.and(made)
}

fn refusal(error: Error) -> Fault {
    match &error {
        Error::Corrupt(_) => Reason::BadArchive.because(error),
        Error::Unsafe(_) => Reason::UnsafeArchive.because(error),
        Error::Limit(_) => Reason::LimitExceeded.because(error),
        Error::Io { path, source } => local::fault(berth_tarball::quote(path), source),
    }
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};

    use super::*;

    #[tokio::test]
    async fn a_broken_download_yields_nothing_even_if_the_work_saw_no_error() {
        let broken = Reason::Unavailable.because("cut");
        let download = stream::iter([Ok(Bytes::from("half")), Err(broken.clone())]).boxed();
        let work = |chunks| Ok(io::read_to_string(ChannelReader::new(chunks)).unwrap());
        assert_eq!(consume(download, drop, work).await, Err(broken));
    }

    #[test]
    fn a_link_is_no_target() {
        let directory = tempfile::tempdir().unwrap();
        let link = directory.path().join("link");
        assert_eq!(existing(&link), Ok(None));
        std::os::unix::fs::symlink("elsewhere", &link).unwrap();
        assert_eq!(existing(&link).unwrap_err().reason, Reason::FileError);
    }
}
