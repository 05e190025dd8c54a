//! A process's input. Every byte is counted as it is taken, so a retry can skip exactly those.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use berth_api::Fault;
use rustix::termios::{SpecialCodeIndex, tcgetattr};
use tokio::io::Interest;

use crate::{source::Sender, task::lock};

pub struct Input {
    /// `None` once it is closed, from either side.
    end: Mutex<Option<Arc<Sender>>>,
    terminal: bool,
    taken: AtomicU64,
    /// Held for the length of a write. Says how much had been taken when end of file was last
    /// typed.
    turn: tokio::sync::Mutex<Option<u64>>,
}

impl Input {
    pub fn new(end: Sender, terminal: bool) -> Self {
        Self { end: Mutex::new(Some(end.into())), terminal, taken: 0.into(), turn: None.into() }
    }

    pub fn taken(&self) -> u64 {
        self.taken.load(Ordering::Relaxed)
    }

    /// The terminal's master, until the process ends.
    pub fn terminal(&self) -> Option<Arc<Sender>> {
        lock(&self.end).clone().filter(|_| self.terminal)
    }

    pub fn close(&self) {
        lock(&self.end).take();
    }

    /// Writes `data`, which belongs at `offset` or else at the end. False if nothing reads it.
    pub async fn write(&self, offset: Option<u64>, data: &[u8], last: bool) -> Result<bool, Fault> {
        let mut typed_eof = self.turn.lock().await;
        let Some(end) = lock(&self.end).clone() else { return Ok(false) };
        let taken = self.taken();
        let Some(repeated) = taken.checked_sub(offset.unwrap_or(taken)) else {
            return Err(Fault::invalid("offset", format!("the input ends at {taken}")));
        };
        let mut data = data.get(repeated as usize..).unwrap_or_default();
        while !data.is_empty() {
            let Ok(written) = write_some(&end, data).await else {
                self.close();
                return Ok(false);
            };
            self.taken.fetch_add(written as u64, Ordering::Relaxed);
            data = &data[written..];
        }
        if last && !self.terminal {
            self.close();
        } else if last && (offset.is_none() || *typed_eof != Some(self.taken())) {
            let Ok(settings) = tcgetattr(&end) else { return Ok(false) };
            let eof = settings.special_codes[SpecialCodeIndex::VEOF];
            if write_some(&end, &[eof]).await.is_err() {
                return Ok(false);
            }
            *typed_eof = Some(self.taken());
        }
        Ok(true)
    }
}

async fn write_some(end: &Sender, data: &[u8]) -> io::Result<usize> {
    loop {
        let ready = end.ready(Interest::WRITABLE).await?;
        match end.try_write(data) {
            // A full terminal that has been hung up is always ready, and never takes more.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && !ready.is_write_closed() => {
            }
            result => return result,
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_api::Reason;

    use super::*;

    fn pipe() -> (io::PipeReader, Input) {
        let (reader, writer) = io::pipe().unwrap();
        (reader, Input::new(Sender::new(writer.into()).unwrap(), false))
    }

    #[tokio::test]
    async fn a_retry_repeats_nothing_and_a_gap_is_refused() {
        let (reader, input) = pipe();
        for (offset, data) in [(Some(0), "abc"), (Some(0), "ab"), (Some(2), "cde"), (None, "f")] {
            assert_eq!(input.write(offset, data.as_bytes(), false).await, Ok(true));
        }
        let gap = input.write(Some(7), b"x", false).await.unwrap_err();
        assert_eq!(gap.reason, Reason::InvalidArgument);
        assert_eq!(input.write(Some(6), b"g", true).await, Ok(true));
        assert_eq!(io::read_to_string(reader).unwrap(), "abcdefg");
    }

    #[tokio::test]
    async fn what_nobody_reads_is_not_counted() {
        let (_, input) = pipe();
        assert_eq!(input.write(None, b"abc", false).await, Ok(false));
        assert_eq!(input.taken(), 0);
    }
}
