//! The directory store, with counters and faults.

use std::{
    mem,
    ops::Range,
    path::Path,
    sync::{Mutex, MutexGuard},
};

use async_trait::async_trait;
use berth_objects::{Directory, Error, Object, Result, Store};
use bytes::Bytes;
use futures::stream::BoxStream;

#[derive(Debug)]
pub struct Spy {
    inner: Directory,
    traffic: Mutex<Traffic>,
    faults: Mutex<Faults>,
}

/// Of packs only.
#[derive(Debug, Default)]
pub struct Traffic {
    pub gets: usize,
    pub got: usize,
    pub puts: usize,
    pub put: usize,
}

#[derive(Debug, Default)]
pub struct Faults {
    /// Requests for packs fail.
    pub down: bool,
    /// Requests for packs never end.
    pub stuck: bool,
    /// Objects larger than this are refused.
    pub room: Option<usize>,
    /// After this many more reads of packs, the object is replaced.
    pub replace: Option<(usize, String, Bytes)>,
}

impl Spy {
    pub fn new(root: &Path) -> Self {
        Self { inner: Directory::new(root), traffic: Mutex::default(), faults: Mutex::default() }
    }

    /// Since the last call.
    pub fn traffic(&self) -> Traffic {
        mem::take(&mut self.traffic.lock().unwrap())
    }

    pub fn faults(&self) -> MutexGuard<'_, Faults> {
        self.faults.lock().unwrap()
    }

    async fn admit(&self) -> Result<()> {
        if self.faults().stuck {
            std::future::pending::<()>().await;
        }
        if self.faults().down {
            Err(Error::Unavailable("the store is down".into()))
        } else {
            Ok(())
        }
    }

    async fn read(&self, key: &str, get: impl Future<Output = Result<Bytes>>) -> Result<Bytes> {
        if !key.contains("/packs/") {
            return get.await;
        }
        self.admit().await?;
        let due = self.faults().replace.take_if(|(reads, ..)| {
            *reads = reads.wrapping_sub(1);
            *reads == usize::MAX
        });
        if let Some((_, key, object)) = due {
            self.inner.put(&key, object).await?;
        }
        let bytes = get.await?;
        let mut traffic = self.traffic.lock().unwrap();
        traffic.gets += 1;
        traffic.got += bytes.len();
        Ok(bytes)
    }
}

#[async_trait]
impl Store for Spy {
    async fn put(&self, key: &str, data: Bytes) -> Result<()> {
        if key.contains("/packs/") {
            self.admit().await?;
            if self.faults().room.is_some_and(|room| data.len() > room) {
                return Err(Error::Full("the store is full".into()));
            }
            let mut traffic = self.traffic.lock().unwrap();
            traffic.puts += 1;
            traffic.put += data.len();
        }
        self.inner.put(key, data).await
    }

    async fn create(&self, key: &str, data: Bytes) -> Result<bool> {
        self.inner.create(key, data).await
    }

    async fn get(&self, key: &str) -> Result<Bytes> {
        self.read(key, async { self.inner.get(key).await }).await
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        self.read(key, async { self.inner.get_range(key, range).await }).await
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, Result<Object>> {
        self.inner.list(prefix)
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.inner.delete(key).await
    }
}
