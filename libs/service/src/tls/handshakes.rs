//! Bounds a port's handshakes in time and in number. When there are too many the oldest gives way,
//! so connections that say nothing cannot keep out one that speaks at once.

use std::{collections::BTreeMap, io, time::Duration};

use parking_lot::Mutex;
use tokio::sync::oneshot;

const LONGEST: Duration = Duration::from_secs(10);
const MOST: usize = 1024;

/// By order of arrival. Dropping a sender ends its handshake.
#[derive(Default)]
pub(crate) struct Handshakes(Mutex<(u64, BTreeMap<u64, oneshot::Sender<()>>)>);

struct Place<'a>(&'a Handshakes, u64);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.0.lock().1.remove(&self.1);
    }
}

impl Handshakes {
    pub(crate) async fn run<T>(
        &self,
        handshake: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let (_place, displaced) = self.enter();
        tokio::select! {
            done = tokio::time::timeout(LONGEST, handshake) => done?,
            _ = displaced => Err(io::Error::other("too many handshakes are under way")),
        }
    }

    fn enter(&self) -> (Place<'_>, oneshot::Receiver<()>) {
        let (keep, displaced) = oneshot::channel();
        let mut state = self.0.lock();
        let (count, pending) = &mut *state;
        *count += 1;
        pending.insert(*count, keep);
        if pending.len() > MOST {
            pending.pop_first();
        }
        (Place(self, *count), displaced)
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future};

    use super::*;

    #[tokio::test]
    async fn the_oldest_handshake_gives_way_and_none_keeps_its_place() {
        let handshakes = Handshakes::default();
        let silent = || Box::pin(handshakes.run(future::pending::<io::Result<()>>()));
        let mut waiting: Vec<_> = (0..MOST).map(|_| silent()).collect();
        assert!(waiting.iter_mut().all(|handshake| handshake.now_or_never().is_none()));
        handshakes.run(future::ok::<(), io::Error>(())).await.unwrap();
        assert_eq!(waiting.remove(0).await.unwrap_err().kind(), io::ErrorKind::Other);
        assert_eq!(handshakes.0.lock().1.len(), MOST - 1);
        drop(waiting);
        assert!(handshakes.0.lock().1.is_empty());
    }
}
