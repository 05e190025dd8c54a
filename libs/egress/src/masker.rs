//! Masks a stream, in which a secret may be split between two pieces.
//!
//! While bytes flow, how many are held back does not depend on a secret's bytes. Otherwise a sandbox
//! could have a server repeat a guess, and learn the secret a byte at a time from where pieces end.

use std::{mem, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::Instant;

use crate::mask::{Patterns, STAR};

/// How long the end of an unfinished line waits for what follows it.
const HOLD: Duration = Duration::from_millis(200);

pub struct Masker {
    patterns: Arc<Patterns>,
    /// The end of the stream as it came, with any part of it that was released.
    tail: Vec<u8>,
    /// The part not released, as it is to be sent.
    held: Bytes,
    due: Option<Instant>,
    /// Whether more has come since the last easing.
    fed: bool,
}

impl Masker {
    pub fn new(patterns: Arc<Patterns>) -> Self {
        Self { patterns, tail: Vec::new(), held: Bytes::new(), due: None, fed: false }
    }

    /// Gives what can be sent.
    pub fn feed(&mut self, data: Bytes) -> Bytes {
        let (released, came) = (self.tail.len() - self.held.len(), data.len());
        let text =
            if self.tail.is_empty() { data } else { [&self.tail, &data[..]].concat().into() };
        let mut masked = self.patterns.mask(text.clone()).slice(released..);
        // What is held may also be the end of a secret that began before it.
        if self.held.contains(&STAR) {
            let mut merged = Vec::from(masked);
            let stars = merged.iter_mut().zip(&self.held).filter(|(_, held)| **held == STAR);
            stars.for_each(|(byte, _)| *byte = STAR);
            masked = merged.into();
        }
        let length = self.patterns.open_end(&text);
        self.tail = text[text.len() - length..].to_vec();
        self.held = Bytes::copy_from_slice(&masked.split_off(masked.len().saturating_sub(length)));
        if self.due.is_none() || self.held.len() <= came {
            self.due = Some(Instant::now() + HOLD);
        }
        self.fed = true;
        masked
    }

    /// When to [`Self::ease`], if the stream has no more by then.
    pub fn due(&self) -> Option<Instant> {
        self.due.filter(|_| !self.held.is_empty())
    }

    /// Gives what is held, but for the beginning of a secret. A beginning that is short enough to be
    /// a coincidence is given the next time, if nothing has come between.
    pub fn ease(&mut self) -> Bytes {
        let (length, telling) = self.patterns.unfinished(&self.tail);
        let kept = if mem::take(&mut self.fed) || telling { length } else { 0 };
        self.due = (!telling).then(|| Instant::now() + HOLD);
        self.held.split_to(self.held.len().saturating_sub(kept))
    }

    /// Gives all that is held. If the rest of a secret follows, that rest is still masked.
    pub fn release(&mut self) -> Bytes {
        mem::take(&mut self.held)
    }
}
