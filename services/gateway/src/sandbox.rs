//! Sends calls about processes, files and ports straight to the host that runs their sandbox.
//!
//! A host serves only what it runs, by tenant and id, so a stale route can reach nothing wrong. It
//! is also the host that has a paused sandbox woken. A call that a host turns away unread is sent
//! again if the sandbox has moved, so that its caller sees nothing of the move.

use std::time::Duration;

use berth_api::{
    Fault, Reason,
    mesh::v1::{DescribeBindingRequest, HostAddress, RouteSandboxRequest},
    name::Kind,
};
use berth_service::{
    Caller, Mesh, PASSIVE_HEADER, SANDBOX_HEADER, SANDBOX_UID_HEADER, Tenant, UNREAD,
    uid::{SandboxUid, TenantUid},
};
use http::{Request, Response, request::Parts};
use tonic::{Status, body::Body};
use uuid::Uuid;

use crate::{forward::send, memo::Memo, tape::Tape};

/// Less than a host's usual lease, so that no route outlives a lost host.
const ROUTE_LIFETIME: Duration = Duration::from_secs(15);
const HOSTS_TRIED: usize = 3;

pub struct Target<'a> {
    pub tenant: &'a Tenant,
    pub id: &'a str,
    /// With this, a later sandbox of the same name is not reached.
    pub uid: Option<SandboxUid>,
    pub traffic: Traffic,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    Work,
    /// It wakes nothing, and keeps nothing awake.
    Passive,
    /// It has a connection to the host apart from the tenant's calls, which visitors who leave
    /// their downloads unread would otherwise stall.
    Preview,
}

pub struct Routes {
    mesh: Mesh,
    known: Memo<(TenantUid, String, Option<SandboxUid>), HostAddress>,
}

impl Routes {
    pub fn new(mesh: Mesh) -> Self {
        Self { mesh, known: Memo::new(ROUTE_LIFETIME) }
    }

    pub async fn forward(
        &self,
        target: &Target<'_>,
        mut head: Parts,
        tape: Tape,
    ) -> Result<Response<Body>, Fault> {
        let &Target { tenant, id, uid, traffic } = target;
        let mut set = |name, text: &str| {
            head.headers.insert::<&'static str>(name, text.parse().expect("ids are ASCII"));
        };
        set(SANDBOX_HEADER, id);
        uid.inspect(|uid| set(SANDBOX_UID_HEADER, &uid.to_string()));
        if traffic == Traffic::Passive {
            set(PASSIVE_HEADER, "true");
        }
        let lane = match traffic {
            Traffic::Preview => Uuid::new_v5(&tenant.uid.0, b"previews").into(),
            _ => tenant.uid,
        };

        let (key, caller) = ((tenant.uid, id.to_owned(), uid), Caller::Tenant(tenant.clone()));
        let mut route = self.known.get(&key, self.resolve(target)).await?;
        for body in std::iter::from_fn(|| tape.play()).take(HOSTS_TRIED) {
            let host = self.mesh.host_at(&route.host, &route.address, Some(lane))?;
            let request = Request::from_parts(head.clone(), body);
            let response = send(host.acting_for(&caller), request).await;
            let response = response.inspect_err(|_| self.known.forget(&key))?;
            let refusal = Status::from_header_map(response.headers()).map(Fault::from);
            let unread = refusal.as_ref().is_some_and(|fault| fault.metadata.contains_key(UNREAD));
            let stopped = refusal.is_some_and(|fault| fault.reason == Reason::SandboxNotRunning);
            if !unread && !stopped {
                return Ok(response);
            }
            // Only the scheduler knows whether it is stopped, deleted, moved or running again.
            self.known.forget(&key);
            let old =
                std::mem::replace(&mut route, self.known.get(&key, self.resolve(target)).await?);
            if route.host == old.host && !stopped {
                return Ok(response);
            } else if route.host == old.host || !unread {
                break;
            }
        }
        Err(Reason::Unavailable.because(format!("sandbox \"{id}\" was restarting; try again")))
    }

    /// Fails if the target has a uid, and that sandbox is gone.
    pub async fn check_exists(&self, target: &Target<'_>) -> Result<(), Fault> {
        let Some(uid) = target.uid else { return Ok(()) };
        let request = DescribeBindingRequest {
            tenant_uid: target.tenant.uid.into(),
            sandbox_uid: uid.into(),
            ..Default::default()
        };
        match self.mesh.scheduler().describe_binding(request).await.map_err(Fault::from) {
            Err(fault) if fault.reason == Reason::NotFound => Err(Reason::NotFound
                .because(format!("the sandbox \"{}\" that this was made for is gone", target.id))
                .about(Kind::Sandbox, target.id)),
            found => found.map(drop),
        }
    }

    async fn resolve(&self, target: &Target<'_>) -> Result<HostAddress, Fault> {
        self.check_exists(target).await?;
        let request = RouteSandboxRequest {
            tenant_uid: target.tenant.uid.into(),
            sandbox_id: target.id.into(),
            ..Default::default()
        };
        Ok(self.mesh.scheduler().route_sandbox(request).await?.into_inner())
    }
}
