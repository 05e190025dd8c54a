//! Carrying the proxy's questions to the ledger of effects. While that cannot be reached, no action goes
//! out.

use std::{sync::Arc, time::Duration};

use berth_api::{
    Fault, Reason,
    mesh::v1::{ClaimEffectRequest, Outcome, RecordOutcomeRequest, Ruling, ruling::Kind},
};
use berth_egress::Matter;
use berth_service::{Mesh, uid::TenantUid};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::audit::Audit;

const RETRY: Duration = Duration::from_millis(500);
/// An answer that comes late still spares a person from settling its effect.
const RETRY_FOR: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub struct Clerk {
    pub host: String,
    pub mesh: Mesh,
    pub audit: Arc<Audit>,
}

impl Clerk {
    pub async fn ask(self, sandbox: Uuid, matter: Matter) -> Ruling {
        self.try_ask(sandbox, matter).await.unwrap_or_else(|fault| Ruling {
            kind: Kind::Failed.into(),
            message: fault.message,
            ..Ruling::default()
        })
    }

    async fn try_ask(self, sandbox: Uuid, matter: Matter) -> Result<Ruling, Fault> {
        let tenant = self.audit.tenant_of(sandbox);
        let tenant =
            tenant.ok_or_else(|| Reason::SandboxNotRunning.because("the sandbox has ended"))?;
        let claim = match matter {
            Matter::Outcome(outcome) => {
                return self.record(tenant, outcome).await.map(|()| Ruling::default());
            }
            Matter::Claim(claim) => claim,
        };
        let unsent = Outcome { attempt_uid: claim.attempt_uid.clone(), answer: None, unsent: true };
        let (host, tenant_uid, sandbox_uid) = (self.host.clone(), tenant.into(), sandbox.into());
        let request = ClaimEffectRequest { host, tenant_uid, sandbox_uid, claim: Some(claim) };
        let ruling = self.mesh.policies().claim_effect(request).await.map_err(Fault::from);
        if ruling.as_ref().is_err_and(|fault| fault.reason.is_transient()) {
            // It may have been entered all the same.
            tokio::spawn(async move { self.record(tenant, unsent).await });
        }
        Ok(ruling?.into_inner())
    }

    async fn record(&self, tenant: TenantUid, outcome: Outcome) -> Result<(), Fault> {
        let request = RecordOutcomeRequest {
            host: self.host.clone(),
            tenant_uid: tenant.into(),
            outcome: Some(outcome),
        };
        let last_try = Instant::now() + RETRY_FOR;
        loop {
            match self.mesh.policies().record_outcome(request.clone()).await.map_err(Fault::from) {
                Err(fault) if fault.reason.is_transient() && Instant::now() < last_try => {
                    sleep(RETRY).await
                }
                recorded => return recorded.map(drop),
            }
        }
    }
}
