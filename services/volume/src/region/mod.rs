//! A volume's home, and what its tenant's other regions have of it.
//!
//! Each promotion makes a new volume in the new home, with the same *origin* and a higher *term*. A region
//! that hears of a higher term for a volume of its own gives that up. It deletes it only if it had handed
//! it over whole and no sandbox has it. Otherwise it keeps it as a branch, with an origin of its own.

mod promote;
mod receive;
mod restored;
mod send;

use berth_api::{Fault, Reason, name::Kind};
use berth_service::uid::TenantUid;
use berth_store::Result;

use crate::{
    Volumes,
    store::{self, Volume, copies},
};

impl Volumes {
    /// A volume of this region's. One of another's is refused with that region's address.
    pub async fn find(&self, tenant: TenantUid, id: &str) -> Result<Volume> {
        match store::find(&self.database.pool, tenant, id).await {
            Err(error) if error.reason() == Reason::NotFound => {
                self.check_not_abroad(tenant, id).await.and(Err(error))
            }
            found => found,
        }
    }

    pub async fn check_not_abroad(&self, tenant: TenantUid, id: &str) -> Result<()> {
        if self.outbox.regions.is_alone() {
            return Ok(());
        }
        match copies::named(&self.database.pool, tenant, id).await?.first() {
            Some(copy) => {
                Err(self.wrong_region(id, "has its home in", &copy.home, "promote it here").into())
            }
            None => Ok(()),
        }
    }

    pub fn check_staying(&self, volume: &Volume) -> Result<(), Fault> {
        let Some(region) = &volume.leaving else { return Ok(()) };
        let otherwise = "promote it here with force if that region is gone";
        Err(self.wrong_region(&volume.id, "is being handed over to", region, otherwise))
    }

    fn wrong_region(&self, id: &str, is: &str, region: &str, otherwise: &str) -> Fault {
        let address = self.outbox.regions.address(region);
        let message =
            format!("volume \"{id}\" {is} region \"{region}\"; call {address}, or {otherwise}");
        let fault = Reason::WrongRegion.because(message).about(Kind::Volume, id);
        fault.with("region", region).with("address", address)
    }

    pub async fn clear_copies(self) -> Result<()> {
        for (uid, tenant) in copies::dropped(&self.database.pool).await? {
            self.forget_head(tenant, uid).await?;
            copies::delete(&self.database.pool, uid).await?;
        }
        Ok(())
    }
}
