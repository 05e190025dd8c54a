//! Removals that wait for their host. One leaves the queue only after the host has made it, so a
//! crash can only have it made twice.

use std::time::Duration;

use berth_api::{Reason, mesh::v1::discard_files_request::Removal};
use berth_store::{Error, Result};

use crate::{
    Scheduler,
    store::discards::{self, Discard},
};

/// How soon a removal is tried again when its host did not answer, and when it refused.
const RETRY_SILENT: Duration = Duration::from_secs(1);
const RETRY_REFUSED: Duration = Duration::from_secs(30);

impl Scheduler {
    pub async fn discard(&self, host: &str, removal: Removal) -> Result<()> {
        discards::insert(&self.database.pool, host, removal).await.map(drop)
    }

    /// Stops at the first that the host does not answer.
    pub async fn deliver_discards(&self, host: &str) -> Result<()> {
        for discard in discards::due(&self.database.pool, host).await? {
            self.deliver(discard).await?;
        }
        Ok(())
    }

    /// Fails only if the host did not answer. A removal that it refuses stays in the queue.
    pub async fn deliver(&self, Discard { number, request }: Discard) -> Result<()> {
        let (pool, host) = (&self.database.pool, &request.0.host);
        let remove = async {
            let mut agent = self.agent(host).await?;
            let removed = match request.0.removal.clone() {
                Some(Removal::Remove(files)) => agent.remove_files(files).await,
                Some(Removal::Disown(volume)) => agent.disown_volume(volume).await,
                Some(Removal::Tenant(tenant)) => agent.remove_tenant(tenant).await,
                None => return Err(Reason::Internal.because("a later release queued it").into()),
            };
            removed.map(drop).map_err(Error::from)
        };
        match self.briefly(host, remove).await {
            Err(error) if !error.is_final() => {
                discards::postpone(pool, number, RETRY_SILENT).await?;
                Err(error)
            }
            // Not found is the tenant, whose files all go by a removal of their own.
            Err(error) if error.reason() != Reason::NotFound => {
                tracing::warn!(host, %error, "a host refused a removal");
                discards::postpone(pool, number, RETRY_REFUSED).await
            }
            _ => discards::delete(pool, number).await,
        }
    }
}
