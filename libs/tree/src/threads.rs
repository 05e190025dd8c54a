//! The threads of an upload or a restore, and their way to the store.
//!
//! These threads may be confined to a guest's tree, where `/proc` and `/etc` are whatever the guest
//! put there. So nothing here reads a path, and requests run on the runtime's own threads.

use std::{
    io, panic,
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread::{self, Scope, ScopedJoinHandle},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{runtime::Handle, task::AbortHandle};

use crate::{
    Error, Progress, Result,
    blob::Ref,
    listing::{Extent, Extents},
    node::Node,
    reader::Reader,
};

/// Enough to recurse through the deepest tree. Only what is used takes memory.
const STACK_BYTES: usize = 64 << 20;
/// How soon a wait for the store notices that it is cancelled.
const POLL: Duration = Duration::from_millis(50);

/// Starts a thread that may recurse once for each level of a tree.
pub fn spawn_deep<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    let builder = thread::Builder::new().name("tree-walker".into()).stack_size(STACK_BYTES);
    Ok(builder.spawn_scoped(scope, work)?)
}

pub fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
}

type Job<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Workers, which end when it is dropped. Callers keep at most `window` jobs outstanding.
pub struct Pool<'a> {
    jobs: Sender<Job<'a>>,
    pub window: usize,
}

pub struct Ticket<T>(Receiver<Result<T>>);

impl<'a> Pool<'a> {
    pub fn start<'scope>(scope: &'scope Scope<'scope, '_>) -> Result<Self>
    where
        'a: 'scope,
    {
        // `available_parallelism` would read files under `/proc`.
        let cores = rustix::thread::sched_getaffinity(None).map_or(8, |cores| cores.count());
        let workers = cores.clamp(2, 8) as usize;
        let (jobs, queue) = mpsc::channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..workers {
            let queue = queue.clone();
            let next = move || queue.lock().recv().ok();
            let work = move || std::iter::from_fn(next).for_each(|job| job());
            thread::Builder::new().name("tree-worker".into()).spawn_scoped(scope, work)?;
        }
        Ok(Self { jobs, window: (2 * workers).max(8) })
    }

    pub fn run<T: Send + 'a>(&self, job: impl FnOnce() -> Result<T> + Send + 'a) -> Ticket<T> {
        let (sender, ticket) = mpsc::sync_channel(1);
        // A job that is not taken is dropped, and its ticket says so.
        _ = self.jobs.send(Box::new(move || _ = sender.send(job())));
        Ticket(ticket)
    }
}

impl<T> Ticket<T> {
    pub fn wait(self) -> Result<T> {
        self.0.recv().map_err(|_| io::Error::other("a worker thread failed"))?
    }
}

/// The store, for threads that block.
pub struct Remote<'a> {
    pub reader: Reader,
    pub progress: &'a Progress,
    runtime: &'a Handle,
}

/// Work on the runtime, which ends if this is dropped.
pub struct Task<T> {
    result: Receiver<Result<T>>,
    abort: AbortHandle,
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.abort.abort();
    }
}

impl<'a> Remote<'a> {
    pub fn new(mut reader: Reader, runtime: &'a Handle, progress: &'a Progress) -> Self {
        reader.moved = progress.moved.clone();
        Self { reader, progress, runtime }
    }

    pub fn start<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Reader) -> F,
    ) -> Task<T> {
        let (sender, result) = mpsc::sync_channel(1);
        let work = work(self.reader.clone());
        let abort = self.runtime.spawn(async move { _ = sender.send(work.await) }).abort_handle();
        Task { result, abort }
    }

    pub fn wait<T>(&self, task: Task<T>) -> Result<T> {
        loop {
            self.progress.check()?;
            match task.result.recv_timeout(POLL) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => {}
                // The runtime is shutting down.
                Err(RecvTimeoutError::Disconnected) => return Err(Error::Cancelled),
            }
        }
    }

    pub fn blob(&self, blob: Ref) -> Result<Vec<u8>> {
        match self.reader.cached(blob) {
            Some(content) => Ok(content),
            None => self.wait(self.start(|reader| async move { reader.blob(blob).await })),
        }
    }

    pub fn node(&self, node: Ref) -> Result<Node> {
        self.progress.check()?;
        Node::decode(&self.blob(node)?)
    }

    /// The first extent that ends after `offset`.
    pub fn extent_after(&self, extents: &mut Extents, offset: u64) -> Result<Option<Extent>> {
        loop {
            extents.seek(offset);
            let Some(node) = extents.wanted() else { return Ok(extents.peek()) };
            extents.fill(self.node(node)?)?;
        }
    }
}
