//! Google Cloud Storage. Its client reads and writes by the JSON API, and lists and deletes by
//! gRPC, so an endpoint must serve both.

use std::{env, ops::Range};

use async_trait::async_trait;
use bytes::Bytes;
use google_cloud_auth::credentials::{self, Credentials, anonymous, mds};
use google_cloud_gax::{error::rpc::Code, retry_policy::NeverRetry};
use google_cloud_storage::{
    Error as Failure,
    client::{Storage, StorageControl},
    model_ext::ReadRange,
    read_resume_policy::NeverResume,
};

use crate::{
    Error, LARGEST_OBJECT, Object, Result,
    error::{describe, of_status},
    remote::{Body, Page, Service},
};

const LARGEST_PAGE: i32 = 1000;

pub(crate) struct Gcs {
    data: Storage,
    control: StorageControl,
    bucket: String,
}

/// Unlike Google's default, this asks a metadata server only when one is named.
pub(crate) fn credentials(custom_endpoint: bool) -> Result<Credentials> {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    let built = if is_set("GOOGLE_APPLICATION_CREDENTIALS") {
        credentials::Builder::default().build()
    } else if is_set("GCE_METADATA_HOST") {
        // Or the client would ask the server for it, before the process can start.
        mds::Builder::default().with_universe_domain("googleapis.com").build()
    } else if custom_endpoint {
        Ok(anonymous::Builder::new().build())
    } else {
        return Err(Error::Invalid(
            "set GOOGLE_APPLICATION_CREDENTIALS to a file, or on Google Cloud set \
             GCE_METADATA_HOST=metadata.google.internal"
                .into(),
        ));
    };
    built.map_err(invalid)
}

impl Gcs {
    pub async fn new(identity: Credentials, bucket: &str, endpoint: Option<&str>) -> Result<Self> {
        let mut data = Storage::builder()
            .with_credentials(identity.clone())
            .with_retry_policy(NeverRetry)
            .with_read_resume_policy(NeverResume)
            .with_resumable_upload_threshold(LARGEST_OBJECT as usize + 1);
        let mut control =
            StorageControl::builder().with_credentials(identity).with_retry_policy(NeverRetry);
        if let Some(endpoint) = endpoint {
            (data, control) = (data.with_endpoint(endpoint), control.with_endpoint(endpoint));
        }
        Ok(Self {
            data: data.build().await.map_err(invalid)?,
            control: control.build().await.map_err(invalid)?,
            bucket: format!("projects/_/buckets/{bucket}"),
        })
    }

    /// A missing object and a missing bucket have the same code, and only their text differs. When
    /// that is not the known one, a listing tells them apart.
    async fn classify_miss(&self, name: &str, failure: Failure) -> Error {
        if !is_missing(&failure) {
            return classify(failure);
        }
        let cause = describe(&failure);
        if !cause.contains("No such object") {
            let list = self.control.list_objects().set_parent(&self.bucket).set_prefix(name);
            if let Err(failure) = list.set_page_size(1).send().await {
                return classify(failure);
            }
        }
        Error::NotFound(cause)
    }
}

#[async_trait]
impl Service for Gcs {
    async fn write(&self, name: &str, data: Bytes, replace: bool) -> Result<bool> {
        let mut request = self.data.write_object(&self.bucket, name, data);
        if !replace {
            request = request.set_if_generation_match(0);
        }
        // This way the CRC32C goes ahead of the data. Nothing is copied.
        match request.send_buffered().await {
            Ok(_) => Ok(true),
            Err(failure) if !replace && failure.http_status_code() == Some(412) => Ok(false),
            Err(failure) => Err(classify(failure)),
        }
    }

    async fn read(&self, name: &str, range: Option<Range<u64>>, body: &mut Body) -> Result<()> {
        let part = match &range {
            Some(range) => ReadRange::segment(range.start, range.end - range.start),
            None => ReadRange::all(),
        };
        let request = self.data.read_object(&self.bucket, name).set_read_range(part);
        let mut answer = match request.send().await {
            Ok(answer) => answer,
            Err(e) if range.is_some() && e.http_status_code() == Some(416) => return Ok(()),
            Err(failure) => return Err(self.classify_miss(name, failure).await),
        };
        body.expect(answer.object().size);
        while let Some(chunk) = answer.next().await {
            body.push(&chunk.map_err(classify)?)?;
        }
        Ok(())
    }

    async fn page(&self, prefix: &str, token: Option<&str>) -> Result<Page> {
        let request = self.control.list_objects().set_parent(&self.bucket).set_prefix(prefix);
        let request = request.set_page_size(LARGEST_PAGE).set_page_token(token.unwrap_or_default());
        let page = request.send().await.map_err(classify)?;
        let objects = page.objects.into_iter();
        Ok(Page {
            objects: objects
                .map(|it| Object { key: it.name, size: it.size.max(0) as u64 })
                .collect(),
            next: Some(page.next_page_token).filter(|token| !token.is_empty()),
        })
    }

    async fn delete(&self, name: &str) -> Result<()> {
        match self.control.delete_object().set_bucket(&self.bucket).set_object(name).send().await {
            Ok(()) => Ok(()),
            Err(failure) => Err(self.classify_miss(name, failure).await),
        }
    }
}

fn is_missing(failure: &Failure) -> bool {
    failure.http_status_code() == Some(404)
        || failure.status().is_some_and(|status| status.code == Code::NotFound)
}

fn classify(failure: Failure) -> Error {
    use Code::*;
    let kind = match (failure.http_status_code(), failure.status().map(|status| status.code)) {
        (Some(status), _) => of_status(status),
        (_, Some(PermissionDenied | Unauthenticated)) => Error::Denied,
        (_, Some(FailedPrecondition | InvalidArgument | NotFound | Unimplemented)) => {
            Error::Invalid
        }
        _ if failure.is_authentication() && !failure.is_transient_and_before_rpc() => Error::Denied,
        _ if failure.is_binding() => Error::Invalid,
        _ => Error::Unavailable,
    };
    kind(describe(&failure))
}

fn invalid(error: impl std::error::Error) -> Error {
    Error::Invalid(describe(&error))
}
