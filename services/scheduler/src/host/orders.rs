//! What an operator does to a host. Each order is one transaction, with its request id in it.

use berth_api::{Fault, mesh::v1::CountVolumesRequest, name::Kind};
use berth_store::{Attempt, Request, Result};
use uuid::Uuid;

use crate::{
    Scheduler,
    store::hosts::{self, Counted, Order},
};

impl Scheduler {
    /// The request is recorded under `target`. Returns whether this was its first attempt.
    pub async fn order(
        &self,
        id: &str,
        order: Order,
        target: Uuid,
        request: &Request,
    ) -> Result<bool> {
        let commit = async {
            let mut transaction = self.database.begin(request, target).await?;
            hosts::order(&mut transaction, id, order).await?;
            Ok(transaction.commit().await?)
        };
        Ok(matches!(request.once(&self.database, commit).await?, Attempt::First(())))
    }

    /// What was queued for the host goes with it.
    pub async fn forget_host(&self, id: &str, request: &Request) -> Result<()> {
        let refuse = |why: String| Err(Fault::not_ready(Kind::Host, id, why).into());
        let commit = async {
            let Counted { host, sandboxes } = hosts::find_counted(&self.database.pool, id).await?;
            if !host.traits.lost && !host.drained {
                return refuse("neither lost nor drained; drain it first".into());
            }
            let count = CountVolumesRequest { host: id.into() };
            let volumes = self.mesh.volumes().count_volumes(count).await?.into_inner().volumes;
            if sandboxes > 0 || volumes > 0 {
                return refuse(format!(
                    "not empty (sandboxes: {sandboxes}, volumes: {volumes}); drain it, or delete them"
                ));
            }
            let mut transaction = self.database.begin(request, host.uid).await?;
            if !hosts::delete(&mut transaction, host.uid).await? {
                return refuse("in use again, or a sandbox is on its way there".into());
            }
            Ok(transaction.commit().await?)
        };
        request.once(&self.database, commit).await.map(drop)
    }
}
