//! Asks for a durable point of each volume that has changed since its last.
//!
//! A mark is read before the point is asked for, so what is written in between gets another point
//! and is never missed. Which volumes to look at is not on disk: a new agent looks at them all.

use std::{sync::Arc, time::Duration};

use berth_api::{Fault, Reason, mesh::v1::TakePointRequest};
use berth_pool::Area;
use berth_service::{Slots, step};
use tokio::time::{Instant, sleep};

use super::{
    When,
    notes::Note,
    schedule::{Outcome, Turn},
};
use crate::{error::Result, host::Host};

const POINTS_AT_ONCE: usize = 8;
/// How long a stop waits for its point, at most. Stops come in bursts, which then share a sync.
const PULSE: Duration = Duration::from_millis(200);

impl Host {
    /// Runs for ever, if there is an interval.
    pub async fn keep_durable(self) {
        let Some(tick) = self.timer.tick() else { return };
        let volumes = loop {
            match self.blocking(|host| Ok(host.pool.list(Area::Volumes)?)).await {
                Ok(volumes) => break volumes,
                Err(error) => tracing::error!(%error, "cannot list the pool's volumes"),
            }
            sleep(tick.max(PULSE)).await;
        };
        for tree in volumes {
            self.timer.look(tree.tenant.into(), tree.uid.into(), When::Soon);
        }

        let (slots, mut last_tick) = (Arc::new(Slots::new(POINTS_AT_ONCE)), Instant::now());
        loop {
            sleep(PULSE).await;
            let (now, is_tick) = (Instant::now(), last_tick.elapsed() >= tick);
            let turns = self.timer.take(now, is_tick);
            if turns.is_empty() {
                continue;
            }
            if is_tick {
                last_tick = now;
            }
            // What a sandbox has written shows in its mark only once that is on disk.
            let synced = self.blocking(|host| Ok(host.pool.sync()?)).await;
            if let Err(error) = &synced {
                tracing::error!(%error, "cannot sync the pool");
            }
            for turn in turns {
                match synced {
                    Ok(()) => self.tasks.spawn(self.clone().take_turn(turn, slots.clone())),
                    Err(_) => self.timer.finish(turn, Outcome::Failed, now),
                }
            }
        }
    }

    async fn take_turn(self, turn: Turn, slots: Arc<Slots>) {
        let outcome = match self.make_durable(turn, &slots).await {
            Err(error) if !error.is(Reason::NotFound) => {
                tracing::warn!(volume = %turn.volume, %error, "cannot take a durable point");
                Outcome::Failed
            }
            // Even if the volume is said to be elsewhere: a run that is stale will soon be ended.
            _ if self.runs.on_volume(turn.volume).is_some() => Outcome::Running,
            _ => Outcome::Settled,
        };
        self.timer.finish(turn, outcome, Instant::now());
    }

    async fn make_durable(&self, turn: Turn, slots: &Slots) -> Result<()> {
        let Turn { tenant, volume, .. } = turn;
        let changed = self.blocking(move |host| {
            let note: Note = host.page(tenant, volume)?;
            let mark = host.durable_mark(tenant, volume, note.sandbox)?;
            Ok(mark.filter(|mark| note.durable.as_ref() != Some(mark)))
        });
        let Some(mark) = changed.await? else { return Ok(()) };
        let _slot = slots.take(tenant).await;
        let request = TakePointRequest {
            tenant_uid: tenant.into(),
            volume_uid: volume.into(),
            host: self.name.clone(),
            source: None,
        };
        self.mesh.snapshots().take_point(request).await.map_err(Fault::from)?;
        step("timer.taken")?;
        self.blocking(move |host| {
            host.note(tenant, volume, |note| note.durable = Some(mark));
            Ok(())
        })
        .await
    }
}
