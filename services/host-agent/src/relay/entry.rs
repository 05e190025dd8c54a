//! Finding the run that a call is for. If there is none, or it is being paused, the call waits here
//! while the scheduler wakes it. None of its body has been read yet, so its caller sees nothing.

use std::sync::Arc;

use berth_api::{
    Fault, Reason,
    mesh::v1::{RouteSandboxRequest, route_sandbox_request::IfPaused},
};
use berth_service::{
    UNREAD,
    uid::{SandboxUid, TenantUid},
};

use crate::{
    host::Host,
    sandbox::{Pass, Run, Shut},
};

/// More than one wake is needed only if somebody pauses the sandbox again at once.
const WAKES: usize = 5;

impl Host {
    /// A call that is no `work` wakes nothing, and keeps nothing awake. With a `uid`, no other
    /// sandbox of that name is reached.
    pub async fn let_in(
        &self,
        tenant: TenantUid,
        id: &str,
        uid: Option<SandboxUid>,
        work: bool,
    ) -> Result<(Arc<Run>, Pass), Fault> {
        let if_paused = if work { IfPaused::Wake } else { IfPaused::Refuse }.into();
        for _ in 0..=WAKES {
            self.lease.confirm().await.map_err(|fault| fault.with(UNREAD, true))?;
            let run = self.runs.named(tenant, id);
            if run.as_ref().zip(uid).is_some_and(|(run, uid)| run.identity.sandbox != uid) {
                break;
            }
            match run.map(|run| (run.traffic.enter(work), run)) {
                Some((Ok(pass), run)) => return Ok((run, pass)),
                Some((Err(Shut::Full), _)) => {
                    let problem = format!("sandbox \"{id}\" has too many calls in progress");
                    return Err(Reason::LimitExceeded.because(problem));
                }
                Some((Err(Shut::Closed), _)) | None => self.replacements.finished(tenant, id).await,
            }
            let (tenant_uid, sandbox_id) = (tenant.into(), id.into());
            let request = RouteSandboxRequest { tenant_uid, sandbox_id, if_paused };
            if self.mesh.scheduler().route_sandbox(request).await?.into_inner().host != self.name {
                break;
            }
        }
        Err(super::not_running(id, "is not running").with(UNREAD, true))
    }
}
