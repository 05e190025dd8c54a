//! Changing labels, which involves no host.

use berth_api::{Fault, name::Kind};
use berth_service::uid::TenantUid;
use berth_store::{Request, Result, Update};

use crate::{
    Scheduler,
    store::sandboxes::{self, Sandbox},
};

impl Scheduler {
    pub async fn update(
        &self,
        tenant: TenantUid,
        id: &str,
        update: &Update,
        request: &Request,
    ) -> Result<Sandbox> {
        let commit = async {
            let (sandbox, _lock) = self.find_locked(tenant, id).await?;
            update.check_etag(sandbox.update_time)?;
            let mut transaction = self.database.begin(request, sandbox.uid).await?;
            sandboxes::set_labels(&mut transaction, sandbox.uid, update.labels.as_ref()).await?;
            transaction.commit().await?;
            Ok(sandbox.uid)
        };
        let uid = request.once(&self.database, commit).await?.target();
        let updated = sandboxes::get(&self.database.pool, uid).await?;
        Ok(updated.ok_or_else(|| Fault::not_found(Kind::Sandbox, id))?)
    }
}
