//! How the guest gets a socket to its host, and how often it dials one that is not listening.

use std::{
    io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, Interest},
    time::{Instant, sleep},
};

use super::Greeting;
use crate::source::{Receiver, Socket};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// How long a guest that is held keeps to the first pause.
const EAGER_FOR: Duration = Duration::from_secs(2);
const LONGEST_HELD_PAUSE: Duration = Duration::from_millis(20);
/// Two attempts this far apart had a save or a restore between them.
const JUMP: Duration = Duration::from_millis(50);

pub enum Line {
    /// gVisor cannot save a socket that listens for the host, so there the guest dials this path.
    Dialled(PathBuf),
    Vsock(Receiver),
}

impl Line {
    pub fn listening(listener: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&listener, true)?;
        Receiver::new(listener).map(Self::Vsock)
    }

    async fn attempt(&self) -> io::Result<Socket> {
        let listener = match self {
            // gVisor connects to a host's socket at once or not at all, so there is nothing to wait for.
            Self::Dialled(path) => return Socket::new(UnixStream::connect(path)?),
            Self::Vsock(listener) => listener,
        };
        let accepted = listener.accept().await?;
        // A save resets a socket with an error alone, which wakes no reader.
        let watched = Receiver::new(accepted.try_clone()?)?;
        let (ours, bridged) = UnixStream::pair()?;
        let (mut bridged, mut vsock) = (Socket::new(bridged)?, Socket::new(accepted.into())?);
        // It ends with either of its sockets.
        tokio::spawn(async move {
            tokio::select! {
                _ = berth_vsock::bridge(&mut *bridged, &mut *vsock) => {}
                _ = watched.ready(Interest::ERROR) => {}
            }
        });
        Socket::new(ours)
    }
}

pub async fn connect(line: &Line) -> Socket {
    let mut pause = FIRST_PAUSE;
    loop {
        if let Ok(socket) = line.attempt().await {
            return socket;
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// For a guest that is held, and so has a caller waiting for it. Returns once the host has spoken.
pub async fn reconnect(line: Arc<Line>) -> Greeting {
    let mut pace = Pace::new(Instant::now());
    loop {
        if let Ok(mut socket) = line.attempt().await
            && let Ok(first) = socket.read_u8().await
        {
            return (socket, first);
        }
        sleep(pace.pause(Instant::now())).await;
    }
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
