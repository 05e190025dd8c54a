//! Running work away from the caller.

use std::{
    io,
    sync::{Mutex, MutexGuard, PoisonError, mpsc},
    thread,
};

use berth_api::{Fault, Reason};
use tokio::{sync::oneshot, task::JoinHandle};

/// Threads at once for calls that block. More such calls wait their turn.
pub const THREADS: usize = 64;

/// Starts `work` at once on a thread that may block.
pub fn blocking<T: Send + 'static, F: FnOnce() -> Result<T, Fault> + Send + 'static>(
    work: F,
) -> impl Future<Output = Result<T, Fault>> + use<T, F> {
    outcome(tokio::task::spawn_blocking(work))
}

/// Runs `work` without waiting for a turn.
pub async fn on_own_thread(
    work: impl FnOnce() -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let (finish, finished) = oneshot::channel();
    thread::Builder::new().spawn(move || finish.send(work()))?;
    finished.await.map_err(io::Error::other)?
}

/// Starts a thread for calls that block. It is theirs once the result has been dropped, and until
/// then does not end for being idle.
pub fn reserve_thread() -> mpsc::Sender<()> {
    let (reservation, ended) = mpsc::channel();
    tokio::task::spawn_blocking(move || ended.recv());
    reservation
}

/// Runs `work` to its end even if the caller goes away.
pub async fn uninterrupted<T: Send + 'static>(
    work: impl Future<Output = Result<T, Fault>> + Send + 'static,
) -> Result<T, Fault> {
    outcome(tokio::spawn(work)).await
}

async fn outcome<T>(task: JoinHandle<Result<T, Fault>>) -> Result<T, Fault> {
    task.await.map_err(|error| Reason::Internal.because(error))?
}

/// One call's panic must not take the others with it: the sandbox ends when this process does.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
