//! What hosts tell the scheduler, and the way back to them.

use berth_api::{
    mesh::v1::host_mesh_service_client::HostMeshServiceClient,
    scheduler::v1::{Ending, ending::Cause},
};
use berth_service::{Peer, uid::SandboxUid};
use berth_store::Result;

use crate::{
    Scheduler,
    sandbox::ending,
    store::{
        hosts::{self, Registration},
        sandboxes::{self, State},
    },
};

impl Scheduler {
    pub async fn agent(&self, host: &str) -> Result<HostMeshServiceClient<Peer>> {
        let address = hosts::find(&self.database.pool, host).await?.address;
        Ok(HostMeshServiceClient::new(self.mesh.host_at(host, &address, None)?))
    }

    /// Postgres holds the wanted state, so what should run on the host and does not is started again.
    pub async fn register(&self, host: &Registration, running: &[SandboxUid]) -> Result<()> {
        hosts::register(&self.database.pool, host).await?;
        let ending = ending(Cause::HostRestarted, "its host went down");
        sandboxes::restart_missing(&self.database.pool, &host.id, running, ending).await?;
        self.redis.mark_alive(&host.id).await;
        Ok(())
    }

    /// Waits for the lock, so that a run that ends while its start is being recorded is not missed.
    pub async fn record_ending(&self, uid: SandboxUid, revision: u64, how: Ending) -> Result<()> {
        let _lock = self.database.lock(uid).await?;
        let sandbox = sandboxes::get(&self.database.pool, uid).await?;
        if let Some(sandbox) =
            sandbox.filter(|now| now.state == State::Running && now.revision == revision)
        {
            let how = ending(how.cause(), how.message);
            sandboxes::arrive(&self.database.pool, &sandbox, State::Stopped, Some(how)).await?;
        }
        Ok(())
    }
}
