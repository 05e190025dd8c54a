//! What hosts tell the scheduler, and the way back to them.

mod discard;
mod drain;
mod lease;
mod orders;

use std::time::Duration;

use berth_api::{
    mesh::v1::{StrandVolumesRequest, host_mesh_service_client::HostMeshServiceClient},
    scheduler::v1::{Ending, ending::Cause},
};
use berth_service::{
    Peer, step,
    uid::{self, SandboxUid},
};
use berth_store::Result;

pub use self::lease::{Leases, parse_lease};
use crate::{
    Scheduler,
    error::Refusal,
    sandbox::ending,
    store::{
        hosts::{self, Host, Registration},
        leases,
        sandboxes::{self, Sandbox, State},
    },
};

/// How long a call waits for what the background can also do, by whether the host is silent.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_WITH_SILENT: Duration = Duration::from_secs(1);

impl Scheduler {
    /// A lost host is only away as far as a plan's step can tell, so that the step undoes nothing
    /// and leaves the plan to [`Self::advance`].
    pub async fn agent(&self, host: &str) -> Result<HostMeshServiceClient<Peer>> {
        self.agent_at(&self.reachable(host).await?)
    }

    pub async fn reachable(&self, host: &str) -> Result<Host> {
        match hosts::find(&self.database.pool, host).await? {
            away if away.traits.lost || away.traits.stranding => {
                Err(Refusal::HostAway(away.id).into())
            }
            found => Ok(found),
        }
    }

    pub fn agent_at(&self, host: &Host) -> Result<HostMeshServiceClient<Peer>> {
        Ok(HostMeshServiceClient::new(self.mesh.host_at(&host.id, &host.address, None)?))
    }

    /// Gives up on `call` before a host that does not answer can hold anybody up for long.
    pub async fn briefly(&self, host: &str, call: impl Future<Output = Result<()>>) -> Result<()> {
        let silent = self.fleet.peek(host, |host| host.silent) == Some(true);
        let patience = if silent { PATIENCE_WITH_SILENT } else { PATIENCE };
        let answered = tokio::time::timeout(patience, call).await;
        answered.unwrap_or_else(|_| Err(Refusal::HostAway(host.into()).into()))
    }

    /// For the rest of the mesh, to which a deleted host is as a lost one.
    pub async fn locate(&self, host: &str) -> Result<Host> {
        match hosts::get(&self.database.pool, host).await?.filter(|found| !found.traits.lost) {
            None => Err(Refusal::HostLost(host.into()).into()),
            Some(found) if found.traits.stranding => Err(Refusal::HostAway(found.id).into()),
            Some(found) => Ok(found),
        }
    }

    /// Postgres holds the wanted state, so what should run on the host and does not is started again.
    /// With a new pool all that it held is stranded instead. A crash before the volume service knows
    /// that leaves the host taking no work, until its agent asks again.
    pub async fn register(&self, host: &Registration, running: &[SandboxUid]) -> Result<()> {
        self.redis.mark_alive(&host.id).await;
        let mut transaction = self.database.pool.begin().await?;
        let old = hosts::lock(&mut transaction, &host.id).await?.map(|old| old.pool_uid);
        let lost =
            old.filter(|old| !old.is_empty() && !["", old].contains(&host.pool_uid.as_str()));
        let new_pool = lost.is_some();
        let stranding = hosts::register(&mut transaction, host, new_pool, self.leases.term).await?;
        if let Some(lost) = lost {
            leases::strand(&mut transaction, &host.id, &lost, &host.pool_uid, went_down()).await?;
        } else {
            leases::realign(&mut transaction, &host.id, running, went_down()).await?;
        }
        transaction.commit().await?;
        if stranding { self.strand_volumes(&host.id).await } else { Ok(()) }
    }

    /// Under a lock, so that a second attempt cannot strand what came after the first.
    async fn strand_volumes(&self, id: &str) -> Result<()> {
        step("register.stranded")?;
        let pool = &self.database.pool;
        let uid = hosts::find(pool, id).await?.uid;
        let _lock = self.database.lock(uid::derive(uid, "strand")).await?;
        let host = hosts::find(pool, id).await?;
        if host.traits.stranding {
            let (lost_pool_uid, pool_uid) = (host.lost_pool.clone(), host.pool_uid.clone());
            let request = StrandVolumesRequest { host: id.into(), lost_pool_uid, pool_uid };
            self.mesh.volumes().strand_volumes(request).await?;
            hosts::end_stranding(pool, &host).await?;
        }
        Ok(())
    }

    /// Waits for the lock, so that a run that ends while its start is being recorded is not missed.
    pub async fn record_ending(
        &self,
        host: &str,
        uid: SandboxUid,
        revision: u64,
        how: Ending,
    ) -> Result<()> {
        let pool = &self.database.pool;
        let current = |now: &Sandbox| now.host == host && now.revision == revision;
        // Looked at first as well, so that a stale report does not wait for a whole move.
        if !sandboxes::get(pool, uid).await?.is_some_and(|now| current(&now)) {
            return Ok(());
        }
        let _lock = self.database.lock(uid).await?;
        let sandbox = sandboxes::get(pool, uid).await?;
        if let Some(sandbox) = sandbox.filter(|now| now.state == State::Running && current(now)) {
            let how = ending(how.cause(), how.message);
            sandboxes::arrive(pool, &sandbox, State::Stopped, Some(how)).await?;
        }
        Ok(())
    }
}

fn went_down() -> Ending {
    ending(Cause::HostRestarted, "its host went down")
}
