//! Directories as tar streams. Neither side is trusted: a tree may change or hold any symlink
//! while it is packed, and an archive may say anything.
//!
//! All of it blocks. [`ChannelWriter`] and [`ChannelReader`] join it to async streams.

mod channel;
mod cursor;
mod entry;
mod error;
mod merge;
mod pack;
mod pax;
mod reader;
#[cfg(test)]
mod tests;
mod unpack;
mod writer;

pub use channel::{ChannelReader, ChannelWriter};
pub use entry::{Content, Entry, Kind, normalize};
pub use error::{Error, quote};
pub use merge::merge;
pub use pack::pack;
pub use reader::{Reader, Rules};
pub use unpack::unpack;
pub use writer::Writer;

/// Headers and content alike fill whole blocks.
const BLOCK: usize = 512;
const BUFFER_BYTES: usize = 256 << 10;

/// The zeros that follow `bytes` of content.
fn padding(bytes: u64) -> usize {
    (bytes.wrapping_neg() % BLOCK as u64) as usize
}
