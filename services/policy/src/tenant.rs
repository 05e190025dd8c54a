//! A tenant's life. A crash leaves it `Pending` or `Deleting`, and `settle` carries on from there.

use std::time::Duration;

use berth_api::{
    Fault,
    limits::{self, GIB, Labels, MIB, TIB},
    mesh::v1::{ForgetTenantRequest, LimitTenantRequest},
    name::Kind,
};
use berth_service::uid::{KeyUid, TenantUid};
use berth_store::{Lock, Request, Result, Update};
use secrecy::SecretString;

use crate::{
    Policy,
    error::Refusal,
    store::{
        keys,
        tenants::{self, State, TenantRow},
    },
};

const FIRST_KEY: &str = "default";
const DEFAULT_STORAGE: u64 = 100 * GIB;
/// A revoked key works for a few seconds more, and may still make something. So a deleted tenant
/// is swept once more after this long, and only then forgotten.
pub const LAST_SWEEP_AFTER: Duration = Duration::from_secs(15);

fn storage_limit(bytes: u64) -> Result<u64, Fault> {
    limits::size("storage_limit_bytes", bytes, DEFAULT_STORAGE, 64 * MIB..=1024 * TIB)
}

impl Policy {
    pub async fn create_tenant(
        &self,
        id: &str,
        labels: &Labels,
        storage_limit_bytes: u64,
        request: &Request,
    ) -> Result<(TenantRow, SecretString)> {
        let limit = storage_limit(storage_limit_bytes)?;
        let commit = async {
            let uid = TenantUid::generate();
            let mut transaction = self.database.begin(request, uid).await?;
            tenants::insert(&mut transaction, uid, id, labels, limit).await?;
            keys::insert(&mut transaction, KeyUid::generate(), uid, FIRST_KEY, &Labels::new())
                .await?;
            transaction.commit().await?;
            Ok(uid)
        };
        let uid = request.once(&self.database, commit).await?.target();
        let tenant = self.settle(uid, self.database.lock(uid).await?).await?;
        let tenant = tenant.ok_or_else(|| Fault::not_found(Kind::Tenant, id))?;
        let key = keys::find(&self.database.pool, uid, FIRST_KEY).await?;
        Ok((tenant, self.issue_token(key.uid).await?))
    }

    pub async fn update_tenant(
        &self,
        id: &str,
        update: &Update,
        storage_limit_bytes: Option<u64>,
        request: &Request,
    ) -> Result<TenantRow> {
        let limit = storage_limit_bytes.map(storage_limit).transpose()?;
        let commit = async {
            let uid = tenants::find(&self.database.pool, id).await?.uid;
            let lock = self.database.lock(uid).await?;
            update.check_etag(tenants::find(&self.database.pool, id).await?.update_time)?;
            let mut transaction = self.database.begin(request, uid).await?;
            tenants::update(&mut transaction, uid, update.labels.as_ref(), limit).await?;
            transaction.commit().await?;
            Ok((uid, lock))
        };
        let (uid, lock) = request.once_locked(&self.database, commit).await?;
        Ok(self.settle(uid, lock).await?.ok_or_else(|| Fault::not_found(Kind::Tenant, id))?)
    }

    pub async fn delete_tenant(&self, id: &str, force: bool, request: &Request) -> Result<()> {
        let commit = async {
            let tenant = tenants::find(&self.database.pool, id).await?.identity();
            if !force && let Some(kind) = self.anything_owned(&tenant).await? {
                return Err(Refusal::NotEmpty { tenant: tenant.id, kind }.into());
            }
            let mut transaction = self.database.begin(request, tenant.uid).await?;
            tenants::mark_deleting(&mut transaction, tenant.uid).await?;
            transaction.commit().await?;
            Ok(tenant.uid)
        };
        let uid = request.once(&self.database, commit).await?.target();
        self.redis.announce_revocation().await;
        self.settle(uid, self.database.lock(uid).await?).await.map(drop)
    }

    /// Returns the tenant, unless it is deleted.
    pub async fn settle(&self, uid: TenantUid, _lock: Lock) -> Result<Option<TenantRow>> {
        let Some(tenant) = tenants::get(&self.database.pool, uid).await? else { return Ok(None) };
        match tenant.state {
            State::Active => Ok(Some(tenant)),
            State::Pending => {
                let request = LimitTenantRequest {
                    tenant_uid: uid.into(),
                    storage_limit_bytes: tenant.storage_limit_bytes,
                };
                self.mesh.scheduler().limit_tenant(request).await?;
                tenants::mark_active(&self.database.pool, uid).await?;
                Ok(Some(tenant))
            }
            State::Deleting => {
                let last = time::OffsetDateTime::now_utc() >= tenant.update_time + LAST_SWEEP_AFTER;
                self.sweep(&tenant.identity()).await?;
                if last {
                    let request = ForgetTenantRequest { tenant_uid: uid.into() };
                    self.mesh.scheduler().forget_tenant(request).await?;
                    tenants::delete(&self.database.pool, uid).await?;
                }
                Ok(None)
            }
        }
    }
}
