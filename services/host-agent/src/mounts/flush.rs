//! Seeing to it that what a sandbox wrote to its mounts is in their buckets.

use std::time::SystemTime;

use berth_api::{Fault, Reason, common::v1::Attachment};
use berth_mounts::Unstored;
use berth_service::uid::TenantUid;
use futures::future::join_all;

use super::{
    attach::about,
    served::{Key, Served},
};
use crate::{
    error::{Error, Result},
    host::Host,
    sandbox::Run,
};

const NAMED: usize = 5;

impl Host {
    pub async fn flush_mounts(
        &self,
        tenant: TenantUid,
        mounts: &[Attachment],
        since: SystemTime,
    ) -> Result<(), Fault> {
        let flush = async |mount: &Attachment| {
            let key = Key::of(tenant, mount);
            let unknown = |error: Error| vec![Unstored::now(error.to_string())];
            let pending = match self.mounts.find(&key) {
                Some(served) => self.await_uploads(&served).await.unwrap_or_else(unknown),
                None => Vec::new(),
            };
            let all = pending.into_iter().chain(self.mounts.losses.of(&key));
            let unstored = Vec::from_iter(all.filter(|it| it.is_since(since)).map(|it| it.what));
            let mut named = unstored[..unstored.len().min(NAMED)].join("; ");
            match unstored.len() {
                0 => return Ok(()),
                1..=NAMED => {}
                all => named += &format!("; and {} more", all - NAMED),
            }
            Err(about(
                mount,
                Reason::WriteNotStored
                    .because(format!("not all that was written is stored: {named}")),
            ))
        };
        join_all(mounts.iter().map(flush)).await.into_iter().collect()
    }

    /// For a run that was paused, and may open its files again on another host. What is not stored
    /// is reported by its next stop here.
    pub async fn settle_mounts(&self, run: &Run) {
        let mut mounts = run.launch().map(|launch| launch.machine.mounts).unwrap_or_default();
        mounts.retain(|mount| mount.writable);
        if let Err(error) = self.flush_mounts(run.identity.tenant, &mounts, SystemTime::now()).await
        {
            tracing::warn!(sandbox = %run.identity.sandbox, %error, "a sandbox is paused with writes that are not stored");
        }
    }

    async fn await_uploads(&self, served: &Served) -> Result<Vec<Unstored>> {
        let _flush = served.flushes.read().await;
        let mut state = served.state.lock().await;
        if state.retired || state.record.epoch.is_none() {
            return Ok(Vec::new());
        } else if !self.examine(served, &mut state).await? {
            self.serve(served, &mut state, None).await?;
        }
        drop(state);
        Ok(served.station.settle().await?.unstored)
    }
}
