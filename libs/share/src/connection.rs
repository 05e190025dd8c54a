//! The requests on one socket. Threads take turns to read one, and each answers its own.

use std::{
    io::{self, BufReader, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    sync::{Arc, Mutex, RwLock},
    thread,
};

use berth_vsock::{MESSAGE_BYTES, SETTLE};

use crate::{
    POISON,
    fuse::{self, HEADER_BYTES},
    share::Share,
};

/// A bucket can keep a request waiting for long, and a disk cannot.
const THREADS: usize = 4;
const THREADS_FOR_BUCKETS: usize = 16;
const STACK_BYTES: usize = 256 << 10;

/// Hangs up when it is dropped.
pub struct Connection(Arc<Shared>);

struct Shared {
    share: Arc<Share>,
    socket: UnixStream,
    reading: Mutex<BufReader<UnixStream>>,
    writing: Mutex<()>,
    /// Held for each request from before the next is read until it has been answered.
    unanswered: RwLock<()>,
}

impl Connection {
    pub fn serve(share: &Arc<Share>, socket: UnixStream) -> io::Result<Self> {
        let reading = Mutex::new(BufReader::new(socket.try_clone()?));
        let (writing, unanswered) = Default::default();
        let connection =
            Self(Arc::new(Shared { share: share.clone(), socket, reading, writing, unanswered }));
        for _ in 0..if share.is_cached() { THREADS } else { THREADS_FOR_BUCKETS } {
            let shared = connection.0.clone();
            thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
                while shared.answer_one().is_ok() {}
                shared.socket.shutdown(Shutdown::Both)
            })?;
        }
        Ok(connection)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.socket.shutdown(Shutdown::Both).ok();
    }
}

impl Shared {
    fn answer_one(&self) -> io::Result<()> {
        let mut reading = self.reading.lock().expect(POISON);
        let message = read_message(&mut *reading)?;
        let (_alone, _among_others);
        if message[4..8] == SETTLE.to_le_bytes() {
            _alone = self.unanswered.write().expect(POISON);
        } else {
            _among_others = self.unanswered.read().expect(POISON);
        }
        drop(reading);
        let answer = fuse::answer(&self.share, &message);
        let _writing = self.writing.lock().expect(POISON);
        (&self.socket).write_all(&answer)
    }
}

/// After a length that cannot be, nothing tells where the next message begins.
fn read_message(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let bytes = u32::from_le_bytes(length) as usize;
    if !(HEADER_BYTES..=MESSAGE_BYTES).contains(&bytes) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; bytes];
    message[..4].copy_from_slice(&length);
    from.read_exact(&mut message[4..]).map(|()| message)
}
