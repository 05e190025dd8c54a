//! Which writes have not reached the bucket. A driver uploads when a file is closed or later, and
//! no error of that reaches the program that wrote it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, SystemTime},
};

use berth_api::limits::quote;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{Unstored, driver::Queue};

const REMEMBERED: usize = 1000;
/// The kernel tells a driver that a file is closed only after the program has been told so.
const CLOSING: Duration = Duration::from_secs(1);
const LOOK_AGAIN: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(45);
const TRIES: u64 = 3;

/// A driver that tries a read again does so within this.
const RETRY: Duration = Duration::from_secs(10);

pub struct Writes {
    /// By key.
    failures: Mutex<BTreeMap<String, (Kind, Unstored)>>,
    queue: Option<Queue>,
}

/// What a failure is of, which says what mends it beside a delete.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// A driver reads an object before it changes it, and gives up if it cannot. Only an upload
    /// mends it, or the same read at once.
    Read,
    /// A later upload mends it.
    Upload,
    /// The object is a copy of one that was not stored. Nothing mends it.
    Copy,
}

/// One request of an upload. It has failed unless it is said not to have.
pub struct Attempt {
    writes: Arc<Writes>,
    key: String,
    pub failure: Option<String>,
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some(cause) = &self.failure {
            self.writes.fail(&self.key, Kind::Upload, cause);
        }
    }
}

impl Writes {
    pub fn new(queue: Option<Queue>) -> Self {
        Self { failures: Mutex::default(), queue }
    }

    pub fn attempt(self: &Arc<Self>, key: String) -> Attempt {
        Attempt { writes: self.clone(), key, failure: Some("its upload was cut off".into()) }
    }

    pub fn read(&self, key: &str, failure: Option<&str>) {
        let just_now = SystemTime::now() - RETRY;
        match failure {
            Some(cause) => {
                self.fail(key, Kind::Read, &format!("a change to it may be lost, since {cause}"))
            }
            None => {
                self.mend(key, |kind, failure| kind == Kind::Read && failure.is_since(just_now))
            }
        }
    }

    pub fn copying(&self, source: &str, key: &str) {
        if self.failures.lock().contains_key(source) {
            self.fail(
                key,
                Kind::Copy,
                &format!("it is a copy of {}, which was not stored", quote(source)),
            );
        }
    }

    pub fn settled(&self, key: &str, deleted: bool) {
        self.mend(key, |kind, _| deleted || kind != Kind::Copy);
    }

    fn fail(&self, key: &str, kind: Kind, cause: &str) {
        let mut failures = self.failures.lock();
        let kind = failures.get(key).map_or(kind, |(earlier, _)| kind.max(*earlier));
        if failures.len() >= REMEMBERED && !failures.contains_key(key) {
            failures.pop_last();
        }
        failures.insert(key.into(), (kind, Unstored::now(format!("{}: {cause}", quote(key)))));
    }

    fn mend(&self, key: &str, is_mended: impl FnOnce(Kind, &Unstored) -> bool) {
        let mut failures = self.failures.lock();
        if failures.get(key).is_some_and(|(kind, failure)| is_mended(*kind, failure)) {
            failures.remove(key);
        }
    }

    /// Those that nothing will try again.
    pub fn failures(&self) -> Vec<Unstored> {
        let failures = self.failures.lock();
        failures.values().filter(|_| self.queue.is_none()).map(|(_, it)| it.clone()).collect()
    }

    pub async fn waiting(&self) -> u64 {
        let Some(queue) = &self.queue else { return 0 };
        queue.list().await.map_or(0, |files| files.len() as u64)
    }

    /// Waits for the files that are queued now, and returns those that are still not stored.
    pub async fn settle(&self) -> Vec<Unstored> {
        let Some(queue) = &self.queue else { return Vec::new() };
        let unknown = |error| {
            vec![Unstored::now(format!("its driver does not say what it has stored: {error}"))]
        };
        self.drain(queue).await.unwrap_or_else(unknown)
    }

    async fn drain(&self, queue: &Queue) -> reqwest::Result<Vec<Unstored>> {
        sleep(CLOSING).await;
        let (mut files, deadline) = (queue.list().await?, Instant::now() + PATIENCE);
        let last_tries: HashMap<_, _> =
            files.iter().map(|file| (file.id, file.tries + TRIES)).collect();
        while Instant::now() < deadline
            && files.iter().any(|file| file.tries < last_tries[&file.id])
        {
            for file in files.iter().filter(|file| file.tries > 0).take(REMEMBERED) {
                queue.hurry(file).await;
            }
            sleep(LOOK_AGAIN).await;
            files = queue.list().await?;
            files.retain(|file| last_tries.contains_key(&file.id));
        }
        let failures = self.failures.lock();
        let describe = |name: &str| match failures.get(name) {
            Some((_, failure)) => failure.what.clone(),
            None => format!("{}: its upload has not ended", quote(name)),
        };
        Ok(files.iter().take(REMEMBERED).map(|file| Unstored::now(describe(&file.name))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_lasts_until_its_bytes_are_stored_or_deleted() {
        let writes = Arc::new(Writes::new(None));
        let failed = || Vec::from_iter(writes.failures.lock().keys().cloned());
        writes.read("retried", Some("it is down"));
        writes.read("retried", None);
        for key in ["again", "touched", "moved"] {
            drop(writes.attempt(key.into()));
            writes.read(key, None);
        }
        assert_eq!(failed(), ["again", "moved", "touched"]);

        writes.copying("touched", "touched");
        writes.copying("moved", "final");
        for key in ["again", "touched", "final"] {
            writes.settled(key, false);
        }
        writes.settled("moved", true);
        assert_eq!(failed(), ["final", "touched"]);
    }

    #[test]
    fn a_repeated_failure_takes_the_place_of_no_other() {
        let writes = Arc::new(Writes::new(None));
        for number in (0..REMEMBERED).chain([0]) {
            drop(writes.attempt(number.to_string()));
        }
        assert_eq!(writes.failures().len(), REMEMBERED);
    }
}
