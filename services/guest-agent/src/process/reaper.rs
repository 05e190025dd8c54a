//! The only place that waits for children: commands, and every orphan in the sandbox.
//!
//! The same wait tells of threads that have stopped for a hold, and those go to the tracer.

use std::{
    io,
    os::fd::OwnedFd,
    sync::{
        Arc, Mutex,
        atomic::{AtomicI32, Ordering},
    },
};

use rustix::process::{self, WaitOptions, WaitStatus};
use tokio::{sync::oneshot, task::yield_now};

use super::tracer::Tracer;
use crate::{source::Receiver, task::lock};

const BATCH: usize = 16;

#[derive(Default)]
pub struct Reaper {
    expected: Mutex<Vec<(Arc<AtomicI32>, oneshot::Sender<WaitStatus>)>>,
    pub(super) tracer: Tracer,
}

impl Reaper {
    /// Reaps for as long as the runtime lasts.
    pub fn start(child_signals: OwnedFd) -> io::Result<Arc<Self>> {
        let signals = Receiver::new(child_signals)?;
        let reaper = Arc::<Self>::default();
        let this = reaper.clone();
        tokio::spawn(async move {
            while signals.readable().await.is_ok() {
                // Signals merge, so each is taken before the children are looked at.
                let _ = signals.try_read(&mut [0; 128]);
                let mut more = true;
                while more {
                    more = this.reap();
                    // A fork bomb never runs out of orphans, and the call that kills it must get
                    // in.
                    yield_now().await;
                }
            }
        });
        Ok(reaper)
    }

    /// Expects a child that is yet to start: the place for its id, and its status once it ends.
    pub fn expect(&self) -> (Arc<AtomicI32>, oneshot::Receiver<WaitStatus>) {
        let (pid, (sender, status)) = (Arc::<AtomicI32>::default(), oneshot::channel());
        let mut expected = lock(&self.expected);
        expected.retain(|(_, sender)| !sender.is_closed());
        expected.push((pid.clone(), sender));
        (pid, status)
    }

    /// Reaps one batch. True if there may be more.
    fn reap(&self) -> bool {
        for _ in 0..BATCH {
            let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) else { return false };
            if status.stopped() {
                self.tracer.report(pid);
                continue;
            }
            let mut expected = lock(&self.expected);
            let is_it =
                |(id, _): &(Arc<AtomicI32>, _)| id.load(Ordering::SeqCst) == pid.as_raw_pid();
            if let Some(index) = expected.iter().position(is_it) {
                let _ = expected.swap_remove(index).1.send(status);
            }
        }
        true
    }
}
