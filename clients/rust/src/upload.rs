//! Sending a stream of bytes. `finish` is sent only after the source has ended without an error,
//! and the server keeps nothing of an upload that lacks it.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    iter,
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
    thread,
    time::Duration,
};

use berth_api::limits::CHUNK_BYTES;
use berth_tarball::ChannelWriter;
use bytes::{Bytes, BytesMut};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

use crate::{Client, Items, Result, call::Patience, local};

/// The chunks that may wait between two threads.
pub(crate) const QUEUE: usize = 8;
/// How long the server gets to discard an upload whose source failed.
const DISCARD: Duration = Duration::from_secs(2);

/// Bytes to upload. An upload is retried if its source can be read again from the start.
pub struct Source {
    open: Box<dyn FnMut() -> Items<Bytes> + Send>,
    repeatable: bool,
}

impl Source {
    pub fn bytes(data: impl Into<Bytes>) -> Self {
        let data = data.into();
        Self::repeatable(move || stream::iter([Ok(data.clone())]).boxed())
    }

    /// A local file, which may be a pipe.
    pub fn file(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref().to_owned();
        let repeatable = path.is_file();
        let open = move || {
            let path = path.clone();
            produce(path.display().to_string(), move |chunks| read(File::open(path)?, &chunks))
        };
        Self { repeatable, open: Box::new(open) }
    }

    /// The contents of a local directory, as a tar.
    pub fn directory(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::repeatable(move || {
            let path = path.clone();
            produce(path.display().to_string(), move |chunks| {
                let mut writer = ChannelWriter::new(chunks, CHUNK_BYTES);
                berth_tarball::pack(&path, &mut writer)?;
                writer.flush()
            })
        })
    }

    /// A blocking reader, such as standard input. It is read once.
    pub fn reader(reader: impl Read + Send + 'static) -> Self {
        let start = async { produce("the input".into(), move |chunks| read(reader, &chunks)) };
        Self::stream(start.flatten_stream().boxed())
    }

    /// A stream, such as a download. It is read once.
    pub fn stream(chunks: Items<Bytes>) -> Self {
        let mut chunks = Some(chunks);
        let open = move || chunks.take().unwrap_or_else(|| stream::empty().boxed());
        Self { open: Box::new(open), repeatable: false }
    }

    /// Reports how many bytes have been read. A retry counts from zero again.
    #[must_use]
    pub fn with_progress(mut self, report: impl Fn(u64) + Send + Sync + 'static) -> Self {
        let (report, repeatable) = (Arc::new(report), self.repeatable);
        let open = move || {
            let (report, mut total) = (report.clone(), 0);
            let count = move |data: &Bytes| {
                total += data.len() as u64;
                report(total);
            };
            self.open().inspect_ok(count).boxed()
        };
        Self { open: Box::new(open), repeatable }
    }

    fn repeatable(open: impl FnMut() -> Items<Bytes> + Send + 'static) -> Self {
        Self { open: Box::new(open), repeatable: true }
    }

    pub(crate) fn open(&mut self) -> Items<Bytes> {
        (self.open)()
    }
}

/// Runs `work` on a thread of its own: in Tokio's pool, a read that never returns would keep the
/// runtime from shutting down. The thread ends at its next send after the stream is dropped.
fn produce(
    name: String,
    work: impl FnOnce(mpsc::Sender<Bytes>) -> io::Result<()> + Send + 'static,
) -> Items<Bytes> {
    let (sender, chunks) = mpsc::channel(QUEUE);
    let (report, result) = oneshot::channel();
    thread::spawn(move || report.send(work(sender)));
    let failure = async move {
        let result = result.await.unwrap_or_else(|_| Err(io::Error::other("the reader panicked")));
        stream::iter(result.err().map(|error| Err(local::fault(name, &error))))
    };
    ReceiverStream::new(chunks).map(Ok).chain(failure.flatten_stream()).boxed()
}

/// Passes on each read at once, since it may be a key that someone pressed.
fn read(mut reader: impl Read, chunks: &mpsc::Sender<Bytes>) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    loop {
        if buffer.is_empty() {
            buffer = BytesMut::zeroed(CHUNK_BYTES);
        }
        match reader.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => {
                let sent = chunks.blocking_send(buffer.split_to(length).freeze());
                sent.map_err(|_| ErrorKind::BrokenPipe)?;
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// Cuts `data` into pieces that fit a message, without copying.
pub(crate) fn split(mut data: Bytes) -> impl Iterator<Item = Bytes> {
    iter::from_fn(move || (!data.is_empty()).then(|| data.split_to(data.len().min(CHUNK_BYTES))))
}

impl Client {
    /// Sends `header`, then `source` in messages that `piece` makes from data and `finish`.
    pub(crate) async fn upload<M: Clone, T, F>(
        &self,
        mut source: Source,
        header: M,
        piece: fn(Bytes, bool) -> M,
        call: impl Fn(ReceiverStream<M>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut patience = Patience::new();
        loop {
            let (sender, messages) = mpsc::channel(2);
            let mut reply = pin!(call(ReceiverStream::new(messages)));
            let reply = tokio::select! {
                reply = &mut reply => self.answer(reply),
                Err(fault) = send(source.open(), header.clone(), piece, sender) => {
                    let _ = timeout(DISCARD, reply).await;
                    return Err(fault);
                }
            };
            match reply {
                Err(fault) if source.repeatable => patience.wait(self, fault).await?,
                reply => return reply,
            }
        }
    }
}

/// Fails only if the source does. When the call stops listening, its reply says why.
async fn send<M>(
    mut chunks: Items<Bytes>,
    header: M,
    piece: fn(Bytes, bool) -> M,
    sender: mpsc::Sender<M>,
) -> Result<()> {
    let _ = sender.send(header).await;
    while let Some(chunk) = chunks.try_next().await? {
        for data in split(chunk) {
            if sender.send(piece(data, false)).await.is_err() {
                return Ok(());
            }
        }
    }
    let _ = sender.send(piece(Bytes::new(), true)).await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reason;

    /// The length and `finish` of each message that an upload of `source` sends.
    async fn messages(mut source: Source) -> (Result<()>, Vec<(usize, bool)>) {
        let (sender, messages) = mpsc::channel(1);
        let sent = send(source.open(), (0, false), |data, finish| (data.len(), finish), sender);
        tokio::join!(sent, ReceiverStream::new(messages).collect())
    }

    #[tokio::test]
    async fn a_large_source_is_cut_into_chunks_and_finished() {
        let (sent, messages) = messages(Source::bytes(vec![7; CHUNK_BYTES + 1])).await;
        assert_eq!(sent, Ok(()));
        assert_eq!(messages, [(0, false), (CHUNK_BYTES, false), (1, false), (0, true)]);
    }

    #[tokio::test]
    async fn a_failed_read_is_never_finished() {
        let unreadable = File::open("/").unwrap();
        let (sent, messages) = messages(Source::reader(b"abc".chain(unreadable))).await;
        assert_eq!(sent.unwrap_err().reason, Reason::FileError);
        assert_eq!(messages, [(0, false), (3, false)]);
    }

    #[tokio::test]
    async fn an_early_refusal_ends_an_upload_whose_source_is_silent() {
        let client = Client::new("127.0.0.1:1", "token").unwrap();
        let refusal = Reason::NoSpace.because("full");
        let refuse = |_| async { Err::<Response<()>, _>(refusal.clone().into()) };
        let silent = Source::stream(stream::pending().boxed());
        assert_eq!(client.upload(silent, (), |_, _| (), refuse).await, Err(refusal.clone()));
    }
}
