//! Passes a connection through untouched, for as long as the policy allows that.

use std::{
    io::{self, ErrorKind},
    pin::pin,
};

use bytes::BytesMut;
use tokio::io::AsyncWriteExt;

use super::Connection;
use crate::{
    audit::Entry,
    body::Broken,
    opening::{Opening, Sniffer},
    refusal::Refusal,
    socket::Socket,
    tunnel::carry,
    wire::Reader,
};

impl Connection<'_> {
    /// `read` is what the sandbox has sent so far, and `sniffer` has seen it.
    pub(super) async fn tunnel(
        &self,
        upstream: Socket,
        read: BytesMut,
        sniffer: Option<Sniffer>,
    ) -> io::Result<()> {
        let (entry, share) = (self.entry(), &self.sandbox.share);
        entry.event().rule = self.passes(&self.sandbox.terms()).unwrap_or_default();
        let upward = async {
            let carried = async {
                self.begin(&upstream, read, sniffer, &entry).await?;
                carry(&self.guest, &upstream, u64::MAX, share, &entry.sent).await?;
                upstream.end_writing().ok();
                Ok(())
            };
            match carried.await {
                Err(Broken::Source(error)) => Err(error),
                // The server may have answered before it stopped reading, so this can wait.
                ended => Ok(ended),
            }
        };
        let downward = async {
            carry(&upstream, &self.guest, u64::MAX, share, &entry.received).await?;
            self.guest.end_writing()
        };
        let work = async { Ok(tokio::try_join!(upward, downward)?.0?) };
        let ended = entry.attend(|terms| self.passes(terms).map(drop), pin!(work)).await;
        upstream.reset_on_close(ended.is_err());
        ended
    }

    /// Sends on the sandbox's bytes until it is certain that they are neither TLS nor HTTP.
    async fn begin(
        &self,
        upstream: &Socket,
        read: BytesMut,
        mut sniffer: Option<Sniffer>,
        entry: &Entry<'_>,
    ) -> Result<(), Broken> {
        let mut guest = Reader::of(self.guest.clone());
        guest.buffer = read;
        loop {
            upstream.clone().write_all(&guest.buffer).await.map_err(Broken::Sink)?;
            entry.sent.add(guest.buffer.len());
            guest.buffer.clear();
            let Some(undecided) = &mut sniffer else { return Ok(()) };
            if !guest.fill().await.map_err(Broken::Source)? {
                return Ok(());
            }
            match undecided.feed(&guest.buffer) {
                Some(Opening::Opaque) => sniffer = None,
                None if !undecided.is_committed() => {}
                _ => {
                    let why = "it turned to TLS or HTTP too late for its host to be checked";
                    entry.refused(&Refusal::denied(why));
                    return Err(Broken::Source(ErrorKind::ConnectionAborted.into()));
                }
            }
        }
    }
}
