//! Whole directories, as tar streams.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use berth_api::{Fault, Reason, limits::CHUNK_BYTES};
use berth_tarball::{ChannelReader, ChannelWriter, Error};
use bytes::Bytes;
use futures::{Stream, StreamExt, future::ready, stream};
use rustix::io::Errno;
use tokio::sync::mpsc;

use super::{
    Files, TEMPORARY_PREFIX, Upload,
    entries::make_directories,
    path::{at, nearest_existing},
};
use crate::{
    task::{blocking, uninterrupted},
    user::User,
};

/// Chunks between the connection and the thread that packs or unpacks.
const QUEUE: usize = 2;

impl Files {
    pub fn read_tree(
        &self,
        path: PathBuf,
    ) -> Result<impl Stream<Item = Result<Bytes, Fault>> + use<>, Fault> {
        let slot = self.trees.take()?;
        let (sender, mut chunks) = mpsc::channel(QUEUE);
        let packed = blocking(move || {
            let _slot = slot;
            let mut writer = ChannelWriter::new(sender, CHUNK_BYTES);
            check_directory(&path)
                .and_then(|()| berth_tarball::pack(&path, &mut writer))
                .and_then(|()| writer.flush())
                .map_err(at(&path))
        });
        let failure = stream::once(packed).filter_map(|packed| ready(packed.err().map(Err)));
        Ok(stream::poll_fn(move |cx| chunks.poll_recv(cx)).map(Ok).chain(failure))
    }

    /// Returns the number of entries.
    pub async fn write_tree(&self, path: PathBuf, mut upload: impl Upload) -> Result<u64, Fault> {
        let (slot, user) = (self.trees.take()?, self.image_user.clone());
        // A channel that is dropped reads as a finished upload, so this must not be cancelled.
        uninterrupted(async move {
            let _slot = slot;
            let (sender, chunks) = mpsc::channel(QUEUE);
            let unpacked = blocking(move || unpack(ChannelReader::new(chunks), &path, &user));
            let mut cut = Ok(());
            while let Some(piece) = tokio::select! {
                piece = upload.next() => piece,
                () = sender.closed() => None,
            } {
                let piece = piece.map_err(|fault| {
                    cut = Err(fault);
                    io::ErrorKind::ConnectionAborted.into()
                });
                let _ = sender.send(piece).await;
            }
            drop(sender);
            cut.and(unpacked.await)
        })
        .await
    }
}

/// It reads to the end of the upload, past that of the tar, before it changes anything.
fn unpack(archive: ChannelReader, target: &Path, image_user: &str) -> Result<u64, Fault> {
    let owner = User::find(image_user)?;
    let place = nearest_existing(target);
    check_directory(place).map_err(at(place))?;
    let staged = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempdir_in(place);
    let staged = staged.map_err(at(target))?;
    let fault = |error| match error {
        Error::Corrupt(_) => Reason::BadArchive.because(error),
        Error::Unsafe(_) => Reason::UnsafeArchive.because(error),
        Error::Limit(_) => Reason::LimitExceeded.because(error),
        Error::Io { path, source } => {
            at(&target.join(path.strip_prefix(&staged).unwrap_or(&path)))(source)
        }
    };
    let entries = berth_tarball::unpack(archive, staged.path(), Some((owner.uid, owner.gid)))
        .map_err(fault)?;

    make_directories(target, None, &owner)?;
    berth_tarball::merge(staged.path(), target).map_err(fault)?;
    Ok(entries)
}

fn check_directory(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.is_dir() { Ok(()) } else { Err(Errno::NOTDIR.into()) }
}
