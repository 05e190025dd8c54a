//! Leaving a host that still answers: for a drain, or because it cannot run the sandbox. Nothing is
//! committed until a host is found that fits, so a sandbox with nowhere to go is not disturbed.

use std::time::Instant;

use berth_api::{Reason, common::v1::SavedMemory, mesh::v1::TakePointRequest};
use berth_service::uid::SandboxUid;
use berth_store::{Error, Result};

use crate::{
    Scheduler,
    error::Refusal,
    placement::{self, Need},
    store::{
        hosts,
        sandboxes::{self, Move, Plan, Rest, Sandbox, State},
        tenants,
    },
};

impl Scheduler {
    /// Moves a sandbox off `host`, if that is still draining and still has it.
    pub async fn vacate(&self, uid: SandboxUid, host: &str) -> Result<()> {
        let pool = &self.database.pool;
        let Some(seen) = sandboxes::get(pool, uid).await? else { return Ok(()) };
        let own = hosts::find(pool, host).await?;
        if !own.draining {
            return Ok(());
        }
        if seen.host == host && !seen.is_cut_off() && !own.traits.durable {
            return Err(Refusal::NoStore(host.into()).into());
        }
        // While it still runs, so that its pause lasts only for the upload of what changes after.
        if seen.host == host && seen.state == State::Running && !seen.is_cut_off() {
            self.place(&seen.need_elsewhere(false, Vec::new())).await?;
            let request = TakePointRequest {
                tenant_uid: seen.tenant_uid.into(),
                volume_uid: seen.volume_uid.into(),
                host: host.into(),
                source: None,
            };
            match self.mesh.snapshots().take_point(request).await.map_err(Error::from) {
                Err(error) if !matches!(error.reason(), Reason::NotFound | Reason::HostLost) => {
                    return Err(error);
                }
                _ => {}
            }
        }

        let lock = self.database.lock(uid).await?;
        let settled = match self.settle(uid, &lock).await {
            // That was another call's plan, and its failure leaves the sandbox to be moved.
            Err(error) if error.is_final() => {
                let now = sandboxes::get(pool, uid).await?;
                if now.as_ref().is_some_and(|now| now.plan.is_some()) {
                    return Err(error);
                }
                now
            }
            settled => settled?,
        };
        let Some(sandbox) = settled.filter(|now| now.host == host) else { return Ok(()) };
        if !hosts::find(pool, host).await?.draining {
            return Ok(());
        }
        if sandbox.is_cut_off() {
            return self.recover(sandbox, None, &lock).await.map(drop);
        }
        let before = sandbox.rest();
        let saved = match before {
            Rest::Running => Some(placement::saved_on(&own.traits, sandbox.runtime())),
            Rest::Paused => self.paused_memory(&sandbox).await?,
            Rest::Stopped => None,
        };
        let liked = tenants::hosts(pool, sandbox.tenant_uid).await?.unwrap_or_default();
        let need = Need { saved, ..sandbox.need_elsewhere(before == Rest::Running, liked) };
        let (to, reservation) = self.place(&need).await?;
        let plan = Plan::Move(Move::new(to, before, None));
        self.set_off(&sandbox, plan, reservation, &lock).await.map(drop)
    }

    /// Plans a move to a host that can do `then`, if the sandbox's own has refused it with `error`
    /// for a reason that another may not have, and there is such a host.
    pub(super) async fn go_elsewhere(
        &self,
        sandbox: &Sandbox,
        before: Rest,
        then: Plan,
        error: &Error,
    ) -> Result<Option<Sandbox>> {
        if !matches!(error.reason(), Reason::NoCapacity | Reason::MemoryUnusable) {
            return Ok(None);
        }
        let plan = async {
            let pool = &self.database.pool;
            let own = hosts::find(pool, &sandbox.host).await?.traits;
            let liked = tenants::hosts(pool, sandbox.tenant_uid).await?.unwrap_or_default();
            let need = sandbox.need_elsewhere(true, liked);
            // Learning what its memory needs takes an upload, which is no use with no other host.
            self.measure(Instant::now()).await?;
            self.place(&Need { runs: false, ..need.clone() }).await?;
            let saved = match then {
                Plan::Resume => self.paused_memory(sandbox).await?,
                Plan::Restore { .. } => sandbox.memory_to_restore(),
                _ => None,
            };
            // Memory that is damaged would be so anywhere.
            if error.reason() == Reason::MemoryUnusable
                && saved.as_ref().is_none_or(|saved| placement::can_load(&own, saved))
            {
                return Ok(None);
            }
            let (to, _reservation) = self.place(&Need { saved, ..need }).await?;
            let plan = Plan::Move(Move::new(to, before, Some(then)));
            self.replan(sandbox, sandbox.operation, &plan).await.map(Some)
        };
        match Box::pin(plan).await {
            // Its own host's refusal is the one to report.
            Err(other) if other.is_final() => Ok(None),
            planned => planned,
        }
    }

    /// What the memory of a paused sandbox needs. Only its host knows, and says so in a point.
    async fn paused_memory(&self, sandbox: &Sandbox) -> Result<Option<SavedMemory>> {
        self.take_point(sandbox).await?;
        Ok(self.head(sandbox).await?.and_then(|head| head.source?.memory))
    }
}
