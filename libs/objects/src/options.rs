//! Choosing a store. No error here repeats a setting, since a URL may hold a password.

use std::{path::PathBuf, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use url::Url;

use crate::{
    Directory, Error, Result, Store,
    gcs::{self, Gcs},
    key,
    remote::{Remote, Service},
    s3::{self, S3},
};

#[derive(clap::Args, Clone, Debug)]
#[group(id = "object-store-options")]
pub struct Options {
    /// Where durable data goes: a directory, `s3://BUCKET/PREFIX` or `gs://BUCKET/PREFIX`.
    #[arg(long, env = "BERTH_OBJECT_STORE", hide_env_values = true)]
    pub object_store: Option<String>,
    /// The URL of a server that stands in for Amazon's or Google's.
    #[arg(long, env = "BERTH_OBJECT_STORE_ENDPOINT", hide_env_values = true)]
    pub object_store_endpoint: Option<String>,
    /// How long one attempt at one request to the object store may take.
    #[arg(long, env = "BERTH_OBJECT_STORE_TIMEOUT", default_value = "60s")]
    #[arg(value_parser = humantime::parse_duration)]
    pub object_store_timeout: Duration,
}

impl Options {
    /// Gives `None` if no store is set. Sends the store no request, so it may be down.
    pub fn open(&self) -> BoxFuture<'_, Result<Option<Arc<dyn Store>>>> {
        // Boxed, so that the SDKs' generic code is compiled here and not again in each caller.
        Box::pin(self.choose())
    }

    async fn choose(&self) -> Result<Option<Arc<dyn Store>>> {
        let Some(location) = given(&self.object_store) else { return Ok(None) };
        let timeout = self.object_store_timeout;
        if timeout.is_zero() {
            return Err(invalid("BERTH_OBJECT_STORE_TIMEOUT must be more than zero"));
        }
        let directory = |path: PathBuf| -> Option<Arc<dyn Store>> {
            Some(Arc::new(Directory::new(path).with_timeout(timeout)))
        };
        let (scheme, rest) = match location.split_once("://") {
            None => return Ok(directory(location.into())),
            Some(("file", _)) => {
                let path = Url::parse(location).ok().and_then(|url| url.to_file_path().ok());
                return path.map(directory).ok_or_else(|| invalid("write file:///ABSOLUTE/PATH"));
            }
            Some(parts @ ("s3" | "gs", _)) => parts,
            Some(_) => return Err(invalid("BERTH_OBJECT_STORE must be a path, s3:// or gs://")),
        };

        let rest = rest.trim_end_matches('/');
        if !key::is_valid(rest) {
            return Err(invalid(
                "BERTH_OBJECT_STORE must have a bucket and an optional prefix, of letters, digits, \
                 `-`, `_`, `.` and `/`",
            ));
        }
        let (bucket, prefix) = match rest.split_once('/') {
            Some((bucket, prefix)) => (bucket, format!("{prefix}/")),
            None => (rest, String::new()),
        };
        let endpoint = given(&self.object_store_endpoint).map(endpoint).transpose()?;
        let service: Arc<dyn Service> = match scheme {
            "s3" => Arc::new(S3::new(s3::environment(), bucket, endpoint).await),
            _ => Arc::new(Gcs::new(gcs::credentials(endpoint.is_some())?, bucket, endpoint).await?),
        };
        let bucket = format!("{scheme}://{bucket}/");
        Ok(Some(Arc::new(Remote { service, bucket, prefix, timeout })))
    }
}

/// An empty variable is how a compose file or a unit says that it is unset.
fn given(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().filter(|setting| !setting.is_empty())
}

fn endpoint(text: &str) -> Result<&str> {
    let plain = Url::parse(text).is_ok_and(|url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password()) == ("", None)
            && (url.query(), url.fragment()) == (None, None)
    });
    plain.then(|| text.trim_end_matches('/')).ok_or_else(|| {
        invalid("BERTH_OBJECT_STORE_ENDPOINT must be an http or https URL with no user or query")
    })
}

fn invalid(problem: &str) -> Error {
    Error::Invalid(problem.into())
}
