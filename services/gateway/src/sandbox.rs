//! Sends exec and file calls straight to the host that runs their sandbox.
//!
//! A host serves only what it runs, by tenant and id, so a stale route can reach nothing wrong.

use std::time::Duration;

use berth_api::{Fault, Reason, limits, mesh::v1::RouteSandboxRequest, name::Kind};
use berth_service::{Caller, Mesh, Peer, Tenant, uid::TenantUid};
use bytes::{Buf, Bytes, BytesMut};
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use prost::Message;
use tonic::{Status, body::Body};

use crate::{forward::send, memo::Memo};

const ROUTE_LIFETIME: Duration = Duration::from_secs(60);
/// A gRPC message comes after a flag for compression and its length.
const PREFIX_BYTES: usize = 5;

/// What every request of ProcessService and FileService begins with.
#[derive(Message)]
struct Addressed {
    #[prost(string, tag = "1")]
    sandbox: String,
}

pub struct Routes {
    mesh: Mesh,
    known: Memo<(TenantUid, String), Peer>,
}

impl Routes {
    pub fn new(mesh: Mesh) -> Self {
        Self { mesh, known: Memo::new(ROUTE_LIFETIME) }
    }

    pub async fn forward(
        &self,
        tenant: &Tenant,
        request: Request<Body>,
    ) -> Result<Response<Body>, Fault> {
        let (head, mut body) = request.into_parts();
        let (name, read) = first_message(&mut body).await?;
        let key = (tenant.uid, tenant.id_in("sandbox", &name, Kind::Sandbox)?.to_owned());
        let host = self.known.get(&key, self.resolve(&key)).await?;

        let frames = stream::iter([Ok(Frame::data(read))]).chain(BodyStream::new(body));
        let request = Request::from_parts(head, Body::new(StreamBody::new(frames)));
        let response =
            send(host.acting_for(&Caller::Tenant(tenant.clone())), request, Some(&key.1)).await;
        let response = response.inspect_err(|_| self.known.forget(&key))?;
        let refusal = Status::from_header_map(response.headers()).map(Fault::from);
        if refusal.is_none_or(|fault| fault.reason != Reason::SandboxNotRunning) {
            return Ok(response);
        }
        // Only the scheduler knows whether it is stopped, deleted, or has just started again.
        self.known.forget(&key);
        self.resolve(&key).await?;
        Err(Reason::Unavailable.because(format!("sandbox \"{}\" was restarting; try again", key.1)))
    }

    async fn resolve(&self, key: &(TenantUid, String)) -> Result<Peer, Fault> {
        let request = RouteSandboxRequest { tenant_uid: key.0.into(), sandbox_id: key.1.clone() };
        let route = self.mesh.scheduler().route_sandbox(request).await?.into_inner();
        self.mesh.host_at(&route.host, &route.address, Some(key.0))
    }
}

/// Reads until the first message is whole. Returns the sandbox that it names, and all that was read.
async fn first_message(body: &mut Body) -> Result<(String, Bytes), Fault> {
    let mut read = BytesMut::new();
    loop {
        if let Some((mut prefix, rest)) = read.split_at_checked(PREFIX_BYTES) {
            let (compressed, length) = (prefix.get_u8() != 0, prefix.get_u32() as usize);
            if compressed {
                return Err(Fault::invalid("grpc-encoding", "messages must not be compressed"));
            }
            if length > limits::MESSAGE_BYTES {
                let problem = format!("a message may have {} bytes", limits::MESSAGE_BYTES);
                return Err(Reason::LimitExceeded.because(problem));
            }
            if let Some(message) = rest.get(..length) {
                let first =
                    Addressed::decode(message).map_err(|error| Fault::invalid("sandbox", error))?;
                return Ok((first.sandbox, read.freeze()));
            }
        }
        let frame =
            body.frame().await.ok_or_else(|| Fault::invalid("sandbox", "no message named it"))?;
        read.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
}
