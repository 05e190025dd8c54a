//! Pausing. The memory is on disk before the runtime is ended. A crash in between leaves both, and
//! the next agent then keeps the run and drops the memory.

use std::time::Duration;

use berth_pool::{Area, Tree};
use berth_service::uid::{SandboxUid, TenantUid, VolumeUid};

use super::image;
use crate::{
    durable::When,
    error::{Error, Result},
    host::Host,
    sandbox::{Run, Terms},
};

/// How long calls in progress get to end. A quick command that races a pause is not cut off.
const GRACE: Duration = Duration::from_secs(2);
/// What made a pause fail is likely to make the next idle pause fail too.
const RESPITE: Duration = Duration::from_secs(60);

pub struct Pause {
    pub tenant: TenantUid,
    pub sandbox: SandboxUid,
    pub revision: u64,
    pub volume: VolumeUid,
    pub only_if_idle: bool,
}

impl Host {
    /// False if the sandbox is not idle after all.
    pub async fn ensure_paused(&self, pause: Pause) -> Result<bool> {
        let _lock = self.fences.lock(pause.volume).await;
        self.fences.pass(pause.sandbox, pause.revision)?;
        let memory = Area::Paused.tree(pause.tenant, pause.sandbox);
        let run = match self.runs.of(pause.sandbox, pause.volume) {
            Some(run) if run.renew(Terms { revision: pause.revision, ..run.terms() }).await? => run,
            _ if self.pool.exists(memory)? => return Ok(true),
            _ => return Err(self.lease.absence()),
        };
        // Otherwise an earlier attempt saved it and could not end it.
        if !self.pool.exists(memory)? {
            if !run.traffic.close(|calls| !pause.only_if_idle || run.is_idle(calls)) {
                return Ok(false);
            }
            tokio::time::timeout(GRACE, run.traffic.drained()).await.ok();
            if let Err(error) = self.put_away(&run, memory).await {
                let forgotten = self.blocking(move |host| host.forget_pause(memory)).await;
                forgotten.map_err(Error::unfinished)?;
                self.run_on(&run).await?;
                run.traffic.open(RESPITE);
                return Err(if run.has_ended() { Error::NotRunning } else { error });
            }
        }
        self.end(&run).await.map_err(Error::unfinished)?;
        self.settle_mounts(&run).await;
        self.timer.look(pause.tenant, pause.volume, When::Now);
        Ok(true)
    }

    async fn put_away(&self, run: &Run, memory: Tree) -> Result<()> {
        let ((staged, shape), kind) = (self.save(run).await?, run.instance.kind);
        self.blocking(move |host| {
            image::record(&host.pool.path(staged.tree), host.runtimes.get(kind)?, &shape, None)?;
            // The sandbox's files too: a power cut must not leave them older than its memory.
            host.pool.sync()?;
            Ok(host.pool.install(&[(staged.tree, memory)])?)
        })
        .await
    }

    /// Removes what a pause saved, if anything, so that it cannot come back after a power cut.
    pub fn forget_pause(&self, memory: Tree) -> Result<()> {
        if self.pool.exists(memory)? {
            self.discard(memory)?;
            self.pool.commit()?;
        }
        Ok(())
    }
}
