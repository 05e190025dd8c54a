//! The bodies of HTTP/2. The library ends a connection that has many small frames waiting, which a
//! busy gRPC stream can have. So they are read a few at a time, and merged as soon as they come.

use std::{
    future::poll_fn,
    io::{self, ErrorKind},
    mem,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use bytes::{Bytes, BytesMut};
use h2::{RecvStream, SendStream};
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, ReadBuf};

use crate::{
    audit::Counter,
    body::{Broken, Sink, Source, pump},
    filter::Filter,
};

/// What a connection reads before its streams have their turn.
const TURN_BYTES: usize = 16 << 10;
/// For the frames of one turn, each of which the library counts as 256 bytes.
pub const BUDGET_BYTES: usize = 2 << 20;
pub const PIECE_BYTES: usize = 64 << 10;

pub fn broke(error: h2::Error) -> io::Error {
    io::Error::other(error)
}

/// A reader that yields after each turn.
pub struct Paced<R> {
    reader: R,
    read: usize,
}

impl<R> Paced<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, read: 0 }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Paced<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.read >= TURN_BYTES {
            self.read = 0;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        let polled = Pin::new(&mut self.reader).poll_read(cx, buffer);
        self.read += buffer.filled().len() - before;
        polled
    }
}

/// Gives the trailers, and leaves `to` to be ended.
pub async fn carry(
    stream: RecvStream,
    to: &mut SendStream<Bytes>,
    filter: Filter,
    counter: &Counter,
) -> Result<Option<HeaderMap>, Broken> {
    let from = Mutex::new(Incoming { stream, merged: BytesMut::new(), ended: None, taken: 0 });
    let mut source = &from;
    let mut pumping = pin!(pump(&mut source, to, filter, counter));
    let merging = poll_fn(|cx| {
        from.lock().merge(cx);
        pumping.as_mut().poll(cx)
    });
    merging.await?;
    poll_fn(|cx| from.lock().stream.poll_trailers(cx)).await.map_err(broke).map_err(Broken::Source)
}

/// Reads a body until it ends or breaks.
pub async fn discard(stream: &mut RecvStream) {
    while let Some(Ok(data)) = stream.data().await {
        stream.flow_control().release_capacity(data.len()).ok();
    }
}

struct Incoming {
    stream: RecvStream,
    /// No more than the window.
    merged: BytesMut,
    ended: Option<io::Result<()>>,
    /// The size of the last piece, whose part of the window is given back when the next is asked for.
    taken: usize,
}

impl Incoming {
    fn merge(&mut self, cx: &mut Context<'_>) {
        while self.ended.is_none()
            && let Poll::Ready(frame) = self.stream.poll_data(cx)
        {
            match frame.transpose() {
                Ok(Some(data)) => self.merged.extend_from_slice(&data),
                end => self.ended = Some(end.map(drop).map_err(broke)),
            }
        }
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        self.stream.flow_control().release_capacity(mem::take(&mut self.taken)).map_err(broke)?;
        self.merge(cx);
        self.taken = self.merged.len().min(PIECE_BYTES);
        if self.taken > 0 {
            return Poll::Ready(Ok(Some(self.merged.split_to(self.taken).freeze())));
        }
        self.merged = BytesMut::new();
        self.ended.take().map_or(Poll::Pending, |end| Poll::Ready(end.map(|()| None)))
    }
}

impl Source for &Mutex<Incoming> {
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        poll_fn(|cx| self.lock().poll_piece(cx)).await
    }
}

impl Sink for SendStream<Bytes> {
    async fn send(&mut self, mut data: Bytes) -> io::Result<()> {
        while !data.is_empty() {
            self.reserve_capacity(data.len());
            while self.capacity() == 0 {
                let granted = poll_fn(|cx| self.poll_capacity(cx)).await;
                granted.ok_or(ErrorKind::BrokenPipe)?.map_err(broke)?;
            }
            self.send_data(data.split_to(self.capacity().min(data.len())), false).map_err(broke)?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    async fn gone(&mut self) -> io::Error {
        broke(poll_fn(|cx| self.poll_reset(cx)).await.map_or_else(|error| error, Into::into))
    }
}
