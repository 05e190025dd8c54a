//! The connection to a gateway, and the identity that goes with each call.

use std::{
    env, fmt,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use berth_api::{
    file::v1::file_service_client::FileServiceClient,
    limits::{self, quote},
    policy::v1::{
        key_service_client::KeyServiceClient, tenant_service_client::TenantServiceClient,
    },
    process::v1::process_service_client::ProcessServiceClient,
    scheduler::v1::{
        host_service_client::HostServiceClient, sandbox_service_client::SandboxServiceClient,
    },
    snapshot::v1::{
        image_service_client::ImageServiceClient, snapshot_service_client::SnapshotServiceClient,
    },
    volume::v1::volume_service_client::VolumeServiceClient,
};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};
use uuid::Uuid;

use crate::{Fault, Reason, Result};

const RETRY_FOR: Duration = Duration::from_secs(20);
/// Long enough for one lost SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// One caller of one gateway. Clones share the connection.
#[derive(Clone)]
pub struct Client {
    channel: Channel,
    bearer: Bearer,
    pub(crate) endpoint: Arc<str>,
    pub(crate) reached: Arc<AtomicBool>,
    pub(crate) retry_for: Duration,
    pub(crate) fixed_request_id: Option<Arc<str>>,
}

impl Client {
    /// A client of the gateway at `http://HOST:PORT` or `HOST:PORT`. The first call connects.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn new(endpoint: impl AsRef<str>, token: impl AsRef<str>) -> Result<Self> {
        let address = endpoint.as_ref().trim();
        let bearer = Bearer::new(token.as_ref())?;
        let channel = parse_endpoint(address)?
            .tcp_nodelay(true)
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE)
            .initial_stream_window_size(limits::STREAM_WINDOW)
            .initial_connection_window_size(limits::CONNECTION_WINDOW)
            .max_frame_size(limits::FRAME_BYTES)
            .connect_lazy();
        Ok(Self {
            channel,
            bearer,
            endpoint: address.into(),
            reached: Arc::default(),
            retry_for: RETRY_FOR,
            fixed_request_id: None,
        })
    }

    /// A client for `BERTH_ENDPOINT` and `BERTH_TOKEN`.
    pub fn from_env() -> Result<Self> {
        let variable = |name| env::var(name).map_err(|error| Fault::invalid(name, error));
        Self::new(variable("BERTH_ENDPOINT")?, variable("BERTH_TOKEN")?)
    }

    /// Another caller on the same connection.
    pub fn with_token(&self, token: impl AsRef<str>) -> Result<Self> {
        Ok(Self { bearer: Bearer::new(token.as_ref())?, ..self.clone() })
    }

    /// Retries a call for this long after its first failure, not 20 seconds. Zero never retries.
    #[must_use]
    pub fn with_retry_for(&self, retry_for: Duration) -> Self {
        Self { retry_for, ..self.clone() }
    }

    /// Sends this request id instead of a fresh one, so that a change can be repeated safely even
    /// by another process. Use the result for that one change.
    #[must_use]
    pub fn with_request_id(&self, request_id: &str) -> Self {
        Self { fixed_request_id: Some(request_id.into()), ..self.clone() }
    }

    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// The generated clients, which send the token and neither retry nor page.
    pub fn raw(&self) -> Raw {
        Raw(InterceptedService::new(self.channel.clone(), self.bearer.clone()))
    }

    pub(crate) fn request_id(&self) -> String {
        self.fixed_request_id.as_deref().map_or_else(|| Uuid::new_v4().to_string(), Into::into)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("endpoint", &self.endpoint).finish_non_exhaustive()
    }
}

fn parse_endpoint(address: &str) -> Result<Endpoint> {
    let refuse = |problem| Fault::invalid("endpoint", format!("{} {problem}", quote(address)));
    let (scheme, rest) = address.split_once("://").unwrap_or(("http", address));
    if scheme.eq_ignore_ascii_case("https") {
        // Going on would send the token in the clear.
        return Err(refuse("needs TLS, which this client does not speak"));
    }
    Endpoint::from_shared(format!("http://{rest}"))
        .ok()
        .filter(|endpoint| scheme.eq_ignore_ascii_case("http") && endpoint.uri().path() == "/")
        .ok_or_else(|| refuse("is not of the form http://HOST:PORT"))
}

/// Adds the token to each call.
#[derive(Clone, Debug)]
pub struct Bearer(AsciiMetadataValue);

impl Bearer {
    fn new(token: &str) -> Result<Self> {
        let token = token.trim();
        let plain = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        let header = format!("Bearer {token}").parse().ok().filter(|_| plain);
        let mut header: AsciiMetadataValue = header.ok_or_else(|| {
            Reason::BadToken.because("the token is empty, or has a character that no token has")
        })?;
        header.set_sensitive(true);
        Ok(Self(header))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

/// The connection, with the token.
pub type Transport = InterceptedService<Channel, Bearer>;

/// Gives the generated client of any public service.
#[derive(Clone, Debug)]
pub struct Raw(pub Transport);

macro_rules! services {
    ($($name:ident: $client:ident,)*) => {
        impl Raw {$(
            pub fn $name(self) -> $client<Transport> {
                $client::new(self.0)
            }
        )*}
    };
}

services! {
    files: FileServiceClient,
    hosts: HostServiceClient,
    images: ImageServiceClient,
    keys: KeyServiceClient,
    processes: ProcessServiceClient,
    sandboxes: SandboxServiceClient,
    snapshots: SnapshotServiceClient,
    tenants: TenantServiceClient,
    volumes: VolumeServiceClient,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_plain_http_with_no_path() {
        for good in ["127.0.0.1:7000", "http://localhost:7000/", "HTTP://[::1]:7000"] {
            assert_eq!(parse_endpoint(good).unwrap().uri().port_u16(), Some(7000));
        }
        for bad in ["", "https://localhost", "ftp://localhost", "localhost/api", "local host"] {
            assert!(parse_endpoint(bad).is_err(), "{bad}");
        }
    }

    #[tokio::test]
    async fn the_token_is_trimmed_and_never_shown() {
        let client = Client::new("127.0.0.1:1", " hunter2\r\n").unwrap();
        assert_eq!(client.bearer.0, "Bearer hunter2");
        let refusal = client.with_token("hunter2 x").unwrap_err();
        assert!(!format!("{client:?} {:?} {refusal:?}", client.raw()).contains("hunter2"));
    }
}
