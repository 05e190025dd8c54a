//! Regions, as the one that is called sees them.

use std::time::SystemTime;

use berth_api::{
    policy::v1::{ListRegionsRequest, RecoverRegionRequest, RecoverRegionResponse, Region},
    volume::v1::{PromoteVolumeRequest, PromoteVolumeResponse},
};

use crate::{Client, Result, call::call};

impl Client {
    /// This region first. With `backlogs`, each other says what it has yet to be sent.
    pub async fn list_regions(&self, backlogs: bool) -> Result<Vec<Region>> {
        let request = ListRegionsRequest { backlogs };
        Ok(call!(self, regions.list_regions, request).await?.regions)
    }

    /// Brings a database that was restored from a backup up to the bucket. Needs the admin token.
    pub async fn recover_region(&self, backup: SystemTime) -> Result<RecoverRegionResponse> {
        let request = RecoverRegionRequest { backup_time: Some(backup.into()) };
        call!(self, regions.recover_region, request).await
    }

    /// Makes this region a volume's home. With `force`, its present home is not asked.
    pub async fn promote_volume(&self, name: &str, force: bool) -> Result<PromoteVolumeResponse> {
        let request =
            PromoteVolumeRequest { name: name.into(), force, request_id: self.request_id() };
        call!(self, volumes.promote_volume, request).await
    }
}
