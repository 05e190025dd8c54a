//! Pulls an image from a registry. All layers are fetched and verified before any is unpacked.

pub mod reference;
mod session;
pub mod transport;

use std::{fs::File, os::unix::fs::FileExt, path::Path, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
pub use berth_network::AddressGuard;
use futures::{StreamExt, TryStreamExt, stream};
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;

use self::{reference::Reference, session::Session, transport::Failure};
use crate::{
    Error, Limits, Unpacked,
    blob::Blob,
    digest::Digest,
    image::Image,
    limits,
    manifest::{self, Descriptor, Document, Manifest},
};

const DOWNLOADS: usize = 3;
/// Ends a pull from a registry that sends just enough never to seem idle.
const DEADLINE: Duration = Duration::from_secs(3600);
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_times(3)
    .with_jitter();

/// An image in a registry. With no username and password, it is pulled anonymously.
#[derive(Clone, Debug)]
pub struct Registry {
    /// As `docker pull` takes it.
    pub reference: String,
    pub username: String,
    pub password: SecretString,
}

/// Unpacks the image into the empty directory `root`, keeping its layers meanwhile in a nameless
/// file in the directory `spool`. If the future is dropped, unpacking stops at the next entry.
pub async fn pull(
    source: &Registry,
    guard: &AddressGuard,
    spool: &Path,
    root: &Path,
    limits: &Limits,
) -> Result<Unpacked, Error> {
    let (spool, root, limits) = (spool.to_owned(), root.to_owned(), limits.clone());
    let file = Arc::new(blocking(|| tempfile::tempfile_in(spool)).await?);
    let too_slow = |_| Error::Registry(format!("the pull took over {DEADLINE:?}"));
    let fetching = tokio::time::timeout(DEADLINE, fetch(source, guard, &file, &limits));
    let (image, layers) = fetching.await.map_err(too_slow)??;

    let cancel = CancellationToken::new();
    let _on_drop = cancel.clone().drop_guard();
    blocking(move || {
        let blob = |layer: &Layer| Blob { file: &file, offset: layer.offset, size: layer.size };
        image.unpack(&Vec::from_iter(layers.iter().map(blob)), &root, &limits, &cancel)
    })
    .await
}

/// A layer and its place in the spool.
struct Layer {
    digest: Digest,
    offset: u64,
    size: u64,
}

async fn fetch(
    source: &Registry,
    guard: &AddressGuard,
    file: &Arc<File>,
    limits: &Limits,
) -> Result<(Image, Vec<Layer>), Error> {
    let reference = Reference::parse(&source.reference)?;
    let session = retrying(|| Session::open(source, &reference, guard)).await?;
    let Manifest { config, layers } = find_manifest(&session, &reference, limits).await?;
    let path = format!("blobs/{}", config.digest);
    let config = document(&session, &path, Some(&config.digest), limits).await?;
    let image = Image::new(&config, layers.len(), limits)?;

    let mut end = 0u64;
    let place = |Descriptor { digest, size, .. }| {
        let offset = end;
        end = end.saturating_add(size);
        Layer { digest, offset, size }
    };
    let layers: Vec<_> = layers.into_iter().map(place).collect();
    limits::check(end, limits.archive_bytes, "bytes of compressed layers")?;
    let downloads: Vec<_> =
        layers.iter().map(|layer| retrying(|| download(&session, layer, file))).collect();
    stream::iter(downloads).buffer_unordered(DOWNLOADS).try_collect::<()>().await?;
    Ok((image, layers))
}

async fn find_manifest(
    session: &Session<'_>,
    reference: &Reference,
    limits: &Limits,
) -> Result<Manifest, Error> {
    let (mut version, mut digest) = (reference.version.clone(), reference.digest.clone());
    for _ in 0..=manifest::NESTING {
        let path = format!("manifests/{version}");
        let json = document(session, &path, digest.as_ref(), limits).await?;
        match Document::parse(&json)? {
            Document::Manifest(manifest) => return Ok(manifest),
            Document::Index(manifests) => {
                let best = manifest::candidates(manifests)?.swap_remove(0).digest;
                (version, digest) = (best.to_string(), Some(best));
            }
        }
    }
    Err(manifest::too_nested())
}

async fn document(
    session: &Session<'_>,
    path: &str,
    digest: Option<&Digest>,
    limits: &Limits,
) -> Result<Vec<u8>, Error> {
    let get = || async { session::body(session.get(path).await?, limits.json_bytes).await };
    let json = retrying(get).await?;
    digest.map_or(Ok(()), |digest| digest.verify_bytes(&json)).map(|()| json)
}

async fn download(session: &Session<'_>, layer: &Layer, file: &Arc<File>) -> Result<(), Failure> {
    let Layer { digest, offset, size } = layer;
    let wrong_size = || Error::Corrupt(format!("the layer {digest} is not {size} bytes long"));
    let mut response = session.get(&format!("blobs/{digest}")).await?;
    let (mut hasher, mut received) = (digest.hasher(), 0);
    while let Some(chunk) = response.chunk().await? {
        let (file, at) = (file.clone(), offset + received);
        received += chunk.len() as u64;
        if received > *size {
            return Err(wrong_size().into());
        }
        let store = move || {
            hasher.update(&chunk);
            file.write_all_at(&chunk, at).map(|()| hasher)
        };
        hasher = blocking(store).await?;
    }
    if received < *size {
        return Err(wrong_size().into());
    }
    Ok(digest.verify(&hasher.finish())?)
}

async fn retrying<T, F>(attempt: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Failure>>,
{
    let outcome = attempt.retry(RETRIES).when(|failure| failure.transient).await;
    outcome.map_err(|failure| failure.error)
}

async fn blocking<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, Error>
where
    T: Send + 'static,
    E: Into<Error> + Send + 'static,
{
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::from)?.map_err(Into::into)
}
