//! Moves bytes between two sockets without copying them. The pipe that they go through belongs to the
//! thread and is left empty, so a connection holds memory only while its reader is behind.

use std::{
    cell::RefCell,
    io::{self, PipeReader, PipeWriter, Read},
};

use rustix::{
    io::Errno,
    pipe::{SpliceFlags, fcntl_setpipe_size, splice},
};
use tokio::io::{AsyncWriteExt, Interest};

use crate::{audit::Counter, body::Broken, share::Share, socket::Socket};

const PIPE_BYTES: usize = 1 << 20;
const BURST_BYTES: u64 = 256 << 10;
/// For a sandbox that has left too many bursts unread.
const TRICKLE_BYTES: u64 = 8 << 10;

thread_local! {
    static PIPE: RefCell<Option<(PipeReader, PipeWriter)>> = const { RefCell::new(None) };
}

/// Moves `most` bytes, or as many as come before the end, and says how many.
pub async fn carry(
    from: &Socket,
    to: &Socket,
    most: u64,
    share: &Share,
    counter: &Counter,
) -> Result<u64, Broken> {
    let mut left = most;
    while left > 0 {
        let attempt = || {
            let burst = share.bursts.try_acquire().ok();
            let piece = left.min(if burst.is_some() { BURST_BYTES } else { TRICKLE_BYTES });
            Ok((pass(from, to, piece as usize)?, burst))
        };
        let passed = from.async_io(Interest::READABLE, attempt).await;
        let ((taken, unsent), _burst) = passed.map_err(Broken::Source)?;
        if taken == 0 {
            break;
        }
        counter.add(taken);
        left -= taken as u64;
        to.clone().write_all(&unsent.map_err(Broken::Sink)?).await.map_err(Broken::Sink)?;
        // So that the next piece is likely to fit, and need not be copied.
        if taken as u64 >= TRICKLE_BYTES {
            to.has_room().await.map_err(Broken::Sink)?;
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(most - left)
}

/// Gives how many bytes were taken, and those of them for which `to` had no room.
fn pass(from: &Socket, to: &Socket, most: usize) -> io::Result<(usize, io::Result<Vec<u8>>)> {
    // The pipe is put back only when it is known to be empty: the next user may be another tenant.
    let (mut outlet, inlet) = match PIPE.take() {
        Some(pipe) => pipe,
        None => io::pipe().inspect(|(outlet, _)| _ = fcntl_setpipe_size(outlet, PIPE_BYTES))?,
    };
    let taken = splice(&**from, None, &inlet, None, most, SpliceFlags::NONBLOCK);
    let mut unsent = Vec::new();
    if let Ok(taken @ 1..) = taken {
        let sent = match splice(&outlet, None, &**to, None, taken, SpliceFlags::NONBLOCK) {
            Err(Errno::AGAIN) => 0,
            Err(error) => return Ok((taken, Err(error.into()))),
            Ok(sent) => sent,
        };
        unsent.resize(taken - sent, 0);
        outlet.read_exact(&mut unsent)?;
    }
    PIPE.set(Some((outlet, inlet)));
    Ok((taken?, Ok(unsent)))
}
