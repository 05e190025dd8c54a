//! The connection to a gateway, and the identity that goes with each call.

use std::{
    env, fmt,
    path::Path,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use berth_api::{
    file::v1::file_service_client::FileServiceClient,
    limits::{self, quote},
    mount::v1::mount_service_client::MountServiceClient,
    policy::v1::{
        audit_service_client::AuditServiceClient, effect_service_client::EffectServiceClient,
        join_service_client::JoinServiceClient, key_service_client::KeyServiceClient,
        policy_service_client::PolicyServiceClient, preview_service_client::PreviewServiceClient,
        region_service_client::RegionServiceClient, secret_service_client::SecretServiceClient,
        tenant_service_client::TenantServiceClient, workflow_service_client::WorkflowServiceClient,
    },
    port::v1::port_service_client::PortServiceClient,
    process::v1::process_service_client::ProcessServiceClient,
    scheduler::v1::{
        host_service_client::HostServiceClient, sandbox_service_client::SandboxServiceClient,
        usage_service_client::UsageServiceClient,
    },
    snapshot::v1::{
        diff_service_client::DiffServiceClient, image_service_client::ImageServiceClient,
        lint_service_client::LintServiceClient, manifest_service_client::ManifestServiceClient,
        merge_service_client::MergeServiceClient, snapshot_service_client::SnapshotServiceClient,
        storage_service_client::StorageServiceClient,
    },
    volume::v1::{
        event_service_client::EventServiceClient, session_service_client::SessionServiceClient,
        volume_service_client::VolumeServiceClient,
    },
};
use sha2::{Digest, Sha256};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};
use uuid::Uuid;

use crate::{Fault, Reason, Result, tls};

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
    /// A client of the gateway at `https://HOST:PORT`, `http://HOST:PORT` or `HOST:PORT`. The first
    /// call connects. For https it trusts the authorities in the file that `BERTH_CA_FILE` names,
    /// or else those of this machine.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn new(endpoint: impl AsRef<str>, token: impl AsRef<str>) -> Result<Self> {
        let ca_file = env::var_os("BERTH_CA_FILE").filter(|file| !file.is_empty());
        Self::trusting(endpoint, token, ca_file.as_deref().map(Path::new))
    }

    /// Like [`Self::new`], with `ca_file` in place of `BERTH_CA_FILE`.
    pub fn trusting(
        endpoint: impl AsRef<str>,
        token: impl AsRef<str>,
        ca_file: Option<&Path>,
    ) -> Result<Self> {
        let address = endpoint.as_ref().trim();
        let bearer = Bearer::new(token.as_ref())?;
        let (endpoint, secure) = parse_endpoint(address)?;
        let endpoint = endpoint
            .tcp_nodelay(true)
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE)
            .initial_stream_window_size(limits::STREAM_WINDOW)
            .initial_connection_window_size(limits::CONNECTION_WINDOW)
            .max_frame_size(limits::FRAME_BYTES);
        let channel =
            if secure { tls::channel(endpoint, ca_file)? } else { endpoint.connect_lazy() };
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

    pub(crate) fn without_request_id(&self) -> Self {
        Self { fixed_request_id: None, ..self.clone() }
    }

    /// Makes its calls part of the trace that a W3C `traceparent` names. Services ignore a wrong one.
    #[must_use]
    pub fn with_trace(&self, traceparent: &str) -> Self {
        let bearer = Bearer { trace: traceparent.trim().parse().ok(), ..self.bearer.clone() };
        Self { bearer, ..self.clone() }
    }

    pub(crate) fn token_hash(&self) -> Vec<u8> {
        Sha256::digest(&self.bearer.token.as_encoded_bytes()["Bearer ".len()..]).to_vec()
    }

    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// The generated clients, which send the token and neither retry nor page.
    pub fn raw(&self) -> Raw {
        Raw(InterceptedService::new(self.channel.clone(), self.bearer.clone()))
    }

    /// Fills in a request's id, unless its maker has.
    pub(crate) fn identify(&self, request_id: &mut String) {
        if request_id.is_empty() {
            *request_id = self.request_id();
        }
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

/// Where to connect, and whether with TLS.
fn parse_endpoint(address: &str) -> Result<(Endpoint, bool)> {
    let (scheme, rest) = address.split_once("://").unwrap_or(("http", address));
    let secure = scheme.eq_ignore_ascii_case("https");
    let known = secure || scheme.eq_ignore_ascii_case("http");
    let endpoint = Endpoint::from_shared(format!("http://{rest}")).ok();
    let endpoint = endpoint.filter(|endpoint| known && endpoint.uri().path() == "/");
    endpoint.map(|endpoint| (endpoint, secure)).ok_or_else(|| {
        let form = "http://HOST:PORT or https://HOST:PORT";
        Fault::invalid("endpoint", format!("{} is not of the form {form}", quote(address)))
    })
}

/// Adds the token to each call, and the trace if there is one.
#[derive(Clone, Debug)]
pub struct Bearer {
    token: AsciiMetadataValue,
    trace: Option<AsciiMetadataValue>,
}

impl Bearer {
    fn new(token: &str) -> Result<Self> {
        let token = token.trim();
        let plain = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        let header = format!("Bearer {token}").parse().ok().filter(|_| plain);
        let mut header: AsciiMetadataValue = header.ok_or_else(|| {
            Reason::BadToken.because("the token is empty, or has a character that no token has")
        })?;
        header.set_sensitive(true);
        Ok(Self { token: header, trace: None })
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.token.clone());
        if let Some(trace) = &self.trace {
            request.metadata_mut().insert("traceparent", trace.clone());
        }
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
    audit: AuditServiceClient,
    diffs: DiffServiceClient,
    effects: EffectServiceClient,
    events: EventServiceClient,
    files: FileServiceClient,
    hosts: HostServiceClient,
    images: ImageServiceClient,
    joins: JoinServiceClient,
    keys: KeyServiceClient,
    lints: LintServiceClient,
    manifests: ManifestServiceClient,
    merges: MergeServiceClient,
    mounts: MountServiceClient,
    policies: PolicyServiceClient,
    ports: PortServiceClient,
    previews: PreviewServiceClient,
    processes: ProcessServiceClient,
    regions: RegionServiceClient,
    sandboxes: SandboxServiceClient,
    secrets: SecretServiceClient,
    sessions: SessionServiceClient,
    snapshots: SnapshotServiceClient,
    storage: StorageServiceClient,
    tenants: TenantServiceClient,
    usage: UsageServiceClient,
    volumes: VolumeServiceClient,
    workflows: WorkflowServiceClient,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_http_or_https_with_no_path() {
        for good in ["127.0.0.1:7000", "http://localhost:7000/", "HTTP://[::1]:7000"] {
            let (endpoint, secure) = parse_endpoint(good).unwrap();
            assert_eq!((endpoint.uri().port_u16(), secure), (Some(7000), false));
        }
        assert!(parse_endpoint("HTTPS://localhost").unwrap().1);
        for bad in ["", "https://localhost/api", "ftp://localhost", "localhost/api", "local host"] {
            assert!(parse_endpoint(bad).is_err(), "{bad}");
        }
    }

    #[tokio::test]
    async fn the_token_is_trimmed_and_never_shown() {
        let client = Client::new("127.0.0.1:1", " hunter2\r\n").unwrap();
        assert_eq!(client.bearer.token, "Bearer hunter2");
        let refusal = client.with_token("hunter2 x").unwrap_err();
        assert!(!format!("{client:?} {:?} {refusal:?}", client.raw()).contains("hunter2"));
    }
}
