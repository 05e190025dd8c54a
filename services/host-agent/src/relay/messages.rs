//! Follows the boundaries of gRPC messages in bytes that pass through, and buffers only small ones.

use berth_api::{Fault, Reason, limits::MESSAGE_BYTES};
use bytes::Bytes;

/// A flag for compression, and a length.
pub const PREFIX_BYTES: usize = 5;
/// More than any exit event.
const SMALL_BYTES: usize = 64;

#[derive(Default)]
pub struct Messages {
    /// The start of a prefix or of a small message.
    held: Bytes,
    /// What is still to come of a large message.
    passing: usize,
}

impl Messages {
    /// Returns the bytes that may go on, and whether they end before a small message that `stop`
    /// picked out.
    pub fn feed(
        &mut self,
        data: Bytes,
        stop: impl Fn(&[u8]) -> bool,
    ) -> Result<(Bytes, bool), Fault> {
        let mut data =
            if self.held.is_empty() { data } else { [&*self.held, &data].concat().into() };
        let (mut at, mut stopped) = (0, false);
        loop {
            let passed = self.passing.min(data.len() - at);
            (at, self.passing) = (at + passed, self.passing - passed);
            let Some(([flag, length @ ..], rest)) = data[at..].split_first_chunk::<PREFIX_BYTES>()
            else {
                break;
            };
            let length = u32::from_be_bytes(*length) as usize;
            if *flag != 0 || length > MESSAGE_BYTES {
                return Err(Reason::Internal.because("the guest agent sent a malformed message"));
            }
            if length <= SMALL_BYTES {
                let Some(message) = rest.get(..length) else { break };
                if stop(message) {
                    stopped = true;
                    break;
                }
            }
            self.passing = PREFIX_BYTES + length;
        }
        self.held = data.split_off(at);
        Ok((data, stopped))
    }

    /// Whether all that went on was whole messages, so that another can follow.
    pub fn at_boundary(&self) -> bool {
        self.passing == 0
    }
}

/// One message, with its prefix.
pub fn frame(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stops_just_before_the_message_however_the_bytes_are_cut() {
        let before =
            [frame(b""), frame(&[0; 200]), frame(b"go on"), frame(&b"\0\0\0\0\x04stop".repeat(9))]
                .concat();
        let stream = [&before[..], &frame(b"stop"), &frame(b"never")].concat();
        for size in 1..=stream.len() {
            let (mut messages, mut passed) = (Messages::default(), Vec::new());
            let stopped = stream.chunks(size).any(|piece| {
                let (data, stopped) =
                    messages.feed(piece.to_vec().into(), |message| message == b"stop").unwrap();
                passed.extend(data);
                stopped
            });
            assert!(stopped && messages.at_boundary() && passed == before, "in pieces of {size}");
        }
    }

    #[test]
    fn refuses_a_message_past_the_limit_from_its_prefix() {
        assert!(
            Messages::default().feed(Bytes::from_static(&[0, 0, 0x40, 0, 1]), |_| false).is_err()
        );
    }
}
