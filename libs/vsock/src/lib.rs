//! What a host and the guest agent in a microVM say over vsock. The guest listens and the host dials:
//! a listener survives a save, and no other process of the guest's finds anything to dial. Saved memory
//! depends on all of this, so it only grows.

mod halves;

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use berth_sys::socket::ShortPath;

pub use self::halves::bridge;

/// The guest agent's gRPC services, behind a [`bridge`].
pub const AGENT_PORT: u32 = 1;
/// FUSE messages for /workspace, one after another.
pub const WORKSPACE_PORT: u32 = 2;
/// The same for /run/berth, with the data mounts below it.
pub const CONTRACT_PORT: u32 = 3;

/// A FUSE request of Berth's own, with no body. It is answered after all that came before it, and
/// after the notifications that make the guest forget what has changed since it was saved.
pub const SETTLE: u32 = 0x4245;
/// The `unique` of that request. A kernel counts up from 2.
pub const SETTLE_UNIQUE: u64 = u64::MAX;
/// The most that one FUSE message reads or writes.
pub const DATA_BYTES: usize = 1 << 20;
/// The longest FUSE message.
pub const MESSAGE_BYTES: usize = DATA_BYTES + 4096;

const ANSWER_WAIT: Duration = Duration::from_secs(5);
const ANSWER_BYTES: u64 = 16;

/// Blocks. Connects to a port of the guest's, through the socket that Firecracker has at `device`.
pub fn dial(device: &Path, port: u32) -> io::Result<UnixStream> {
    let mut stream = UnixStream::connect(ShortPath::of(device)?)?;
    stream.set_read_timeout(Some(ANSWER_WAIT))?;
    stream.write_all(format!("CONNECT {port}\n").as_bytes())?;
    #[allow(clippy::unbuffered_bytes, reason = "what follows the line is not to be read here")]
    for byte in (&stream).take(ANSWER_BYTES).bytes() {
        if byte? == b'\n' {
            return stream.set_read_timeout(None).map(|()| stream);
        }
    }
    Err(io::ErrorKind::ConnectionRefused.into())
}
