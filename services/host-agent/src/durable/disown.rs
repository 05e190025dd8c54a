//! Removing what is left of a volume or sandbox that lives elsewhere now, or nowhere. The order may
//! come days late, after the volume has come back. A repeat finishes what a crash left.

use berth_pool::Area;
use berth_service::{
    step,
    uid::{SandboxUid, TenantUid, VolumeUid},
};

use super::{
    When,
    notes::{Arrival, Note},
};
use crate::{error::Result, host::Host};

pub struct Disowning {
    pub tenant: TenantUid,
    pub volume: VolumeUid,
    /// The first under which the volume was elsewhere. None leaves the volume as it is.
    pub generation: Option<u64>,
    pub sandbox: Option<SandboxUid>,
}

impl Host {
    pub async fn disown(&self, what: Disowning) -> Result<()> {
        let Disowning { tenant, volume, generation, sandbox } = what;
        let _lock = self.fences.lock(volume).await;
        let arrival: Arrival = self.page(tenant, volume)?;
        if generation.is_some_and(|generation| arrival.generation >= generation) {
            return Ok(());
        }
        let run = self.runs.on_volume(volume);
        let run = run.filter(|run| generation.is_some() || Some(run.identity.sandbox) == sandbox);
        if let Some(run) = &run {
            self.end(run).await?;
        }
        // A root is of no use without its volume, whether or not the order names it.
        let last = self.page::<Note>(tenant, volume)?.sandbox.filter(|_| generation.is_some());
        self.blocking(move |host| {
            for sandbox in sandbox.into_iter().chain(last) {
                host.discard(Area::Paused.tree(tenant, sandbox))?;
                host.discard(Area::Roots.tree(tenant, sandbox))?;
            }
            step("disown.sandbox")?;
            if generation.is_some() {
                host.discard(Area::Volumes.tree(tenant, volume))?;
                host.forget_volume(tenant, volume)?;
            }
            Ok(host.pool.commit()?)
        })
        .await?;
        self.timer.look(tenant, volume, When::Now);
        Ok(())
    }
}
