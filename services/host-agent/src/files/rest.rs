//! Bringing a volume's writer to rest, so that a copy of its trees is of one instant and lacks nothing.

use std::{sync::Arc, time::Duration};

use berth_service::uid::VolumeUid;
use futures::future::join_all;
use tokio::time::timeout;

use crate::{
    error::{Error, Result},
    fence::VolumeLock,
    host::Host,
    memory::{Held, hold},
    sandbox::Run,
    scope::with_filter,
};

/// How long an agent that is stopping waits for its guests.
const LAST_WAIT: Duration = Duration::from_secs(6);
const RELEASE_WAIT: Duration = Duration::from_secs(10);

/// What to do about a guest that does not write out what it has cached.
#[derive(Clone, Copy, PartialEq)]
pub enum Unwritten {
    Fails,
    /// What the host has is better than nothing: it is what a power cut would leave.
    IsLeftOut,
}

impl Host {
    /// Runs `work` where it may block, while nothing writes the volume or its sandbox's root. btrfs
    /// flushes a tree and then snapshots it, so a writer that ran in between would have some of its
    /// later changes captured without its earlier ones.
    pub async fn at_rest<T: Send + 'static>(
        &self,
        volume: VolumeUid,
        _lock: &VolumeLock,
        unwritten: Unwritten,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Some(run) = self.runs.on_volume(volume) else { return self.blocking(work).await };
        let writer = run.clone();
        let frozen = move |host: &Self| {
            let _frozen = writer.instance.freeze()?;
            match with_filter(&writer.instance, |filter| filter.flush()) {
                Err(error) if !writer.has_ended() => Err(error.into()),
                _ => work(host),
            }
        };
        let done = async {
            self.write_out(&run, unwritten).await?;
            self.blocking(frozen).await
        };
        let done = done.await;
        if self.caches_writes(&run) {
            self.let_go(&run).await;
        }
        done
    }

    /// Has a guest that caches writes hand them over. It is then held until [`Self::let_go`]. The
    /// caller has the volume's lock.
    pub async fn write_out(&self, run: &Run, unwritten: Unwritten) -> Result<()> {
        if !self.caches_writes(run) {
            return Ok(());
        }
        // A release that is still owed must not be mistaken for this one.
        let held = if Held::find(&run.instance).is_some() && !self.let_go(run).await {
            Err("it is still busy with the last time".into())
        } else {
            Held::ForSave.mark(&run.instance)?;
            tokio::select! {
                held = hold(&run.guest, true) => held,
                () = run.gone() => Ok(()),
            }
        };
        let Err(why) = held else { return Ok(()) };
        if unwritten == Unwritten::Fails && !run.has_ended() {
            return Err(self.unless_full(&run.instance, run.identity.tenant, Error::WriteOut(why)));
        }
        let sandbox = run.identity.sandbox;
        tracing::warn!(%sandbox, why, "a guest has not written out its caches");
        Ok(())
    }

    /// For an agent that is stopping, perhaps with its machine.
    pub async fn write_all_out(&self) {
        let each = async |run: Arc<Run>| {
            let lock = self.fences.lock(run.identity.volume).await;
            let written =
                self.at_rest(run.identity.volume, &lock, Unwritten::IsLeftOut, |_| Ok(()));
            if timeout(LAST_WAIT, written).await.is_err() {
                self.let_go(&run).await;
            }
        };
        let caching = self.runs.all().into_iter().filter(|run| self.caches_writes(run));
        timeout(LAST_WAIT + LAST_WAIT / 4, join_all(caching.map(each))).await.ok();
    }

    /// Whether a guest now runs on. One that is slow is not ended for that: its release waits in the
    /// guest, behind the hold.
    pub async fn let_go(&self, run: &Run) -> bool {
        match timeout(RELEASE_WAIT, self.release(run)).await {
            Ok(Ok(())) => true,
            Ok(Err(_)) => self.run_on(run).await.is_ok(),
            Err(_) => false,
        }
    }

    pub fn caches_writes(&self, run: &Run) -> bool {
        self.has_disks(&run.instance)
    }
}
