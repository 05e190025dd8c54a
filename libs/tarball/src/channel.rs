//! The blocking ends of channels whose other ends are async. Neither may be used on a runtime's
//! own threads.

use std::{
    io::{self, BufRead, Read, Write},
    mem,
};

use bytes::{Buf, Bytes};
use tokio::sync::mpsc::{Receiver, Sender};

/// Sends what is written in chunks. The last goes only with `flush`: a drop discards it.
pub struct ChannelWriter {
    sender: Sender<Bytes>,
    chunk: Vec<u8>,
    chunk_bytes: usize,
}

impl ChannelWriter {
    pub fn new(sender: Sender<Bytes>, chunk_bytes: usize) -> Self {
        Self { sender, chunk: Vec::new(), chunk_bytes: chunk_bytes.max(1) }
    }
}

impl Write for ChannelWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = self.chunk_bytes - self.chunk.len();
        let taken = &bytes[..bytes.len().min(room)];
        self.chunk.reserve_exact(room);
        self.chunk.extend(taken);
        if taken.len() == room || self.sender.is_closed() {
            self.flush()?;
        }
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.chunk.is_empty() {
            return Ok(());
        }
        let chunk = mem::take(&mut self.chunk).into();
        self.sender.blocking_send(chunk).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// Reads what is sent, errors included. It ends when the last sender is dropped.
pub struct ChannelReader {
    receiver: Receiver<io::Result<Bytes>>,
    chunk: Bytes,
}

impl ChannelReader {
    pub fn new(receiver: Receiver<io::Result<Bytes>>) -> Self {
        Self { receiver, chunk: Bytes::new() }
    }
}

impl BufRead for ChannelReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.chunk.is_empty() {
            let Some(chunk) = self.receiver.blocking_recv() else { break };
            self.chunk = chunk?;
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, length: usize) {
        self.chunk.advance(length);
    }
}

impl Read for ChannelReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}
