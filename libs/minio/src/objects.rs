//! A bucket as its owner uses it, from outside Berth.

use std::io;

use berth_api::mount::v1::Source;
use berth_bucket::{Bucket, Cloud, Fence, Location, Target, encode};
use http::{HeaderMap, HeaderName, Method, StatusCode, header::CONTENT_LENGTH};

use crate::Minio;

const VERSIONING: &str =
    "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";

#[derive(Clone)]
pub struct Objects {
    pub source: Source,
    pub secret: String,
    bucket: Bucket,
}

impl Minio {
    pub async fn make_bucket(&self, name: &str, versioned: bool) -> io::Result<Objects> {
        let objects = Objects::open(&format!("s3://{name}"), &self.endpoint(), &self.credential())?;
        let bucket = Target { path: format!("/{name}"), query: Vec::new() };
        objects.send(Method::PUT, bucket.clone(), HeaderMap::new(), Vec::new()).await?;
        if versioned {
            objects
                .send(
                    Method::PUT,
                    bucket.with("versioning", ""),
                    HeaderMap::new(),
                    VERSIONING.into(),
                )
                .await?;
        }
        Ok(objects)
    }
}

impl Objects {
    /// The endpoint must be on loopback.
    pub fn open(address: &str, endpoint: &str, secret: &str) -> io::Result<Self> {
        let source =
            Source { address: address.into(), endpoint: endpoint.into(), ..Source::default() };
        let fence = Fence::parse(&["127.0.0.1/32".into()], &[], &[])?;
        let bucket =
            Location::parse(&source).and_then(|at| Bucket::new(at, secret.as_bytes(), fence));
        Ok(Self { source, secret: secret.into(), bucket: bucket.map_err(io::Error::other)? })
    }

    pub async fn put(&self, key: &str, data: impl Into<Vec<u8>>) -> io::Result<()> {
        let location = &self.bucket.location;
        let (method, target) = match location.cloud {
            Cloud::Gcs => {
                let upload = Target {
                    path: format!("/upload/storage/v1/b/{}/o", location.bucket),
                    query: Vec::new(),
                };
                (Method::POST, upload.with("uploadType", "media").with("name", key))
            }
            _ => (Method::PUT, location.path_of(key)),
        };
        let kind = HeaderMap::from_iter([(
            http::header::CONTENT_TYPE,
            http::HeaderValue::from_static("application/octet-stream"),
        )]);
        self.send(method, target, kind, data.into()).await.map(drop)
    }

    /// Has MinIO make an object of each file in a tar, which is far quicker than one by one.
    pub async fn put_many(
        &self,
        objects: impl IntoIterator<Item = (String, Vec<u8>)>,
    ) -> io::Result<()> {
        let mut tar = tar::Builder::new(Vec::new());
        for (key, data) in objects {
            let mut header = tar::Header::new_gnu();
            header.set_size(data.len() as u64);
            header.set_mtime(1 << 30);
            tar.append_data(&mut header, key, &*data)?;
        }
        let extract = (
            HeaderName::from_static("x-amz-meta-snowball-auto-extract"),
            http::HeaderValue::from_static("true"),
        );
        self.send(
            Method::PUT,
            self.target("many.tar"),
            HeaderMap::from_iter([extract]),
            tar.into_inner()?,
        )
        .await
        .map(drop)
    }

    pub async fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let media = if self.bucket.location.cloud == Cloud::Gcs {
            self.target(key).with("alt", "media")
        } else {
            self.target(key)
        };
        match self.send(Method::GET, media, HeaderMap::new(), Vec::new()).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn delete(&self, key: &str) -> io::Result<()> {
        self.send(Method::DELETE, self.target(key), HeaderMap::new(), Vec::new()).await.map(drop)
    }

    fn target(&self, key: &str) -> Target {
        let location = &self.bucket.location;
        match location.cloud {
            Cloud::Gcs => Target {
                path: format!("/storage/v1/b/{}/o/{}", location.bucket, encode(key)),
                query: Vec::new(),
            },
            _ => location.path_of(key),
        }
    }

    async fn send(
        &self,
        method: Method,
        target: Target,
        mut headers: HeaderMap,
        body: Vec<u8>,
    ) -> io::Result<Vec<u8>> {
        headers.insert(CONTENT_LENGTH, body.len().into());
        let response = self
            .bucket
            .send(method, &target, headers, Some(body.into()))
            .await
            .map_err(io::Error::other)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(io::Error::other)?);
        match status {
            _ if status.is_success() => Ok(body.into()),
            StatusCode::NOT_FOUND => Err(io::ErrorKind::NotFound.into()),
            _ => Err(io::Error::other(format!("{status}: {}", body.escape_ascii()))),
        }
    }
}
