//! A region's second host, which can be emptied at will.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use berth_client::Volume;

use crate::rig::{HOST, Rig};

pub const SECOND: &str = "host-2";
const PATIENCE: Duration = Duration::from_mins(2);

impl Rig {
    /// Makes `host` the only one that takes anything new.
    pub async fn place_on(&self, host: &str) -> Result<()> {
        self.admin.uncordon_host(host).await?;
        self.admin.cordon_host(if host == HOST { SECOND } else { HOST }).await?;
        Ok(())
    }

    /// Gives the second host a new pool and a new agent, and places on it.
    pub async fn empty_second_host(&self) -> Result<()> {
        self.mesh.destroy_host(SECOND)?;
        self.mesh.bring_up(SECOND)?;
        self.place_on(SECOND).await?;
        let start = Instant::now();
        loop {
            match self.client.create_volume(&self.name(), Volume::default()).await {
                Ok(probe) => break self.client.delete_volume(&probe.name).await?,
                Err(_) if start.elapsed() < PATIENCE => {}
                Err(fault) => return Err(fault).context("the emptied host takes no work"),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.rest().await
    }

    pub fn second_pool(&self) -> PathBuf {
        self.mesh.directory.join("hosts").join(SECOND).join("pool")
    }

    /// The files of a volume that must be on the second host.
    pub async fn second_volume(&self, uid: &str) -> Result<PathBuf> {
        let tenant = self.client.get_tenant("").await?.uid;
        let tree = self.second_pool().join("tenants").join(tenant).join("volumes").join(uid);
        ensure!(tree.exists(), "the volume is not on {SECOND}");
        Ok(tree)
    }
}
