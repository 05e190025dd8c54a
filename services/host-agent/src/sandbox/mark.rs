//! Whether a sandbox has changed, for its periodic snapshots.

use berth_pool::Area;
use berth_service::uid::{SandboxUid, TenantUid, VolumeUid};
use uuid::Uuid;

use crate::{error::Result, host::Host};

impl Host {
    /// Differs from an earlier mark if the sandbox's files have changed, or with `memory`, if it
    /// has had a call or used CPU time.
    pub async fn mark(
        &self,
        tenant: TenantUid,
        sandbox: SandboxUid,
        volume: VolumeUid,
        memory: bool,
    ) -> Result<String> {
        let _lock = self.fences.lock(volume).await;
        let mut trees = vec![Area::Roots.tree(tenant, sandbox), Area::Volumes.tree(tenant, volume)];
        let (mut parts, paused) = (Vec::new(), Area::Paused.tree(tenant, sandbox));
        let run = self.runs.of(sandbox, volume);
        match &run {
            _ if !memory => {}
            Some(run) => {
                let begun = run.traffic.read(|calls| calls.begun);
                parts.push(match run.activity().await.and_then(|activity| activity.cpu_time) {
                    Some(used) => format!("{}:{begun}:{used}", run.instance.uid),
                    None => Uuid::now_v7().to_string(),
                });
            }
            None => trees.extend(self.pool.exists(paused)?.then_some(paused)),
        }
        self.blocking(move |host| {
            // A pause has synced already.
            if run.is_some() {
                host.pool.sync()?;
            }
            for tree in trees {
                parts.push(host.pool.version(host.require(tree)?)?);
            }
            Ok(parts.join(" "))
        })
        .await
    }
}
