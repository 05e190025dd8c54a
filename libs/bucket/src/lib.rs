//! A tenant's bucket. Unlike Berth's own object store, its keys are any text, its credentials are
//! only those that are given, and its endpoint is dialled only where the [`Fence`] permits.

mod credential;
mod error;
mod gcs;
mod location;
mod s3;
mod transport;

use std::{
    ops::Range,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use backon::{ExponentialBuilder, Retryable};
pub use berth_network::Fence;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use http::{HeaderMap, Method};
use reqwest::{Body, Response};

use self::{credential::Credential, transport::Transport};
pub use self::{
    error::{Error, Result},
    location::{Cloud, Location, Target, encode, has_dot_segment},
};

/// The most that S3 and GCS give at once.
pub const PAGE: u32 = 1000;
/// In one listing. A page of nothing but old versions is empty, so this lets 100 million go by.
const MOST_EMPTY_PAGES: u32 = 100_000;
/// An object's key, version and checksum together. On S3 and GCS a key has at most 1,024.
const DESCRIPTION_BYTES: usize = 4096;

/// One object, as it was when it was listed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object {
    /// Below the prefix.
    pub key: String,
    pub size: u64,
    /// Its version or generation. S3 has `null` for one that is not kept, and R2 has none.
    pub version: String,
    /// Its ETag, or on GCS its CRC32C and MD5.
    pub checksum: String,
    /// Seconds since 1970.
    pub modified: u64,
}

impl Object {
    pub fn is_versioned(&self) -> bool {
        !matches!(self.version.as_str(), "" | "null")
    }

    /// Whether it has a byte to read, and a URL can name it.
    fn is_readable(&self) -> bool {
        self.size > 0 && !has_dot_segment(&self.key)
    }
}

/// Where a listing goes on: the parameters that say so.
type Cursor = Vec<(&'static str, String)>;

struct Page {
    objects: Vec<Object>,
    next: Option<Cursor>,
}

/// How far a listing has come. The store is a tenant's choice, and may answer anything.
#[derive(Default)]
struct Progress {
    cursor: Cursor,
    empty_pages: u32,
}

impl Progress {
    /// Checks a page. Returns nothing if it is the last.
    fn after(self, page: &Page) -> Result<Option<Self>> {
        let bytes = |it: &Object| it.key.len() + it.version.len() + it.checksum.len();
        if page.objects.iter().any(|object| bytes(object) > DESCRIPTION_BYTES) {
            return Err(Error::Unsupported(format!(
                "an object's key, version and checksum have over {DESCRIPTION_BYTES} bytes"
            )));
        }
        let Some(cursor) = page.next.clone() else { return Ok(None) };
        let empty_pages = self.empty_pages + u32::from(page.objects.is_empty());
        if cursor == self.cursor {
            return Err(Error::Unavailable("its listing goes round in a circle".into()));
        } else if empty_pages > MOST_EMPTY_PAGES {
            return Err(Error::Unsupported(format!(
                "its listing has over {MOST_EMPTY_PAGES} pages with no current object"
            )));
        }
        Ok(Some(Self { cursor, empty_pages }))
    }
}

#[derive(Clone)]
pub struct Bucket {
    pub location: Arc<Location>,
    credential: Arc<Credential>,
    transport: Transport,
    requests: Arc<AtomicU64>,
}

impl Bucket {
    /// Sends nothing. With an empty `secret`, requests are anonymous. It needs a Tokio runtime.
    pub fn new(location: Location, secret: &[u8], fence: Fence) -> Result<Self> {
        Ok(Self {
            credential: Credential::parse(location.cloud, secret)?.into(),
            transport: Transport::new(&location.endpoint(), fence)?,
            location: location.into(),
            requests: Arc::default(),
        })
    }

    /// Counts its requests together with those of `other`.
    #[must_use]
    pub fn counting_with(self, other: &Arc<AtomicU64>) -> Self {
        Self { requests: other.clone(), ..self }
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    /// Signs and sends one request, once. Any answer is a success.
    pub async fn send(
        &self,
        method: Method,
        target: &Target,
        mut headers: HeaderMap,
        body: Option<Body>,
    ) -> Result<Response> {
        let url = self.location.url(target)?;
        self.credential.sign(&method, &url, &mut headers, self.location.region()).await?;
        self.requests.fetch_add(1, Ordering::Relaxed);
        self.transport.send(method, url, headers, body).await
    }

    /// Lists and reads a little. Returns the object that it read, unless the first few are empty.
    pub async fn check(&self) -> Result<Option<Object>> {
        let page = self.page(false, &Cursor::new(), 10).await?;
        let Some(object) = page.objects.into_iter().find(Object::is_readable) else {
            return Ok(None);
        };
        match self.read(&object, 0..1).await {
            Ok(_) => Ok(Some(object)),
            Err(Error::Gone(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether objects can be read by version, which on S3 is a right of its own.
    pub async fn reads_versions(&self) -> Result<bool> {
        let objects =
            self.list(true).take(PAGE as usize).try_filter(|it| future::ready(it.is_readable()));
        let Some(object) = pin!(objects).try_next().await? else { return Ok(true) };
        match self.read(&object, 0..1).await {
            Ok(_) | Err(Error::Gone(_)) => Ok(true),
            Err(Error::Denied(_)) if !object.version.is_empty() => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The objects under the prefix, in the order of their keys' bytes. With `versions`, it asks
    /// for those too, and does without if the store has none or does not let them be listed.
    pub fn list(&self, versions: bool) -> stream::BoxStream<'static, Result<Object>> {
        let start = Some((self.clone(), versions, Progress::default()));
        let pages = stream::try_unfold(start, async |state| {
            let Some((bucket, mut versions, progress)) = state else { return Ok(None) };
            let cursor = &progress.cursor;
            let page = match bucket.page(versions, cursor, PAGE).await {
                Err(Error::Denied(_) | Error::Unsupported(_)) if versions && cursor.is_empty() => {
                    versions = false;
                    bucket.page(versions, cursor, PAGE).await?
                }
                page => page?,
            };
            let next = progress.after(&page)?.map(|progress| (bucket, versions, progress));
            Ok::<_, Error>(Some((stream::iter(page.objects).map(Ok), next)))
        });
        let mut last = None::<String>;
        let in_order = move |object: Result<Object>| {
            let object = object?;
            match last.replace(object.key.clone()).is_some_and(|last| last >= object.key) {
                true => Err(Error::Unsupported("it does not list keys in order".into())),
                false => Ok(object),
            }
        };
        pages.try_flatten().map(in_order).boxed()
    }

    /// Exactly these bytes of exactly this version, or an error. The range must be in the object.
    pub async fn read(&self, object: &Object, range: Range<u64>) -> Result<Bytes> {
        retrying(|| async {
            match self.location.cloud {
                Cloud::Gcs => gcs::read(self, object, range.clone()).await,
                Cloud::S3 | Cloud::R2 => s3::read(self, object, range.clone()).await,
            }
        })
        .await
    }

    async fn page(&self, versions: bool, cursor: &Cursor, most: u32) -> Result<Page> {
        let mut page = retrying(|| async {
            match self.location.cloud {
                Cloud::Gcs => gcs::page(self, cursor, most).await,
                Cloud::S3 if versions => s3::page(self, true, cursor, most).await,
                Cloud::S3 | Cloud::R2 => s3::page(self, false, cursor, most).await,
            }
        })
        .await?;
        // The prefix itself may be an object, which marks it as a directory.
        page.objects.retain_mut(|object| {
            let below = object.key.strip_prefix(&self.location.prefix).unwrap_or_default();
            object.key = below.to_owned();
            !object.key.is_empty()
        });
        Ok(page)
    }
}

async fn retrying<T, F: Future<Output = Result<T>>>(attempt: impl FnMut() -> F) -> Result<T> {
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_jitter();
    attempt.retry(pauses).when(|error| matches!(error, Error::Unavailable(_))).await
}

/// Reads a time as both clouds write it. It is only shown, so one that is malformed is 1970.
fn seconds(text: &str) -> u64 {
    let time = humantime::parse_rfc3339(text).ok();
    time.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok())
        .unwrap_or_default()
        .as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(number: u32, objects: Vec<Object>) -> Page {
        Page { objects, next: Some(vec![("pageToken", number.to_string())]) }
    }

    #[test]
    fn a_listing_that_gets_nowhere_is_ended() {
        let mut progress = Progress::default();
        for _ in 0..MOST_EMPTY_PAGES {
            progress = progress.after(&page(0, Vec::new())).unwrap().unwrap();
            progress = progress.after(&page(1, vec![Object::default()])).unwrap().unwrap();
        }
        assert!(matches!(progress.after(&page(0, Vec::new())), Err(Error::Unsupported(_))));

        let same = page(0, vec![Object::default()]);
        let progress = Progress::default().after(&same).unwrap().unwrap();
        assert!(matches!(progress.after(&same), Err(Error::Unavailable(_))));
    }

    #[test]
    fn an_object_that_no_real_store_could_list_is_refused() {
        let is_listed = |lengths: [usize; 3]| {
            let [key, version, checksum] = lengths.map(|length| "x".repeat(length));
            let objects = vec![Object { key, version, checksum, ..Object::default() }];
            Progress::default().after(&Page { objects, next: None }).is_ok()
        };
        assert!(is_listed([1024, 1024, 1024]));
        for lengths in [[4095, 1, 1], [1, 4095, 1], [1, 1, 4095]] {
            assert!(!is_listed(lengths), "{lengths:?}");
        }
    }
}
