//! Capturing a durable point. It only takes snapshots of trees, which needs none of the tenant's
//! room. A crash may leave some of them; a repeat then takes all again, so that they are never of
//! different instants.

use berth_api::common::v1::SavedMemory;
use berth_pool::Area;
use berth_service::step;

use crate::{
    error::Result,
    files::{Capture, SNAPSHOT_AREAS, Unwritten},
    host::Host,
    memory::image,
};

impl Host {
    /// Returns the memory, if the sandbox is paused, and how much of the volume is used.
    pub async fn ensure_point(&self, what: Capture) -> Result<(Option<SavedMemory>, u64)> {
        let Capture { tenant, snapshot, volume, sandbox } = what;
        let lock = self.fences.lock(volume).await;
        let memory = Area::SavedMemory.tree(tenant, snapshot);
        let survey = self.blocking(move |host| {
            let at_rest = sandbox.filter(|_| host.runs.on_volume(volume).is_none());
            // Memory that is missing or damaged is left out, so that the files still get there.
            let paused = at_rest
                .map(|sandbox| Area::Paused.tree(tenant, sandbox))
                .filter(|&paused| image::read(&host.pool.path(paused)).is_ok());
            let wanted = what.saved().chain(paused.map(|_| memory));
            let found = wanted.map(|tree| host.pool.exists(tree)).collect::<Result<Vec<_>, _>>()?;
            let lacking = found.contains(&false);
            if lacking {
                SNAPSHOT_AREAS
                    .iter()
                    .try_for_each(|area| host.discard(area.tree(tenant, snapshot)))?;
            }
            Ok((lacking, paused))
        });
        let (lacking, paused) = survey.await?;
        if lacking {
            self.at_rest(volume, &lock, Unwritten::IsLeftOut, move |host| host.save_files(what))
                .await?;
        }
        self.blocking(move |host| {
            if lacking {
                step("point.files")?;
                paused.map(|paused| host.create(memory, Some(paused), None)).transpose()?;
            }
            if let Some(sandbox) = sandbox {
                host.note_sandbox(tenant, volume, sandbox);
            }
            let used = host.pool.used(host.require(Area::Volumes.tree(tenant, volume))?)?;
            Ok((image::read(&host.pool.path(memory)).ok(), used))
        })
        .await
    }
}
