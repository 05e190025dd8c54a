//! Stopping every thread of the workload, unseen by parents and shells, and letting them go.
//!
//! Only a tracer learns of a stop under `ptrace`, and gVisor saves that stop with the rest. No
//! signal is sent, so none is lost or merged. All of this runs on the agent's main thread, since a
//! tracer is a thread.
//!
//! A thread can be let go only once it has stopped. One that cannot stop yet, such as the parent of
//! a `vfork`, is let go when the reaper reports that it has. One that has another tracer runs on.
//!
//! If a job is continued while a tracee of it is stopped, gVisor notes that for the tracer and keeps
//! the note after a detach, when it stops the thread for good. A new stop clears the note, which is
//! what [`stop_again`] is for.

use std::{collections::HashSet, fs, io, sync::Mutex, time::Duration};

use berth_sys::trace::{self, Stop};
use rustix::process::Pid;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::cgroups::Cgroups;
use crate::task::lock;

/// How long a hold waits for threads that are still at work in the kernel.
const HOLD_PATIENCE: Duration = Duration::from_secs(1);
/// How long a release waits for stopped jobs to stop again.
const RELEASE_PATIENCE: Duration = Duration::from_millis(200);
/// Nothing tells of a thread that has begun to wait in the kernel, so it is looked for this often.
const LOOK_EVERY: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Tracer {
    /// `None` unless the workload is held.
    tracees: Mutex<Option<HashSet<Pid>>>,
    stopped: Notify,
}

impl Tracer {
    /// Returns once no thread can run its program. Even after an error, a release must follow.
    pub async fn hold(&self, cgroups: &Cgroups) -> io::Result<()> {
        lock(&self.tracees).get_or_insert_default();
        let deadline = Instant::now() + HOLD_PATIENCE;
        // Until all had stopped, one could stop or continue another's job.
        for thread in self.stop_all(cgroups, deadline).await? {
            stop_again(thread);
        }
        self.stop_all(cgroups, deadline).await.map(drop)
    }

    pub async fn release(&self) {
        let mut jobs: Vec<_> = lock(&self.tracees).iter().flatten().copied().collect();
        jobs.retain(|&thread| trace::stop(thread) == Some(Stop::Job));
        jobs.iter().copied().for_each(stop_again);
        let deadline = Instant::now() + RELEASE_PATIENCE;
        while jobs.iter().any(|&thread| trace::stop(thread).is_none()) && Instant::now() < deadline
        {
            self.next_stop().await;
        }
        // Stopped jobs go first, while nothing runs that could continue them.
        let all = lock(&self.tracees).take();
        jobs.into_iter().chain(all.into_iter().flatten()).for_each(let_go);
    }

    /// Takes the reaper's word that a tracee has stopped.
    pub fn report(&self, thread: Pid) {
        match &mut *lock(&self.tracees) {
            // It may have taken another id, by running a program.
            Some(tracees) => drop(tracees.insert(thread)),
            None => let_go(thread),
        }
        self.stopped.notify_one();
    }

    /// Looks until all threads were still before they were listed, so that none can be missing.
    async fn stop_all(&self, cgroups: &Cgroups, deadline: Instant) -> io::Result<Vec<Pid>> {
        let mut still = None;
        loop {
            let threads = cgroups.threads()?;
            let moving = threads.iter().filter(|&&thread| !self.stop(thread)).count();
            if (moving == 0 && still.as_ref() == Some(&threads)) || Instant::now() >= deadline {
                return Ok(threads);
            }
            still = (moving == 0).then_some(threads);
            if moving > 0 {
                self.next_stop().await;
            }
        }
    }

    /// True if there is no need to wait for it.
    fn stop(&self, thread: Pid) -> bool {
        if trace::stop(thread).is_some() {
            lock(&self.tracees).get_or_insert_default().insert(thread);
            return true;
        }
        let new = trace::seize(thread).is_ok();
        if trace::interrupt(thread).is_err() {
            // It has ended, or has another tracer.
            return true;
        }
        lock(&self.tracees).get_or_insert_default().insert(thread);
        !new && waits_in_kernel(thread)
    }

    async fn next_stop(&self) {
        let _ = timeout(LOOK_EVERY, self.stopped.notified()).await;
    }
}

/// Such a thread is not making another, and stops when its wait is over.
fn waits_in_kernel(thread: Pid) -> bool {
    let stat = fs::read(format!("/proc/{}/stat", thread.as_raw_pid())).unwrap_or_default();
    // The state follows the name, which may have any bytes in it.
    stat.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" D"))
}

/// Ends a thread's stop with another, and none of its program runs in between.
fn stop_again(thread: Pid) {
    if let Some(stop) = trace::stop(thread) {
        // These fail only if it has been killed.
        let _ = trace::interrupt(thread).and_then(|()| trace::resume(thread, stop));
    }
}

fn let_go(thread: Pid) {
    if let Some(stop) = trace::stop(thread) {
        let _ = trace::detach(thread, stop);
    }
}
