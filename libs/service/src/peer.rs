//! Calling the rest of the mesh.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use berth_api::{
    Fault, Reason, limits,
    mesh::v1::{
        LocateHostRequest, host_mesh_service_client::HostMeshServiceClient,
        scheduler_mesh_service_client::SchedulerMeshServiceClient,
        snapshot_mesh_service_client::SnapshotMeshServiceClient,
        volume_mesh_service_client::VolumeMeshServiceClient,
    },
};
use futures::future::BoxFuture;
use http::{HeaderValue, Request, Response, Uri, header::AUTHORIZATION};
use moka::sync::Cache;
use secrecy::{ExposeSecret, SecretString};
use tonic::{
    Status,
    body::Body,
    transport::{Channel, Endpoint},
};
use tower::{Service, ServiceExt};

use crate::{Caller, Options, access::Method, identity::CALLER_HEADER, telemetry, uid::TenantUid};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const ADDRESS_LIFETIME: Duration = Duration::from_secs(4);
const UNUSED_CONNECTION_LIFETIME: Duration = Duration::from_secs(600);

/// An endpoint with the mesh's HTTP/2 settings.
pub fn endpoint(url: Uri) -> Endpoint {
    Endpoint::from(url)
        .connect_timeout(CONNECT_TIMEOUT)
        .initial_stream_window_size(limits::STREAM_WINDOW)
        .initial_connection_window_size(limits::CONNECTION_WINDOW)
        .max_frame_size(limits::FRAME_BYTES)
}

/// A connection to one process of the mesh, made on first use and again when it breaks. Each call
/// gets the mesh's token, the current trace and a time limit.
#[derive(Clone)]
pub struct Peer {
    name: Arc<str>,
    channel: Channel,
    authorization: HeaderValue,
    caller: Option<HeaderValue>,
}

impl Peer {
    fn new(name: &str, endpoint: Endpoint, authorization: &HeaderValue) -> Self {
        let channel = endpoint.http2_keep_alive_interval(PING_INTERVAL).connect_lazy();
        Self { name: name.into(), channel, authorization: authorization.clone(), caller: None }
    }

    #[must_use]
    pub fn acting_for(&self, caller: &Caller) -> Self {
        Self { caller: caller.to_header(), ..self.clone() }
    }
}

impl Service<Request<Body>> for Peer {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Body>, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let Self { name, channel, authorization, caller } = self.clone();
        let longest = Method::longest(request.uri().path());
        let headers = request.headers_mut();
        headers.insert(AUTHORIZATION, authorization);
        headers.remove(CALLER_HEADER);
        headers.extend(caller.map(|caller| (http::HeaderName::from_static(CALLER_HEADER), caller)));
        telemetry::pass_trace(headers);
        Box::pin(async move {
            let problem = match tokio::time::timeout(longest, channel.oneshot(request)).await {
                Ok(Ok(response)) => return Ok(response),
                Ok(Err(error)) => Fault::from(Status::from_error(error.into())).message,
                Err(elapsed) => elapsed.to_string(),
            };
            Err(Reason::Unavailable.because(format!("{name} did not answer: {problem}")).into())
        })
    }
}

/// The other processes of the mesh.
#[derive(Clone)]
pub struct Mesh {
    pub policy: Peer,
    pub scheduler: Peer,
    pub volume: Peer,
    pub snapshot: Peer,
    authorization: HeaderValue,
    addresses: Cache<String, String>,
    connections: Cache<(String, Option<TenantUid>), Peer>,
}

impl Mesh {
    pub(crate) fn new(options: &Options, token: &SecretString) -> anyhow::Result<Self> {
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))?;
        authorization.set_sensitive(true);
        let peer = |name, url: &Uri| Peer::new(name, endpoint(url.clone()), &authorization);
        Ok(Self {
            policy: peer("the policy service", &options.policy_url),
            scheduler: peer("the scheduler", &options.scheduler_url),
            volume: peer("the volume service", &options.volume_url),
            snapshot: peer("the snapshot service", &options.snapshot_url),
            addresses: Cache::builder().time_to_live(ADDRESS_LIFETIME).build(),
            connections: Cache::builder().time_to_idle(UNUSED_CONNECTION_LIFETIME).build(),
            authorization,
        })
    }

    pub fn scheduler(&self) -> SchedulerMeshServiceClient<Peer> {
        SchedulerMeshServiceClient::new(self.scheduler.clone())
    }

    pub fn volumes(&self) -> VolumeMeshServiceClient<Peer> {
        VolumeMeshServiceClient::new(self.volume.clone())
    }

    pub fn snapshots(&self) -> SnapshotMeshServiceClient<Peer> {
        SnapshotMeshServiceClient::new(self.snapshot.clone())
    }

    /// A host's agent, at the address that the scheduler has for it.
    pub async fn host(&self, host: &str) -> Result<HostMeshServiceClient<Peer>, Fault> {
        let address = match self.addresses.get(host) {
            Some(address) => address,
            None => {
                let request = LocateHostRequest { host: host.to_owned() };
                let address = self.scheduler().locate_host(request).await?.into_inner().address;
                self.addresses.insert(host.to_owned(), address.clone());
                address
            }
        };
        Ok(HostMeshServiceClient::new(self.host_at(host, &address, None)?))
    }

    /// A host's agent, for a caller that knows its address. With a `tenant`, the connection is that
    /// tenant's alone, so that streams which it leaves unread hold up nobody else.
    pub fn host_at(
        &self,
        host: &str,
        address: &str,
        tenant: Option<TenantUid>,
    ) -> Result<Peer, Fault> {
        let connect = || {
            let window = tenant.map_or(limits::CONNECTION_WINDOW, |_| limits::TENANT_WINDOW);
            let endpoint =
                address.parse().map(|url| endpoint(url).initial_connection_window_size(window));
            endpoint.map(|endpoint| {
                Peer::new(&format!("host \"{host}\""), endpoint, &self.authorization)
            })
        };
        let connection = self.connections.try_get_with((address.to_owned(), tenant), connect);
        connection.map_err(|error| Fault::invalid("address", error))
    }
}
