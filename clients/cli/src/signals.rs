//! The signals that ask this process to end.

use std::{future::poll_fn, io, task::Poll};

use tokio::signal::unix::{Signal, SignalKind, signal};

pub const INTERRUPT: i32 = SignalKind::interrupt().as_raw_value();

/// From the moment that one exists, those signals no longer end this process by themselves.
pub struct Signals(Vec<(i32, Signal)>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let kinds = [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
            SignalKind::quit(),
        ];
        let listen = |kind: SignalKind| Ok((kind.as_raw_value(), signal(kind)?));
        kinds.into_iter().map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> i32 {
        poll_fn(|cx| {
            let mut listeners = self.0.iter_mut();
            let arrived =
                listeners.find_map(|(n, signal)| signal.poll_recv(cx).is_ready().then_some(*n));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
