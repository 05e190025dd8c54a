//! Calling the rest of the mesh.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use berth_api::{
    Fault, Reason, limits,
    mesh::v1::{
        DescribePolicyRequest, DescribeSandboxRequest, DescribeSnapshotRequest,
        DescribeVolumeRequest, DiscardFilesRequest, Files, HostAddress, LocateHostRequest,
        PlaceDataRequest, RecordEventRequest, RemoveFilesRequest, RouteSandboxRequest, Source,
        discard_files_request::Removal, files::Owner,
        host_mesh_service_client::HostMeshServiceClient,
        mount_mesh_service_client::MountMeshServiceClient,
        policy_mesh_service_client::PolicyMeshServiceClient, route_sandbox_request::IfPaused,
        scheduler_mesh_service_client::SchedulerMeshServiceClient,
        snapshot_mesh_service_client::SnapshotMeshServiceClient,
        volume_mesh_service_client::VolumeMeshServiceClient,
    },
    policy::v1::Policy,
    volume::v1::Event,
};
use futures::future::BoxFuture;
use http::{Request, Response, Uri};
use moka::sync::Cache;
use tonic::{Status, body::Body};
use tower::{Service, ServiceExt};

use crate::{
    Caller, Dialer, Member, Options,
    access::Method,
    dial::Link,
    step, telemetry,
    uid::{SnapshotUid, TenantUid},
};

const ADDRESS_LIFETIME: Duration = Duration::from_secs(4);
const UNUSED_CONNECTION_LIFETIME: Duration = Duration::from_secs(600);

/// A connection to one process of the mesh, made on first use and again when it breaks. Each call
/// gets its caller, the current trace and a time limit.
#[derive(Clone)]
pub struct Peer {
    link: Arc<Link>,
    caller: Caller,
}

impl Peer {
    pub(crate) fn new(link: Link) -> Self {
        Self { link: Arc::new(link), caller: Caller::Mesh }
    }

    #[must_use]
    pub fn acting_for(&self, caller: &Caller) -> Self {
        Self { caller: caller.clone(), ..self.clone() }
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
        let Self { link, caller } = self.clone();
        let url = request.uri().clone();
        let longest = Method::longest(url.path());
        let headers = request.headers_mut();
        link.sign(headers);
        caller.write(headers);
        telemetry::pass_trace(headers);
        Box::pin(async move {
            let pass = |side| {
                Method::step(url.path())
                    .map_or(Ok(()), |method| step(format_args!("{method}.{side}")))
            };
            pass("before")?;
            let answer = link.channel().oneshot(request);
            let problem = match tokio::time::timeout(longest, answer).await {
                Ok(Ok(response)) => return Ok(pass("after").map(|()| response)?),
                Ok(Err(error)) => Fault::from(Status::from_error(error.into())).message,
                Err(elapsed) => elapsed.to_string(),
            };
            let name = match link.member() {
                Member::Host(host) => format!("host \"{host}\""),
                Member::Scheduler => "the scheduler".into(),
                service => format!("the {service} service"),
            };
            Err(Reason::Unavailable.because(format!("{name} did not answer: {problem}")).into())
        })
    }
}

/// A snapshot that can be used.
#[derive(Clone)]
pub struct Captured {
    pub uid: SnapshotUid,
    /// What it was taken of.
    pub source: Source,
    /// A moment after its instant.
    pub time: Option<prost_types::Timestamp>,
}

/// The other processes of the mesh.
#[derive(Clone)]
pub struct Mesh {
    pub policy: Peer,
    pub scheduler: Peer,
    pub volume: Peer,
    pub snapshot: Peer,
    pub data_mount: Peer,
    schedulers: Arc<[Peer]>,
    dialer: Dialer,
    addresses: Cache<String, HostAddress>,
    connections: Cache<(String, String, Option<TenantUid>), Peer>,
}

impl Mesh {
    pub(crate) fn new(options: &Options, dialer: Dialer) -> Self {
        let replicas = options.scheduler_url.chunks(1);
        Self {
            policy: dialer.dial(Member::Policy, &options.policy_url),
            scheduler: dialer.dial(Member::Scheduler, &options.scheduler_url),
            volume: dialer.dial(Member::Volume, &options.volume_url),
            snapshot: dialer.dial(Member::Snapshot, &options.snapshot_url),
            data_mount: dialer.dial(Member::DataMount, &options.data_mount_url),
            schedulers: replicas.map(|url| dialer.dial(Member::Scheduler, url)).collect(),
            addresses: Cache::builder().time_to_live(ADDRESS_LIFETIME).build(),
            connections: Cache::builder().time_to_idle(UNUSED_CONNECTION_LIFETIME).build(),
            dialer,
        }
    }

    pub fn policies(&self) -> PolicyMeshServiceClient<Peer> {
        PolicyMeshServiceClient::new(self.policy.clone())
    }

    pub fn scheduler(&self) -> SchedulerMeshServiceClient<Peer> {
        SchedulerMeshServiceClient::new(self.scheduler.clone())
    }

    /// One replica, for a caller that must try another even when this one answers with an error.
    pub fn scheduler_replica(&self, number: usize) -> SchedulerMeshServiceClient<Peer> {
        SchedulerMeshServiceClient::new(self.schedulers[number % self.schedulers.len()].clone())
    }

    pub fn volumes(&self) -> VolumeMeshServiceClient<Peer> {
        VolumeMeshServiceClient::new(self.volume.clone())
    }

    pub fn snapshots(&self) -> SnapshotMeshServiceClient<Peer> {
        SnapshotMeshServiceClient::new(self.snapshot.clone())
    }

    pub fn mounts(&self) -> MountMeshServiceClient<Peer> {
        MountMeshServiceClient::new(self.data_mount.clone())
    }

    pub async fn describe_snapshot(&self, tenant: TenantUid, id: &str) -> Result<Captured, Fault> {
        let request = DescribeSnapshotRequest { tenant_uid: tenant.into(), snapshot_id: id.into() };
        let found = self.snapshots().describe_snapshot(request).await?.into_inner();
        let (uid, source) = (SnapshotUid::parse(&found.snapshot_uid)?, found.source);
        Ok(Captured { uid, source: source.unwrap_or_default(), time: found.capture_time })
    }

    /// A sandbox and its volume, after moving them if their host is lost.
    pub async fn describe_sandbox(&self, tenant: TenantUid, id: &str) -> Result<Source, Fault> {
        let (tenant_uid, sandbox_id) = (tenant.into(), id.into());
        let request = DescribeSandboxRequest { tenant_uid, sandbox_id, in_place: false };
        Ok(self.scheduler().describe_sandbox(request).await?.into_inner())
    }

    /// A volume, after moving it if its host is lost. One that is leaving the region is refused.
    pub async fn describe_volume(&self, tenant: TenantUid, id: &str) -> Result<Source, Fault> {
        let request = DescribeVolumeRequest { tenant_uid: tenant.into(), volume_id: id.into() };
        Ok(self.volumes().describe_volume(request).await?.into_inner())
    }

    /// Resumes a sandbox if it is paused, and gives its host.
    pub async fn wake(&self, tenant: TenantUid, id: &str) -> Result<String, Fault> {
        let (tenant_uid, sandbox_id, if_paused) = (tenant.into(), id.into(), IfPaused::Wake.into());
        let request = RouteSandboxRequest { tenant_uid, sandbox_id, if_paused };
        Ok(self.scheduler().route_sandbox(request).await?.into_inner().host)
    }

    /// The present version of a sandbox's policy. With none, the default.
    pub async fn policy_of(&self, tenant: TenantUid, source: &Source) -> Result<Policy, Fault> {
        match source.machine.as_ref().map(|machine| machine.policy_id.clone()) {
            Some(policy_id) if !policy_id.is_empty() => {
                let request = DescribePolicyRequest {
                    tenant_uid: tenant.into(),
                    policy_id,
                    with_rules: true,
                };
                let found = self.policies().describe_policy(request).await?.into_inner().policy;
                found.ok_or_else(|| Reason::NotConfigured.because("the policy service is too old"))
            }
            _ => Ok(Policy::default()),
        }
    }

    /// Adds an event to a volume's log.
    pub async fn record(&self, tenant: TenantUid, volume: &str, event: Event) -> Result<(), Fault> {
        let (tenant_uid, volume_uid, event) = (tenant.into(), volume.into(), Some(event));
        let request =
            RecordEventRequest { tenant_uid, volume_uid, event, lineage_uids: Vec::new() };
        match self.volumes().record_event(request).await.map_err(Fault::from) {
            // One of an earlier release keeps no log.
            Err(fault) if fault.reason != Reason::UnknownMethod => Err(fault),
            _ => Ok(()),
        }
    }

    /// What the scheduler said of a host in the last few seconds, or `HostLost`.
    pub async fn locate(&self, host: &str) -> Result<HostAddress, Fault> {
        match self.addresses.get(host) {
            Some(found) => Ok(found),
            None => self.locate_anew(host).await,
        }
    }

    /// [`Self::locate`], for a caller that must know of a loss at once.
    pub async fn locate_anew(&self, host: &str) -> Result<HostAddress, Fault> {
        self.addresses.invalidate(host);
        let request = LocateHostRequest { host: host.to_owned() };
        let found = self.scheduler().locate_host(request).await?.into_inner();
        self.addresses.insert(host.to_owned(), found.clone());
        Ok(found)
    }

    /// A host's agent, at the address that the scheduler has for it.
    pub async fn host(&self, host: &str) -> Result<HostMeshServiceClient<Peer>, Fault> {
        let address = self.locate(host).await?.address;
        Ok(HostMeshServiceClient::new(self.host_at(host, &address, None)?))
    }

    /// `near` if it takes work, and otherwise a host that does. The answer is never cached, so that
    /// nothing lands on a host that has just been drained.
    pub async fn place_near(&self, tenant: TenantUid, near: &str) -> Result<String, Fault> {
        let request =
            PlaceDataRequest { tenant_uid: tenant.into(), near: near.into(), ..Default::default() };
        Ok(self.scheduler().place_data(request).await?.into_inner().host)
    }

    /// Removes files from a host, or has the scheduler do so when a lost host is back.
    pub async fn remove_files(
        &self,
        host: &str,
        tenant: TenantUid,
        owner: Owner,
    ) -> Result<(), Fault> {
        let files = Some(Files { owner: Some(owner) });
        let request = RemoveFilesRequest { tenant_uid: tenant.into(), files };
        match self.host(host).await {
            Ok(mut agent) => Ok(agent.remove_files(request).await.map(drop)?),
            Err(fault) if fault.reason == Reason::HostLost => {
                self.discard(host, Removal::Remove(request)).await
            }
            Err(fault) => Err(fault),
        }
    }

    /// Leaves a removal to the scheduler, which makes it as soon as the host answers.
    pub async fn discard(&self, host: &str, removal: Removal) -> Result<(), Fault> {
        let request = DiscardFilesRequest { host: host.into(), removal: Some(removal) };
        Ok(self.scheduler().discard_files(request).await.map(drop)?)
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
            let member = Member::Host(host.into());
            address.parse::<Uri>().map(|url| self.dialer.dial_with_window(member, &[url], window))
        };
        let key = (host.to_owned(), address.to_owned(), tenant);
        let connection = self.connections.try_get_with(key, connect);
        connection.map_err(|error| Fault::invalid("address", error))
    }
}
