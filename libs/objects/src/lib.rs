//! One interface to a directory, S3 and Google Cloud Storage.
//!
//! An object is there whole or not at all, and is durable once the call that wrote it has
//! returned. A write that failed or was dropped may still land, even later. Every call is bounded
//! in time, and has already retried what is worth retrying.

mod directory;
mod error;
mod gcs;
mod key;
mod options;
mod remote;
mod s3;
#[cfg(test)]
mod tests;

use std::{fmt::Debug, ops::Range};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

pub use self::{
    directory::Directory,
    error::{Error, Result},
    options::Options,
};

/// The most that one call writes or returns. It is far below what S3 and GCS take in one request,
/// so there are no multipart or resumable uploads, and no abandoned parts to clear up.
pub const LARGEST_OBJECT: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    pub key: String,
    pub size: u64,
}

/// A key is up to 512 bytes of names joined by `/`. A name is up to 255 ASCII letters, digits, `-`,
/// `_` and `.`, and does not start with `.`. No key may be another's directory.
#[async_trait]
pub trait Store: Send + Sync + Debug {
    /// Writes the object, replacing any that has this key.
    async fn put(&self, key: &str, data: Bytes) -> Result<()>;

    /// Writes the object unless the key is taken, and says whether it did. Of racing calls with
    /// different data, exactly one does. If the same data is there already, either answer may come:
    /// after a broken connection, a call cannot tell its own write from an earlier one.
    async fn create(&self, key: &str, data: Bytes) -> Result<bool>;

    async fn get(&self, key: &str) -> Result<Bytes>;

    /// Short, or empty, if the object ends first.
    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes>;

    /// Every object below `prefix`, which is empty or ends in `/`. One that is written or deleted
    /// meanwhile may or may not be listed. The stream ends after an error.
    fn list(&self, prefix: &str) -> BoxStream<'static, Result<Object>>;

    /// Succeeds if the object is already gone.
    async fn delete(&self, key: &str) -> Result<()>;
}
