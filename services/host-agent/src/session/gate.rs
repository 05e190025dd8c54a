//! Gates. One comes with each launch and another with each change, in any order, so the highest revision
//! counts. A run's is in its record, and in force in its filter, while no agent runs.

use std::{sync::Arc, time::Duration};

use berth_api::{
    Fault, Reason,
    mesh::v1::{CloseGateRequest, Gate},
};
use berth_service::uid::VolumeUid;
use moka::sync::Cache;

use crate::{error::Result, host::Host, lru, sandbox::Launch};

/// Longer than a launch can be on its way.
const MEMORY: Duration = Duration::from_hours(1);
const REMEMBERED: u64 = 50_000;

pub struct Gates(Cache<VolumeUid, Arc<Gate>>);

impl Default for Gates {
    fn default() -> Self {
        Self(lru::holding(REMEMBERED).time_to_live(MEMORY).build())
    }
}

impl Gates {
    fn latest(&self, volume: VolumeUid, offered: Arc<Gate>) -> Arc<Gate> {
        let entry = self.0.entry(volume).and_upsert_with(|known| {
            known
                .map(|it| it.into_value())
                .filter(|it| it.revision > offered.revision)
                .unwrap_or(offered)
        });
        entry.into_value()
    }
}

impl Host {
    pub async fn ensure_gate(&self, volume: VolumeUid, gate: Gate) -> Result<()> {
        const OLD: &str = "an earlier release of Berth started the sandbox; stop and start it once";
        self.gates.latest(volume, gate.into());
        let _lock = self.fences.lock(volume).await;
        let Some(run) = self.runs.on_volume(volume).filter(|run| !run.has_ended()) else {
            return Ok(());
        };
        self.rebind(&run, run.launch().ok_or_else(|| Reason::NotConfigured.because(OLD))?).await
    }

    /// The caller has the volume's lock.
    pub fn behind_latest_gate(&self, launch: Launch) -> Launch {
        let volume = launch.identity.volume;
        if let Some(running) = self.runs.on_volume(volume).and_then(|run| run.launch()) {
            self.gates.latest(volume, running.gate);
        }
        Launch { gate: self.gates.latest(volume, launch.gate.clone()), ..launch }
    }

    /// For a launch that has its grant, and whose processes have not read the handoff in this session.
    pub async fn behind_closed_gate(&self, launch: Launch) -> Result<Launch> {
        let launch = self.behind_latest_gate(launch);
        if !launch.grant.require_handoff || !launch.gate.open && !launch.gate.briefing {
            return Ok(launch);
        }
        let request =
            CloseGateRequest { host: self.name.clone(), volume_uid: launch.identity.volume.into() };
        let closed = self.mesh.volumes().close_gate(request).await.map_err(Fault::from)?;
        Ok(self.behind_latest_gate(Launch { gate: closed.into_inner().into(), ..launch }))
    }
}
