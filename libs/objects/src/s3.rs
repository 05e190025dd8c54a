//! Amazon S3, and servers that speak its protocol.

use std::ops::Range;

use async_trait::async_trait;
use aws_config::{
    BehaviorVersion, ConfigLoader, environment::EnvironmentVariableRegionProvider,
    meta::region::RegionProviderChain, profile::ProfileFileRegionProvider,
};
use aws_sdk_s3::{
    Client,
    config::{
        Builder, RequestChecksumCalculation, ResponseChecksumValidation,
        StalledStreamProtectionConfig, retry::RetryConfig,
    },
    error::{ProvideErrorMetadata, SdkError},
};
use bytes::Bytes;

use crate::{
    Error, Object, Result,
    error::{describe, of_status, shorten},
    remote::{Body, Page, Service, ignored_range},
};

pub(crate) struct S3 {
    client: Client,
    bucket: String,
}

/// The SDK's usual settings, but for the region, which it would ask a metadata server for.
pub(crate) fn environment() -> ConfigLoader {
    let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
        .or_else(ProfileFileRegionProvider::new())
        .or_else("us-east-1");
    aws_config::defaults(BehaviorVersion::latest()).region(region)
}

impl S3 {
    pub async fn new(settings: ConfigLoader, bucket: &str, endpoint: Option<&str>) -> Self {
        let mut config = Builder::from(&settings.load().await)
            .retry_config(RetryConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        if let Some(endpoint) = endpoint {
            // Some servers refuse the SDK's checksums, or store them as part of the object. The
            // signature still covers the body's SHA-256.
            config = config
                .endpoint_url(endpoint)
                .force_path_style(true)
                .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
                .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        }
        Self { client: Client::from_conf(config.build()), bucket: bucket.into() }
    }
}

#[async_trait]
impl Service for S3 {
    async fn write(&self, name: &str, data: Bytes, replace: bool) -> Result<bool> {
        let request = self.client.put_object().bucket(&self.bucket).key(name).body(data.into());
        match request.set_if_none_match((!replace).then(|| "*".into())).send().await {
            Ok(_) => Ok(true),
            Err(error) if !replace && status(&error) == Some(412) => Ok(false),
            Err(error) => Err(classify(error)),
        }
    }

    async fn read(&self, name: &str, range: Option<Range<u64>>, body: &mut Body) -> Result<()> {
        let header = range.as_ref().map(|range| format!("bytes={}-{}", range.start, range.end - 1));
        let request = self.client.get_object().bucket(&self.bucket).key(name).set_range(header);
        let mut answer = match request.send().await {
            Err(error) if range.is_some() && status(&error) == Some(416) => return Ok(()),
            answer => answer.map_err(classify)?,
        };
        let sent = answer.content_range().unwrap_or("bytes 0-");
        if !sent.starts_with(&format!("bytes {}-", range.map_or(0, |range| range.start)))
            && answer.content_length() != Some(0)
        {
            return Err(ignored_range());
        }
        body.expect(answer.content_length().unwrap_or(0));
        while let Some(chunk) = answer.body.next().await {
            body.push(&chunk.map_err(|error| Error::Unavailable(describe(&error)))?)?;
        }
        Ok(())
    }

    async fn page(&self, prefix: &str, token: Option<&str>) -> Result<Page> {
        let request = self.client.list_objects_v2().bucket(&self.bucket).prefix(prefix);
        let request = request.set_continuation_token(token.map(Into::into));
        let page = request.send().await.map_err(classify)?;
        let next = page.next_continuation_token.filter(|token| !token.is_empty());
        if page.is_truncated == Some(true) && next.is_none() {
            return Err(Error::Invalid("the server cut a listing short, with no token".into()));
        }
        let objects = page.contents.into_iter().flatten().filter_map(|object| {
            Some(Object { key: object.key?, size: object.size.unwrap_or(0).max(0) as u64 })
        });
        Ok(Page {
            objects: objects.collect(),
            next: next.filter(|_| page.is_truncated != Some(false)),
        })
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let request = self.client.delete_object().bucket(&self.bucket).key(name);
        request.send().await.map(drop).map_err(classify)
    }
}

fn status<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

fn classify<E: ProvideErrorMetadata + std::error::Error + 'static>(error: SdkError<E>) -> Error {
    let Some(status) = status(&error).filter(|status| *status >= 300) else {
        return Error::Unavailable(describe(&error));
    };
    let code = error.code().unwrap_or_default();
    let kind = match code {
        "NoSuchKey" => Error::NotFound,
        "QuotaExceeded" | "XMinioAdminBucketQuotaExceeded" | "XMinioStorageFull" => Error::Full,
        // These all come with status 400.
        "ExpiredToken" | "InvalidToken" => Error::Denied,
        "BadDigest" | "IncompleteBody" | "RequestTimeout" | "XAmzContentSHA256Mismatch" => {
            Error::Unavailable
        }
        _ => of_status(status),
    };
    let message = match code {
        "IncompleteBody" => "the upload broke off or, with MinIO, the server's disk is full",
        _ => error.message().unwrap_or_default(),
    };
    kind(shorten(format!("{status} {code} {message}").trim_end()))
}
