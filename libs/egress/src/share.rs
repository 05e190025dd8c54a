//! What one sandbox may use of the proxy. Whatever it runs out of, it runs out of alone.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::Semaphore;

pub const CONNECTIONS: usize = 4096;
/// So many connections are set aside for each sandbox. It takes the rest from the commons.
const OWN_CONNECTIONS: usize = 16;
/// A sandbox borrows no more than this many times what is left, so a few cannot empty the commons.
const GREED: i64 = 8;
/// Beyond so many connections, a new one gets small buffers in the kernel.
const ROOMY_CONNECTIONS: usize = 64;
pub const HTTP2_CONNECTIONS: usize = 128;
/// Beyond so many of HTTP/2, a new one gets small windows.
const ROOMY_HTTP2_CONNECTIONS: usize = 8;
pub const REQUESTS: usize = 1024;
pub const LOOKUPS: usize = 8;
const HANDSHAKES: usize = 128;
const DIALS: usize = 64;
const BURSTS: usize = 64;
const HELD_BYTES: usize = 64 << 20;
/// For each of a ClientHello, a TLS handshake, a request's head, a lookup and a dial.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// How long a refused connection is given to make its request, and any to read our last words.
pub const COURTESY: Duration = Duration::from_secs(3);
/// For the runtime, its pipes, lookups, and dials that race each other.
const SPARE_DESCRIPTORS: u64 = 256;

/// How many more connections there are descriptors for, at two each.
pub struct Commons(AtomicI64);

impl Commons {
    pub fn new(descriptors: u64) -> Self {
        Self(AtomicI64::new((descriptors.saturating_sub(SPARE_DESCRIPTORS) / 2).cast_signed()))
    }
}

pub struct Share {
    commons: Arc<Commons>,
    own: Arc<Semaphore>,
    further: Arc<Semaphore>,
    /// Connections whose first bytes are being read, or whose TLS is being opened. Others wait.
    pub handshakes: Semaphore,
    pub dials: Semaphore,
    pub lookups: Arc<Semaphore>,
    /// Requests under way. Others are refused.
    pub requests: Semaphore,
    pub http2: Semaphore,
    /// Streams that move in large pieces, and so may be left holding one.
    pub bursts: Semaphore,
    /// Bytes of bodies that are in memory whole.
    pub held: Semaphore,
}

/// The right to one connection.
pub struct Place {
    _permit: tokio::sync::OwnedSemaphorePermit,
    borrowed_from: Option<Arc<Commons>>,
}

/// The two doors count as one connection.
const SET_ASIDE: i64 = OWN_CONNECTIONS as i64 + 1;

impl Share {
    pub fn new(commons: &Arc<Commons>) -> Self {
        commons.0.fetch_sub(SET_ASIDE, Relaxed);
        Self {
            commons: commons.clone(),
            own: Semaphore::new(OWN_CONNECTIONS).into(),
            further: Semaphore::new(CONNECTIONS - OWN_CONNECTIONS).into(),
            handshakes: Semaphore::new(HANDSHAKES),
            dials: Semaphore::new(DIALS),
            held: Semaphore::new(HELD_BYTES),
            lookups: Semaphore::new(LOOKUPS).into(),
            requests: Semaphore::new(REQUESTS),
            http2: Semaphore::new(HTTP2_CONNECTIONS),
            bursts: Semaphore::new(BURSTS),
        }
    }

    pub fn place(&self) -> Result<Place, String> {
        if let Ok(_permit) = self.own.clone().try_acquire_owned() {
            return Ok(Place { _permit, borrowed_from: None });
        }
        let Ok(_permit) = self.further.clone().try_acquire_owned() else {
            return Err(format!(
                "the sandbox has {CONNECTIONS} connections open, which is the limit"
            ));
        };
        let place = Place { _permit, borrowed_from: Some(self.commons.clone()) };
        if self.commons.0.fetch_sub(1, Relaxed) * GREED < self.borrowed() as i64 {
            return Err("the host has no room for more of this sandbox's connections".into());
        }
        Ok(place)
    }

    fn borrowed(&self) -> usize {
        CONNECTIONS - OWN_CONNECTIONS - self.further.available_permits()
    }

    pub fn is_crowded(&self) -> bool {
        self.borrowed() > ROOMY_CONNECTIONS - OWN_CONNECTIONS
    }

    pub fn is_crowded_with_http2(&self) -> bool {
        HTTP2_CONNECTIONS - self.http2.available_permits() > ROOMY_HTTP2_CONNECTIONS
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.commons.0.fetch_add(SET_ASIDE, Relaxed);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some(commons) = &self.borrowed_from {
            commons.0.fetch_add(1, Relaxed);
        }
    }
}
