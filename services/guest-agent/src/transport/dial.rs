//! How often the guest dials a host that is not listening.

use std::{io, os::unix::net::UnixStream, path::Path, sync::Arc, time::Duration};

use tokio::{
    io::AsyncReadExt,
    time::{Instant, sleep},
};

use super::Greeting;
use crate::source::Socket;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// How long a guest that is held keeps to the first pause.
const EAGER_FOR: Duration = Duration::from_secs(2);
const LONGEST_HELD_PAUSE: Duration = Duration::from_millis(20);
/// Two attempts this far apart had a save or a restore between them.
const JUMP: Duration = Duration::from_millis(50);

pub async fn connect(path: &Path) -> Socket {
    let mut pause = FIRST_PAUSE;
    loop {
        if let Ok(socket) = attempt(path) {
            return socket;
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// For a guest that is held, and so has a caller waiting for it. Returns once the host has spoken.
pub async fn reconnect(path: Arc<Path>) -> Greeting {
    let mut pace = Pace::new(Instant::now());
    loop {
        if let Ok(mut socket) = attempt(&path)
            && let Ok(first) = socket.read_u8().await
        {
            return (socket, first);
        }
        sleep(pace.pause(Instant::now())).await;
    }
}

/// gVisor connects to a host's socket at once or not at all, so there is nothing to wait for.
fn attempt(path: &Path) -> io::Result<Socket> {
    Socket::new(UnixStream::connect(path)?)
}

struct Pace {
    eager_since: Instant,
    last: Instant,
}

impl Pace {
    fn new(now: Instant) -> Self {
        Self { eager_since: now, last: now }
    }

    fn pause(&mut self, now: Instant) -> Duration {
        if now - self.last >= JUMP {
            self.eager_since = now;
        }
        self.last = now;
        if now - self.eager_since < EAGER_FOR { FIRST_PAUSE } else { LONGEST_HELD_PAUSE }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dialling_slows_down_until_the_clock_jumps() {
        let start = Instant::now();
        let (mut pace, mut now) = (Pace::new(start), start);
        while now - start < EAGER_FOR {
            assert_eq!(pace.pause(now), FIRST_PAUSE);
            now += FIRST_PAUSE;
        }
        assert_eq!(pace.pause(now), LONGEST_HELD_PAUSE);
        assert_eq!(pace.pause(now + LONGEST_HELD_PAUSE), LONGEST_HELD_PAUSE);
        assert_eq!(pace.pause(now + Duration::from_secs(86_400)), FIRST_PAUSE);
    }
}
