//! Reads and writes the framing of HTTP/1. Neither side keeps a buffer between messages. Chunks are
//! taken apart and made again, so the server cannot read their edges otherwise than we did.

use std::{
    future::{pending, poll_fn},
    io::{self, ErrorKind},
    mem::{self, MaybeUninit},
    pin::Pin,
    task::{Poll, ready},
};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use crate::{
    body::{Sink, Source},
    head::{Framing, HEAD_BYTES, Lines},
    socket::Socket,
};

const READ_BYTES: usize = 32 << 10;
const CHUNK_LINE_BYTES: usize = 4096;
/// Pieces that are ready together are written together, up to this size.
const GATHERED_BYTES: usize = 16 << 10;

/// One end of a connection.
pub struct Wire {
    pub reader: Reader,
    pub writer: Writer,
}

impl Wire {
    pub fn plain(socket: Socket) -> Self {
        let mut wire = Self::of(Box::new(socket.clone()), Box::new(socket.clone()));
        wire.reader.socket = Some(socket.clone());
        wire.writer.socket = Some(socket);
        wire
    }

    pub fn secure(stream: impl AsyncRead + AsyncWrite + Send + Sync + 'static) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self::of(Box::new(reader), Box::new(writer))
    }

    fn of(
        reader: Box<dyn AsyncRead + Send + Sync + Unpin>,
        writer: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    ) -> Self {
        Self {
            reader: Reader { io: reader, socket: None, buffer: BytesMut::new(), searched: 0 },
            writer: Writer { io: writer, socket: None, gathered: Vec::new(), chunked: false },
        }
    }

    pub fn into_halves(self) -> (impl AsyncRead + Send + Unpin, impl AsyncWrite + Send + Unpin) {
        let Reader { io, buffer, .. } = self.reader;
        let read = io::Cursor::new(buffer);
        (tokio::io::AsyncReadExt::chain(read, io), self.writer.io)
    }
}

/// If any of its methods is cancelled, it has lost nothing.
pub struct Reader {
    io: Box<dyn AsyncRead + Send + Sync + Unpin>,
    /// If there is no TLS on it.
    pub socket: Option<Socket>,
    pub buffer: BytesMut,
    /// How much of the buffer is known not to have the end of a block.
    searched: usize,
}

fn malformed(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what)
}

impl Reader {
    pub fn of(io: impl AsyncRead + Send + Sync + Unpin + 'static) -> Self {
        Self { io: Box::new(io), socket: None, buffer: BytesMut::new(), searched: 0 }
    }

    /// Reads more. False at the end.
    pub async fn fill(&mut self) -> io::Result<bool> {
        if self.buffer.is_empty() {
            self.buffer = BytesMut::new();
        }
        poll_fn(|cx| {
            let mut space = [MaybeUninit::uninit(); READ_BYTES];
            let mut read = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut self.io).poll_read(cx, &mut read))?;
            self.buffer.extend_from_slice(read.filled());
            Poll::Ready(Ok(!read.filled().is_empty()))
        })
        .await
    }

    /// Waits until there is something to take. False at the end.
    pub async fn has_more(&mut self) -> io::Result<bool> {
        Ok(!self.buffer.is_empty() || self.fill().await?)
    }

    async fn must_fill(&mut self) -> io::Result<()> {
        if self.fill().await? { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    /// Takes a head, and any empty lines before it.
    pub async fn head(&mut self) -> io::Result<Bytes> {
        loop {
            let blank = self.buffer.iter().take_while(|byte| b"\r\n".contains(byte)).count();
            self.buffer.advance(blank);
            if !self.buffer.is_empty() {
                return self.block().await;
            }
            self.must_fill().await?;
        }
    }

    /// Takes lines up to and with an empty one.
    async fn block(&mut self) -> io::Result<Bytes> {
        loop {
            let text = &self.buffer[..self.buffer.len().min(HEAD_BYTES)];
            let ends = |&at: &usize| {
                text[at] == b'\n'
                    && matches!(text[..at], [] | [b'\r'] | [.., b'\n'] | [.., b'\n', b'\r'])
            };
            if let Some(last) = (self.searched..text.len()).find(ends) {
                self.searched = 0;
                return Ok(self.buffer.split_to(last + 1).freeze());
            }
            self.searched = text.len();
            if self.searched == HEAD_BYTES {
                return Err(malformed("its head is over 64 KiB"));
            }
            self.must_fill().await?;
        }
    }

    pub fn body(&mut self, framing: Framing) -> Body<'_> {
        let state = match framing {
            Framing::Length(length) => State::Data { left: length, chunked: false },
            Framing::Chunked => State::Size,
            Framing::UntilClose => State::Rest,
        };
        Body { reader: self, state, trailers: Lines::default(), abrupt: false }
    }
}

pub struct Body<'a> {
    reader: &'a mut Reader,
    state: State,
    /// Set at the end.
    pub trailers: Lines,
    /// It ended with its TCP connection, and TLS did not say that that was meant.
    pub abrupt: bool,
}

#[derive(Clone, Copy)]
enum State {
    Size,
    Data { left: u64, chunked: bool },
    Trailers,
    Rest,
}

impl Source for Body<'_> {
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let reader = &mut *self.reader;
        loop {
            let buffer = &mut reader.buffer;
            self.state = match self.state {
                State::Data { left: 0, chunked: false } => return Ok(None),
                State::Rest => {
                    let more = reader.has_more().await;
                    self.abrupt =
                        more.as_ref().is_err_and(|it| it.kind() == ErrorKind::UnexpectedEof);
                    return Ok(
                        (!self.abrupt && more?).then(|| mem::take(&mut reader.buffer).freeze())
                    );
                }
                State::Trailers => {
                    let trailers = Lines::trailers(&reader.block().await?);
                    self.trailers =
                        trailers.ok_or_else(|| malformed("its trailers have an error"))?;
                    State::Data { left: 0, chunked: false }
                }
                State::Data { left: 0, .. } if buffer.len() >= 2 => match &buffer.split_to(2)[..] {
                    b"\r\n" => State::Size,
                    _ => return Err(malformed("a chunk is longer than it says")),
                },
                State::Data { left: left @ 1.., chunked } if !buffer.is_empty() => {
                    let taken = left.min(buffer.len() as u64);
                    self.state = State::Data { left: left - taken, chunked };
                    return Ok(Some(buffer.split_to(taken as usize).freeze()));
                }
                State::Size if !buffer.is_empty() => match httparse::parse_chunk_size(buffer) {
                    Ok(httparse::Status::Complete((read, left)))
                        if buffer[0].is_ascii_hexdigit() =>
                    {
                        buffer.advance(read);
                        if left == 0 {
                            State::Trailers
                        } else {
                            State::Data { left, chunked: true }
                        }
                    }
                    Ok(httparse::Status::Partial) if buffer.len() < CHUNK_LINE_BYTES => {
                        reader.must_fill().await?;
                        State::Size
                    }
                    _ => return Err(malformed("a chunk has no size")),
                },
                state => {
                    reader.must_fill().await?;
                    state
                }
            };
        }
    }
}

pub struct Writer {
    io: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    /// If there is no TLS on it.
    pub socket: Option<Socket>,
    gathered: Vec<u8>,
    chunked: bool,
}

impl Writer {
    /// Begins a message, whose body is then sent in this framing.
    pub fn begin(&mut self, head: &[u8], framing: Framing) {
        self.gathered.extend_from_slice(head);
        self.chunked = framing == Framing::Chunked;
    }

    pub async fn end(&mut self, trailers: &[u8]) -> io::Result<()> {
        if mem::take(&mut self.chunked) {
            self.gathered.extend_from_slice(b"0\r\n");
            self.gathered.extend_from_slice(trailers);
        }
        self.flush().await
    }

    pub async fn close(&mut self) -> io::Result<()> {
        self.flush().await?;
        self.io.shutdown().await
    }
}

impl Sink for Writer {
    async fn send(&mut self, data: Bytes) -> io::Result<()> {
        if self.chunked {
            self.gathered.extend_from_slice(format!("{:x}\r\n", data.len()).as_bytes());
        }
        self.gathered.extend_from_slice(&data);
        if self.chunked {
            self.gathered.extend_from_slice(b"\r\n");
        }
        if self.gathered.len() >= GATHERED_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.io.write_all(&mem::take(&mut self.gathered)).await?;
        self.io.flush().await
    }

    async fn gone(&mut self) -> io::Error {
        pending().await
    }
}
