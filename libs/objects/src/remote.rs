//! What S3 and GCS share: one rule for time limits and retries, paging, and the store's prefix.
//!
//! The SDKs' own retries are off, since they do not cover reading a body and would hide from
//! [`Store::create`] that it has been tried before.

use std::{fmt, ops::Range, sync::Arc, time::Duration};

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::{Bytes, BytesMut};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use crate::{Error, LARGEST_OBJECT, Object, Result, Store, key};

pub(crate) const ATTEMPTS: usize = 5;
/// How many of those may use up their whole time.
pub(crate) const TIMEOUTS: usize = 2;
/// It doubles, so the pauses outlast the second for which GCS refuses another write to a name.
const FIRST_PAUSE: Duration = Duration::from_millis(150);
/// Past any object's end, and far enough from the end of the services' signed offsets.
const FURTHEST: u64 = 1 << 60;

/// Each method makes one attempt, on an object's full name. Only `Unavailable` is tried again.
#[async_trait]
pub(crate) trait Service: Send + Sync + 'static {
    /// False if the object exists and `replace` is not set.
    async fn write(&self, name: &str, data: Bytes, replace: bool) -> Result<bool>;

    /// The range is not empty, but may be past the object's end.
    async fn read(&self, name: &str, range: Option<Range<u64>>, body: &mut Body) -> Result<()>;

    async fn page(&self, prefix: &str, token: Option<&str>) -> Result<Page>;

    async fn delete(&self, name: &str) -> Result<()>;
}

pub(crate) struct Page {
    pub objects: Vec<Object>,
    pub next: Option<String>,
}

/// Gathers an answer, up to a limit.
pub(crate) struct Body {
    data: BytesMut,
    most: u64,
}

impl Body {
    /// Makes room for as much as the server has announced.
    pub fn expect(&mut self, length: i64) {
        self.data.reserve(u64::try_from(length).unwrap_or(0).min(self.most) as usize);
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<()> {
        let length = (self.data.len() + chunk.len()) as u64;
        key::check_size(length)?;
        if length > self.most {
            return Err(ignored_range());
        }
        self.data.extend_from_slice(chunk);
        Ok(())
    }
}

pub(crate) fn ignored_range() -> Error {
    Error::Invalid("the server did not send the range that was asked for".into())
}

#[derive(Clone)]
pub(crate) struct Remote {
    pub service: Arc<dyn Service>,
    /// Such as `s3://bucket/`.
    pub bucket: String,
    /// Empty, or ends in a slash.
    pub prefix: String,
    pub timeout: Duration,
}

impl Remote {
    /// Gives `attempt` the full name until it is done, and says how many attempts that took.
    async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        key: &str,
        checked: Result<()>,
        attempt: impl Fn(String) -> F,
    ) -> Result<(T, usize)> {
        let place = |error: Error| error.at(format_args!("{self:?}{key:.600}"));
        checked.map_err(place)?;
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_jitter();
        let mut pauses = pauses.with_max_times(ATTEMPTS - 1).build();
        let (mut attempts, mut timeouts) = (0, 0);
        loop {
            attempts += 1;
            let attempt = attempt(format!("{}{key}", self.prefix));
            let outcome = tokio::time::timeout(self.timeout, attempt).await.unwrap_or_else(|_| {
                timeouts += 1;
                Err(Error::Unavailable(format!("no answer in {:?}", self.timeout)))
            });
            match (outcome.map_err(place), pauses.next()) {
                (Err(error @ Error::Unavailable(_)), Some(pause)) if timeouts < TIMEOUTS => {
                    tracing::debug!(%error, attempts, "trying again");
                    tokio::time::sleep(pause).await;
                }
                (outcome, _) => return outcome.map(|result| (result, attempts)),
            }
        }
    }

    async fn write(&self, key: &str, data: &Bytes, replace: bool) -> Result<(bool, usize)> {
        let checked = key::check(key).and(key::check_size(data.len() as u64));
        let write =
            |name: String| async move { self.service.write(&name, data.clone(), replace).await };
        self.retry(key, checked, write).await
    }

    pub async fn write_new(&self, key: &str, data: &Bytes) -> Result<bool> {
        match self.write(key, data, false).await? {
            // What is in the way may be our own attempt, whose answer was lost.
            (false, 2..) => match self.get(key).await {
                Err(Error::NotFound(_)) => Ok(false),
                stored => Ok(stored? == data),
            },
            (created, _) => Ok(created),
        }
    }

    async fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        let most = range.as_ref().map_or(LARGEST_OBJECT, |range| range.end - range.start);
        let range = &range;
        let read = |name: String| async move {
            let mut body = Body { data: BytesMut::new(), most };
            self.service.read(&name, range.clone(), &mut body).await?;
            Ok(body.data.freeze())
        };
        Ok(self.retry(key, key::check(key), read).await?.0)
    }

    async fn page(&self, prefix: &str, token: Option<&str>) -> Result<Page> {
        let page = |name: String| async move {
            match self.service.page(&name, token).await? {
                page if token.is_some() && page.next.as_deref() == token => {
                    Err(Error::Invalid("the server sends the same page again".into()))
                }
                page => Ok(page),
            }
        };
        let (mut page, _) = self.retry(prefix, key::check_prefix(prefix), page).await?;
        // Other names, such as the markers that consoles make for folders, are not ours.
        page.objects = Vec::from_iter(page.objects.into_iter().filter_map(|object| {
            let key = object.key.strip_prefix(&self.prefix)?;
            (key.starts_with(prefix) && key::is_valid(key))
                .then(|| Object { key: key.into(), size: object.size })
        }));
        Ok(page)
    }
}

#[async_trait]
impl Store for Remote {
    async fn put(&self, key: &str, data: Bytes) -> Result<()> {
        self.write(key, &data, true).await.map(drop)
    }

    async fn create(&self, key: &str, data: Bytes) -> Result<bool> {
        // The condition only settles races: some servers ignore it, and MinIO does when busy.
        match self.read(key, Some(0..1)).await {
            Ok(_) => Ok(false),
            Err(Error::NotFound(_)) => self.write_new(key, &data).await,
            Err(error) => Err(error),
        }
    }

    async fn get(&self, key: &str) -> Result<Bytes> {
        self.read(key, None).await
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        // HTTP has no empty range, and one byte past the limit shows that it is exceeded.
        let length = range.end.saturating_sub(range.start).clamp(1, LARGEST_OBJECT + 1);
        let start = range.start.min(FURTHEST);
        let data = self.read(key, Some(start..start + length)).await?;
        Ok(if range.is_empty() { Bytes::new() } else { data })
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, Result<Object>> {
        let first = Some((self.clone(), prefix.to_owned(), None::<String>));
        let pages = stream::try_unfold(first, |state| async move {
            let Some((this, prefix, token)) = state else { return Ok(None) };
            let Page { objects, next } = this.page(&prefix, token.as_deref()).await?;
            let objects = stream::iter(objects).map(Ok);
            Ok::<_, Error>(Some((objects, next.map(|next| (this, prefix, Some(next))))))
        });
        pages.try_flatten().boxed()
    }

    async fn delete(&self, key: &str) -> Result<()> {
        let delete = |name: String| async move { self.service.delete(&name).await };
        match self.retry(key, key::check(key), delete).await {
            Err(Error::NotFound(_)) => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.bucket, self.prefix)
    }
}
