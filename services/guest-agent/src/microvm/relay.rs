//! Carries one FUSE mount's messages between the kernel and the host's file server.
//!
//! A save cuts the socket. So the relay is first *parked*: it sends no more, and waits until all that it
//! did send has been answered. No request is then lost or repeated, and the next socket carries on.

use std::{
    ffi::CString,
    fs::File,
    io::{self, BufReader, Read, Write},
    mem,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use berth_sys::vsock;
use berth_vsock::{MESSAGE_BYTES, SETTLE, SETTLE_UNIQUE};
use rustix::{
    fs::fstatfs,
    mount::MountFlags,
    net::{SocketFlags, accept_with},
};

use super::kernel::{DEVICES, mount_from};
use crate::task::lock;

/// For all the steps of a hold, from its `start`. It is within the time that the host gives one.
const PATIENCE: Duration = Duration::from_secs(20);
const REPLY_HEADER_BYTES: usize = 16;

pub struct Relay {
    listener: OwnedFd,
    device: File,
    /// Held to send. Replies never wait for it, so the host can always get rid of them.
    sending: Mutex<()>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    socket: Option<Arc<UnixStream>>,
    parked: bool,
    /// How many times this socket has been asked to settle, less how many it has.
    unsettled: u32,
    /// The host's notifications. The kernel may need answers before it can take one.
    stale: Vec<Vec<u8>>,
}

impl Relay {
    pub fn listen(port: u32) -> io::Result<Arc<Self>> {
        let device = File::options().read(true).write(true).open(format!("{DEVICES}/fuse"))?;
        let (sending, state, changed) = Default::default();
        Ok(Arc::new(Self { listener: vsock::listen(port)?, device, sending, state, changed }))
    }

    pub fn mount(self: &Arc<Self>, at: &str, more_options: &str) -> io::Result<()> {
        let device = self.device.as_raw_fd();
        let options =
            format!("fd={device},rootmode=40000,user_id=0,group_id=0,allow_other{more_options}");
        let flags = MountFlags::NOATIME | MountFlags::NODEV | MountFlags::NOSUID;
        mount_from("berth", at, "fuse", flags, &CString::new(options)?)?;
        let (up, down) = (self.clone(), self.clone());
        thread::Builder::new().spawn(move || up.send_requests())?;
        thread::Builder::new().spawn(move || down.take_replies())?;
        Ok(())
    }

    /// Blocks until all that the kernel has queued is sent: mapped pages, which `syncfs` does not wait
    /// for, and the closing of files. A request about `mount` goes behind those.
    pub fn send_queued(&self, mount: &File, start: Instant) -> io::Result<()> {
        // A page that changed while it was on its way is queued again only by the answer.
        for _ in 0..2 {
            self.settle(start)?;
            if lock(&self.state).parked {
                return Err(io::Error::other("its files are still held"));
            }
            // A refusal has waited its turn too.
            let _ = fstatfs(mount);
        }
        Ok(())
    }

    /// Blocks.
    pub fn park(&self, start: Instant) -> io::Result<()> {
        lock(&self.state).parked = true;
        self.settle(start)
    }

    /// Blocks. On return the kernel has forgotten whatever the host says has changed.
    pub fn unpark(&self) -> io::Result<()> {
        if lock(&self.state).parked {
            self.settle(Instant::now())?;
        }
        let mut state = lock(&self.state);
        let stale = mem::take(&mut state.stale);
        state.parked = false;
        drop(state);
        self.changed.notify_all();
        // One fails if the kernel has forgotten that file already.
        stale.iter().for_each(|notification| _ = (&self.device).write(notification));
        Ok(())
    }

    /// Returns once a socket that is alive has answered all that was sent.
    fn settle(&self, start: Instant) -> io::Result<()> {
        let (_sending, mut request) = (lock(&self.sending), [0; 40]);
        request[..16].copy_from_slice(
            &[&40_u32.to_le_bytes()[..], &SETTLE.to_le_bytes(), &SETTLE_UNIQUE.to_le_bytes()]
                .concat(),
        );
        let wait = |state, until: &dyn Fn(&State) -> bool| -> io::Result<MutexGuard<State>> {
            let left = PATIENCE.saturating_sub(start.elapsed());
            let waited =
                self.changed.wait_timeout_while(state, left, |state: &mut State| !until(state));
            let (state, outcome) = waited.unwrap_or_else(PoisonError::into_inner);
            if outcome.timed_out() { Err(too_slow()) } else { Ok(state) }
        };
        loop {
            let mut state = wait(lock(&self.state), &|state| state.socket.is_some())?;
            let socket = state.socket.clone().expect("that was waited for");
            state.unsettled += 1;
            drop(state);
            // If this fails, the socket is about to be found dead.
            let _ = (&*socket).write_all(&request);
            if wait(lock(&self.state), &|state| state.unsettled == 0)?.has(&socket) {
                return Ok(());
            }
        }
    }

    fn send_requests(&self) -> io::Result<()> {
        let mut buffer = vec![0; MESSAGE_BYTES];
        loop {
            match (&self.device).read(&mut buffer) {
                Ok(length) => while !self.try_to_send(&buffer[..length]) {},
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn try_to_send(&self, request: &[u8]) -> bool {
        drop(
            self.changed
                .wait_while(lock(&self.state), |state| state.parked || state.socket.is_none()),
        );
        let (sending, state) = (lock(&self.sending), lock(&self.state));
        let Some(socket) = state.socket.clone().filter(|_| !state.parked) else { return false };
        drop(state);
        let sent = (&*socket).write_all(request).is_ok();
        drop(sending);
        drop(self.changed.wait_while(lock(&self.state), |state| !sent && state.has(&socket)));
        sent
    }

    fn take_replies(&self) {
        loop {
            let Ok(socket) = accept_with(&self.listener, SocketFlags::CLOEXEC) else { continue };
            let socket = Arc::new(UnixStream::from(socket));
            self.change(|state| state.socket = Some(socket.clone()));
            let (mut reader, mut reply) =
                (BufReader::with_capacity(64 << 10, &*socket), Vec::new());
            while let Ok(unique) = read_reply(&mut reader, &mut reply) {
                match unique {
                    0 => lock(&self.state).stale.push(reply.clone()),
                    SETTLE_UNIQUE => {
                        self.change(|state| state.unsettled = state.unsettled.saturating_sub(1))
                    }
                    // This fails if whoever asked has been killed.
                    _ => _ = (&self.device).write(&reply),
                }
            }
            self.change(|state| (state.socket, state.unsettled) = (None, 0));
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }
}

impl State {
    fn has(&self, socket: &Arc<UnixStream>) -> bool {
        self.socket.as_ref().is_some_and(|own| Arc::ptr_eq(own, socket))
    }
}

/// Returns the number of the request that it answers.
fn read_reply(from: &mut impl Read, reply: &mut Vec<u8>) -> io::Result<u64> {
    let mut header = [0; REPLY_HEADER_BYTES];
    from.read_exact(&mut header)?;
    let fields = u128::from_le_bytes(header);
    reply.resize((fields as u32 as usize).clamp(REPLY_HEADER_BYTES, MESSAGE_BYTES), 0);
    reply[..REPLY_HEADER_BYTES].copy_from_slice(&header);
    from.read_exact(&mut reply[REPLY_HEADER_BYTES..]).map(|()| (fields >> 64) as u64)
}

fn too_slow() -> io::Error {
    io::Error::other(format!("its files did not come to rest in {PATIENCE:?}"))
}
