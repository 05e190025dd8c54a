//! The task that looks after one station: it renews its grant, starts it again if it has died, and
//! removes it once nobody needs it.

use std::{sync::Arc, time::Duration};

use berth_api::{Reason, common::v1::Attachment};
use berth_mounts::Unstored;
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::{
    attach::has_epoch,
    served::{Key, Served, State},
};
use crate::{error::Result, host::Host, sandbox::Run};

const ROUND: Duration = Duration::from_secs(2);
const REATTACH_WAIT: Duration = Duration::from_secs(5);
/// How long a driver goes on trying to upload after its last sandbox has gone.
const LAST_CHANCE: Duration = Duration::from_secs(600);
/// A sandbox that has moved away has no claim, though another here may.
const CLAIMS: usize = 3;

type User = (Arc<Run>, Attachment);

impl Host {
    pub(super) async fn tend(self, served: Arc<Served>) {
        let mut last_failure = None;
        loop {
            sleep(ROUND).await;
            let (mut state, users) = (served.state.lock().await, self.users(&served.key));
            if state.retired {
                return;
            }
            let failure =
                self.look_at(&served, &mut state, &users).await.err().map(|it| it.to_string());
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::warn!(station = %served.station.uid, error, "cannot keep a mount going");
            }
            last_failure = failure;
            let Some(epoch) = state.record.epoch.filter(|_| state.down.is_none()) else { continue };
            // A launch has its volume's lock, and waits for this one.
            drop(state);
            let stale = users
                .iter()
                .filter(|(run, mount)| !has_epoch(&run.instance, mount, &served, epoch));
            join_all(stale.map(|user| self.refresh(&served, user))).await;
        }
    }

    fn users(&self, key: &Key) -> Vec<User> {
        let using = |run: Arc<Run>| {
            let mounts = run.launch()?.machine.mounts;
            let mount =
                mounts.into_iter().find(|mount| Key::of(run.identity.tenant, mount) == *key)?;
            Some((run, mount))
        };
        self.runs
            .all()
            .into_iter()
            .filter(|run| run.identity.tenant == key.tenant)
            .filter_map(using)
            .collect()
    }

    async fn look_at(&self, served: &Served, state: &mut State, users: &[User]) -> Result<()> {
        let serves = self.examine(served, state).await?;
        state.holders.retain(|instance| instance.exists());
        if !users.is_empty() || !state.holders.is_empty() || served.flushes.try_write().is_err() {
            state.used = Instant::now();
            let renewed = self.renew_for(state, users).await;
            if users.is_empty() {
                return Ok(());
            }
            // While the service is away, the last grant holds.
            return self.serve(served, state, None).await.and(renewed);
        }
        let owes = state.record.writes_back()
            && state.record.epoch.is_some()
            && (!serves || state.report.waiting > 0);
        if state.used.elapsed()
            < self.mounts.linger.max(if owes { LAST_CHANCE } else { Duration::ZERO })
        {
            return if owes { self.serve(served, state, None).await } else { Ok(()) };
        }
        let mut lost = std::mem::take(&mut state.report.unstored);
        if owes {
            let unknown =
                |fault| vec![Unstored::now(format!("what its cache had is lost, since {fault}"))];
            lost = served.station.settle().await.map_or_else(unknown, |report| report.unstored);
        }
        self.mounts.losses.add(&served.key, lost)?;
        self.retire(served, state).await
    }

    async fn renew_for(&self, state: &mut State, users: &[User]) -> Result<()> {
        let mut refusal = None;
        for (run, mount) in users.iter().take(CLAIMS) {
            match self.renew(state, &self.claim(&run.identity, mount)).await {
                Err(fault) if matches!(fault.reason, Reason::NotAllowed | Reason::NotFound) => {
                    // One that has just been deleted may still have writes to finish.
                    refusal = refusal.or((!run.has_ended()).then_some(fault.message));
                }
                renewed => return Ok(renewed?),
            }
        }
        if let Some((refusal, (grant, _))) = refusal.zip(state.grant.as_mut()) {
            (grant.refusal, grant.credential) = (refusal, Default::default());
        }
        Ok(())
    }

    async fn refresh(&self, served: &Served, (run, mount): &User) {
        if let Ok(Err(error)) = timeout(REATTACH_WAIT, self.reattach(served, run, mount)).await {
            tracing::warn!(sandbox = %run.identity.sandbox, %error, "cannot show a restarted mount yet");
        }
    }
}
