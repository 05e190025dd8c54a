//! A command's life from its start to its exit: its output, its timeout and its abandonment.
//!
//! When the command itself has ended, all that it wrote is in its log or still in a pipe, and a
//! pipe holds a known amount. So its log can be completed without waiting for children that have
//! the pipe too. What those write later is read and thrown away, so that they never block or get
//! SIGPIPE.

use std::{future::pending, io, sync::Arc, time::Duration};

use berth_api::{
    limits::CHUNK_BYTES,
    process::v1::{Exit, exit::Cause, output::Stream},
};
use futures::future::join_all;
use rustix::{
    buffer::spare_capacity,
    pipe::fcntl_setpipe_size,
    process::{Signal, WaitStatus},
};
use tokio::{sync::oneshot, task::yield_now};

use super::{clock::Clock, oom, record::Process};
use crate::{output::Log, source::Receiver};

/// How long a command that is not detached runs with nobody attached.
const ABANDONED_AFTER: Duration = Duration::from_secs(10 * 60);
const FIRST_PIPE_BYTES: usize = 64 << 10;
/// No pipe or terminal holds more.
const LARGEST_PIPE_BYTES: usize = 1 << 20;

/// `revivals` is what `clock` said when the command started.
pub async fn supervise(
    process: Arc<Process>,
    status: oneshot::Receiver<WaitStatus>,
    outputs: Vec<(Stream, Receiver)>,
    timeout: Option<Duration>,
    clock: Clock,
    revivals: u64,
) {
    let (log, oom_kills) = (&process.log, oom::kills());
    let pumps = join_all(outputs.iter().map(|(stream, end)| pump(*stream, end, log)));
    let limits = enforce(&process, timeout, &clock, revivals);
    let status = tokio::select! {
        status = status => status.expect("the reaper lasts as long as the agent"),
        never = async { tokio::join!(pumps, limits); pending().await } => never,
    };
    let verdict = process.verdict.get().copied();
    if verdict.is_some() {
        let _ = process.tree.kill().await;
    } else {
        // Seeing it empty frees its cgroup.
        process.tree.is_empty();
    }
    let held: Vec<_> =
        outputs.into_iter().filter(|(stream, end)| drain(*stream, end, log)).collect();
    if let Some(input) = &process.input {
        input.close();
    }
    // A shell gives the code of the child that was killed.
    let killed = status.terminating_signal().or(status.exit_status().map(|code| code - 128))
        == Some(Signal::KILL.as_raw());
    let verdict =
        verdict.or_else(|| (killed && oom::kills() > oom_kills).then_some(Cause::OutOfMemory));
    let _ = process.exit.set(exit(status.exit_status(), status.terminating_signal(), verdict));
    log.close();
    drop(process);
    join_all(held.iter().map(|(_, end)| discard(end))).await;
}

/// Kills the process when its time is up.
async fn enforce(process: &Process, timeout: Option<Duration>, clock: &Clock, revivals: u64) {
    let abandoned = async {
        unattended(&process.log, ABANDONED_AFTER, clock).await;
        // A revival took its caller away, who did not leave it.
        if clock.revivals() != revivals {
            pending().await
        }
    };
    let cause = tokio::select! {
        () = clock.sleep(timeout.unwrap_or_default()), if timeout.is_some() => Cause::TimedOut,
        () = abandoned, if !process.identity.detached => Cause::Abandoned,
        else => return,
    };
    let _ = process.kill(cause).await;
}

/// Returns once `log` has had no reader for `patience` on end.
async fn unattended(log: &Log, patience: Duration, clock: &Clock) {
    loop {
        log.until_attached(false).await;
        tokio::select! {
            biased;
            () = log.until_attached(true) => {}
            () = clock.sleep(patience) => return,
        }
    }
}

async fn pump(stream: Stream, end: &Receiver, log: &Log) {
    let mut widened = false;
    while let Some(data) = next(end).await {
        if data.len() >= FIRST_PIPE_BYTES && !widened {
            // Fewer and larger reads, for the few commands that write in bulk.
            let _ = fcntl_setpipe_size(end, LARGEST_PIPE_BYTES);
            widened = true;
        }
        log.append(stream, &data);
        drop(data);
        // Other calls get their turn, and a reader that keeps up takes this straight from memory.
        yield_now().await;
        log.room().await;
    }
}

/// Takes what `end` holds now. True if some process may still write to it.
fn drain(stream: Stream, end: &Receiver, log: &Log) -> bool {
    let mut taken = 0;
    while taken < LARGEST_PIPE_BYTES {
        match read(end) {
            Ok(data) if !data.is_empty() => {
                log.append(stream, &data);
                taken += data.len();
            }
            other => return other.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock),
        }
    }
    true
}

async fn discard(end: &Receiver) {
    while next(end).await.is_some() {
        yield_now().await;
    }
}

/// `None` when the last writer has gone, which a terminal reports as an error.
async fn next(end: &Receiver) -> Option<Vec<u8>> {
    loop {
        end.readable().await.ok()?;
        match end.try_io(|| read(end)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return result.ok().filter(|data| !data.is_empty()),
        }
    }
}

fn read(end: &Receiver) -> io::Result<Vec<u8>> {
    let mut data = Vec::with_capacity(CHUNK_BYTES);
    rustix::io::read(end, spare_capacity(&mut data))?;
    Ok(data)
}

fn exit(code: Option<i32>, signal: Option<i32>, verdict: Option<Cause>) -> Exit {
    let kill = Signal::KILL.as_raw();
    let (cause, code, signal) = match (verdict, signal) {
        (Some(Cause::TimedOut), _) => (Cause::TimedOut, 124, kill),
        (Some(cause), _) => (cause, 128 + kill, kill),
        (None, Some(signal)) => (Cause::Signaled, 128 + signal, signal),
        (None, None) => (Cause::Exited, code.unwrap_or_default(), 0),
    };
    Exit { cause: cause.into(), code, signal }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use tokio::time;

    use super::*;
    use crate::output::Spool;

    #[tokio::test]
    async fn patience_runs_only_while_nobody_is_attached() {
        let log = Spool::open(&std::env::temp_dir()).unwrap().new_log();
        let patience = Duration::from_millis(5);
        let reader = log.attach(None).unwrap();
        let clock = Clock::new();
        let mut abandoned = pin!(unattended(&log, patience, &clock));
        assert!(time::timeout(patience * 4, &mut abandoned).await.is_err());

        let detached = time::Instant::now();
        drop(reader);
        abandoned.await;
        assert!(detached.elapsed() >= patience);
    }
}
