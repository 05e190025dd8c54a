//! The standard streams, as raw bytes. Writing has a thread of its own: a reader that stalls must
//! hold up neither signals nor the connection's keep-alives.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::BorrowedFd,
    path::Path,
    thread,
};

use anyhow::{Context, Result, ensure};
use berth_api::{Fault, limits::MESSAGE_BYTES};
use berth_client::{Items, Source, TerminalSize};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    stdio::{stderr, stdin, stdout},
    termios::{self, OptionalActions, Termios},
};
use tokio::sync::{mpsc, oneshot};

const QUEUE: usize = 8;
pub const SECRET_BYTES: usize = 64 << 10;

/// An unbuffered stream that blocks, even if whoever shares it has made it non-blocking.
#[derive(Clone, Copy)]
pub struct Standard(BorrowedFd<'static>);

pub const STDIN: Standard = Standard(stdin());
pub const STDOUT: Standard = Standard(stdout());
pub const STDERR: Standard = Standard(stderr());

impl Standard {
    fn when(
        self,
        ready: PollFlags,
        mut call: impl FnMut() -> Result<usize, Errno>,
    ) -> io::Result<usize> {
        loop {
            match call() {
                Err(Errno::AGAIN) => poll(&mut [PollFd::new(&self.0, ready)], None)?,
                result => return Ok(result?),
            };
        }
    }
}

impl Read for Standard {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when(PollFlags::IN, || rustix::io::read(self.0, &mut *buffer))
    }
}

impl Write for Standard {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.when(PollFlags::OUT, || rustix::io::write(self.0, data))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn input() -> Source {
    Source::reader(STDIN)
}

/// A file, or with `-` standard input. It reads enough for a server to refuse what is too long.
pub fn read_document(path: &Path) -> Result<Vec<u8>> {
    let document = match path.as_os_str() == "-" {
        true => read_at_most(STDIN, MESSAGE_BYTES / 2),
        false => File::open(path).and_then(|file| read_at_most(file, MESSAGE_BYTES / 2)),
    };
    document.with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_at_most(reader: impl Read, bytes: usize) -> io::Result<Vec<u8>> {
    let mut data = Vec::new();
    reader.take(bytes as u64).read_to_end(&mut data)?;
    Ok(data)
}

/// All of standard input, less a byte-order mark and the line's end.
pub fn read_secret() -> Result<String> {
    let text = io::read_to_string(STDIN.take(SECRET_BYTES as u64 + 1))?;
    let secret = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    let problem = format!("must hold a secret of 1 to {SECRET_BYTES} bytes");
    ensure!(
        !secret.is_empty() && text.len() <= SECRET_BYTES,
        Fault::invalid("standard input", problem)
    );
    Ok(secret.into())
}

/// Writes each piece where it says, in order. What came before a fault is written first.
pub async fn write(pieces: impl Stream<Item = Result<(Standard, Bytes)>>) -> Result<()> {
    let (sender, mut queue) = mpsc::channel::<(Standard, Bytes)>(QUEUE);
    let (report, written) = oneshot::channel();
    thread::spawn(move || {
        let mut pieces = std::iter::from_fn(|| queue.blocking_recv());
        report.send(pieces.try_for_each(|(mut stream, data)| stream.write_all(&data)))
    });
    let forward = async move {
        let mut pieces = std::pin::pin!(pieces.take_until(sender.closed()));
        while let Some(piece) = pieces.try_next().await? {
            let _ = sender.send(piece).await;
        }
        anyhow::Ok(())
    };
    let forwarded = forward.await;
    written.await??;
    forwarded
}

pub async fn write_download(download: Items<Bytes>) -> Result<()> {
    write(download.map_ok(|data| (STDOUT, data)).err_into()).await
}

/// The size of our terminal, or zeros, which ask for the default.
pub fn terminal_size() -> TerminalSize {
    let size =
        [stdout(), stdin(), stderr()].into_iter().find_map(|fd| termios::tcgetwinsize(fd).ok());
    size.map_or_else(TerminalSize::default, |size| TerminalSize {
        rows: size.ws_row.into(),
        columns: size.ws_col.into(),
    })
}

/// While this lives, each key goes to the program as it is pressed.
pub struct RawMode(Termios);

impl RawMode {
    /// Does nothing unless standard input is a terminal.
    pub fn enter() -> io::Result<Option<Self>> {
        let Ok(before) = termios::tcgetattr(stdin()) else { return Ok(None) };
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Some(Self(before)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
