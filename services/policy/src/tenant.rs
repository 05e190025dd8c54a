//! A tenant's life. A crash leaves it `Pending` or `Deleting`, and `settle` carries on from there.

use std::time::Duration;

use berth_api::{
    Fault, Reason,
    common::v1::{Quota, Residency, Runtime},
    limits::{self, GIB, Labels, MIB, TIB},
    mesh::v1::{DestroyTenantRequest, ForgetTenantRequest, LimitTenantRequest},
    name::Kind,
    policy::v1 as api,
};
use berth_service::{
    Caller, Tenant,
    uid::{KeyUid, TenantUid},
};
use berth_store::{Lock, Request, Result, Update, etag, timestamp};
use secrecy::SecretString;
use sqlx::PgConnection;

use crate::{
    Policy,
    change::Change,
    error::Refusal,
    store::{
        keys::{self, Limits},
        stamps::{self, Subject},
        tenants::{self, Settings, State, TenantRow},
    },
};

const FIRST_KEY: &str = "default";
const DEFAULT_STORAGE: u64 = 100 * GIB;
/// A revoked key works for a few seconds more, and may still make something. So a deleted tenant
/// is swept once more after this long, and only then forgotten.
pub const LAST_SWEEP_AFTER: Duration = Duration::from_secs(15);
/// How long a tenant's lock is kept for the object store. The key goes first, and the snapshot
/// service carries on with the rest.
const DESTROYING: Duration = Duration::from_secs(10);

fn check_quota(quota: &Quota) -> Result<(), Fault> {
    if !quota.cpus.is_finite() || quota.cpus < 0.0 {
        return Err(Fault::invalid(
            "quota.cpus",
            "must be a number of cores, or zero for no limit",
        ));
    }
    match i64::try_from(quota.memory_bytes) {
        Ok(_) => Ok(()),
        Err(_) => Err(Fault::invalid("quota.memory_bytes", "is too large; zero means no limit")),
    }
}

/// All of them, set or not.
impl TryFrom<api::Tenant> for Settings {
    type Error = Fault;

    fn try_from(tenant: api::Tenant) -> Result<Self, Fault> {
        Ok(Self {
            labels: Some(tenant.labels),
            storage_limit_bytes: Some(tenant.storage_limit_bytes),
            quota: Some(tenant.quota.unwrap_or_default()),
            runtime: Some(Runtime::asked(tenant.runtime)?),
            residency: Some(tenant.residency.unwrap_or_default()),
        })
    }
}

impl From<TenantRow> for api::Tenant {
    fn from(tenant: TenantRow) -> Self {
        Self {
            name: format!("tenants/{}", tenant.id),
            uid: tenant.uid.into(),
            labels: tenant.labels.0,
            create_time: timestamp(tenant.create_time),
            etag: etag(tenant.update_time),
            storage_limit_bytes: tenant.storage_limit_bytes,
            runtime: tenant.runtime,
            quota: Some(tenant.quota.0).filter(|quota| *quota != Default::default()),
            residency: Some(tenant.residency.0).filter(|it| *it != Default::default()),
        }
    }
}

impl Policy {
    fn check_settings(&self, asked: Settings) -> Result<Settings, Fault> {
        let limit = |bytes| {
            limits::size("storage_limit_bytes", bytes, DEFAULT_STORAGE, 64 * MIB..=1024 * TIB)
        };
        asked.quota.iter().try_for_each(check_quota)?;
        Ok(Settings {
            storage_limit_bytes: asked.storage_limit_bytes.map(limit).transpose()?,
            residency: asked.residency.map(|it| self.outbox.regions.check(it)).transpose()?,
            ..asked
        })
    }

    pub async fn create_tenant(
        &self,
        id: &str,
        settings: Settings,
        request: &Request,
    ) -> Result<(TenantRow, SecretString)> {
        let settings = self.check_settings(settings)?;
        let commit = async {
            let uid = TenantUid::generate();
            let mut transaction = self.database.begin(request, uid).await?;
            tenants::insert(&mut transaction, uid, id).await?;
            self.set_tenant(&mut transaction, uid, &settings).await?;
            let (key, unlimited) = (KeyUid::generate(), Limits::default());
            keys::insert(&mut transaction, key, uid, FIRST_KEY, &Labels::new(), &unlimited).await?;
            let change = Change::new(&Caller::Admin, Tenant::new(uid, id), request.clone());
            change.commit(transaction, change.event("create", Kind::Key, FIRST_KEY)).await?;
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
        settings: Settings,
        request: &Request,
    ) -> Result<TenantRow> {
        let settings = self.check_settings(settings)?;
        let commit = async {
            let uid = tenants::find(&self.database.pool, id).await?.uid;
            let lock = self.database.lock(uid).await?;
            update.check_etag(tenants::find(&self.database.pool, id).await?.update_time)?;
            let mut transaction = self.database.begin(request, uid).await?;
            self.set_tenant(&mut transaction, uid, &settings).await?;
            transaction.commit().await?;
            Ok((uid, lock))
        };
        let (uid, lock) = request.once_locked(&self.database, commit).await?;
        if settings.quota.is_some() {
            // Gateways keep the rate limit with each key.
            self.redis.announce_revocation().await;
        }
        Ok(self.settle(uid, lock).await?.ok_or_else(|| Fault::not_found(Kind::Tenant, id))?)
    }

    /// Also tells the regions that it had, and those that it has now.
    pub async fn set_tenant(
        &self,
        transaction: &mut PgConnection,
        uid: TenantUid,
        new: &Settings,
    ) -> Result<()> {
        if let Some(tenant) = tenants::update(transaction, uid, new).await? {
            stamps::renew(transaction, Subject::tenant(uid)).await?;
            self.outbox.direct(transaction, uid, &tenant.residency.0).await?;
            stamps::renew(transaction, Subject::tenant(uid)).await?;
        }
        if new.residency.is_some()
            && let Some(stamp) = stamps::get(&mut *transaction, Subject::tenant(uid)).await?
        {
            tenants::stamp_residency(transaction, uid, stamp).await?;
        }
        Ok(())
    }

    pub async fn delete_tenant(&self, id: &str, force: bool, request: &Request) -> Result<()> {
        let commit = async {
            let row = tenants::find(&self.database.pool, id).await?;
            let tenant = row.identity();
            if !force && row.residency.0.regions.len() > 1 {
                return Err(Refusal::SeveralRegions(tenant.id).into());
            } else if !force && let Some(kind) = self.anything_owned(&tenant).await? {
                return Err(Refusal::NotEmpty { tenant: tenant.id, kind }.into());
            }
            let mut transaction = self.database.begin(request, tenant.uid).await?;
            self.begin_deleting(&mut transaction, tenant.uid).await?;
            transaction.commit().await?;
            Ok(tenant.uid)
        };
        let uid = request.once(&self.database, commit).await?.target();
        self.redis.announce_revocation().await;
        self.settle(uid, self.database.lock(uid).await?).await.map(drop)
    }

    /// Its other regions are told this, and nothing after it.
    pub async fn begin_deleting(
        &self,
        transaction: &mut PgConnection,
        uid: TenantUid,
    ) -> Result<()> {
        let subject = Subject::tenant(uid);
        tenants::hold(transaction, uid).await?;
        stamps::renew(transaction, subject).await?;
        self.outbox.direct(transaction, uid, &Residency::default()).await?;
        if stamps::get(&mut *transaction, subject).await?.is_some() {
            stamps::set(transaction, subject, stamps::FOR_GOOD).await?;
        }
        tenants::mark_deleting(transaction, uid).await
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
                    quota: Some(tenant.quota.0),
                    runtime: tenant.runtime,
                };
                self.mesh.scheduler().limit_tenant(request).await?;
                self.spread_residency(uid, Some(&tenant.residency.0)).await?;
                tenants::mark_active(&self.database.pool, uid).await?;
                Ok(Some(tenant))
            }
            State::Deleting => {
                // First, or the sweep's deletions would be sent to regions that do their own.
                self.spread_residency(uid, None).await?;
                let last = time::OffsetDateTime::now_utc() >= tenant.update_time + LAST_SWEEP_AFTER;
                let swept = self.sweep(&tenant.identity()).await;
                // Neither a host nor a store that is down holds up the other's part.
                let destroyed = self.destroy(uid).await;
                swept?;
                if last {
                    let request = ForgetTenantRequest { tenant_uid: uid.into() };
                    self.mesh.scheduler().forget_tenant(request).await?;
                }
                match destroyed {
                    Ok(()) if last => tenants::delete(&self.database.pool, uid).await?,
                    Ok(()) => {}
                    Err(error) => {
                        tracing::warn!(%uid, %error, "a tenant's stored data is left for later")
                    }
                }
                Ok(None)
            }
        }
    }

    /// Destroys the tenant's key, and all that it has in the object store. Nothing of a deleted
    /// tenant's is promised any more, so this need not wait for the last sweep.
    pub async fn destroy(&self, uid: TenantUid) -> Result<(), Fault> {
        let mut snapshots = self.mesh.snapshots();
        let destroy = snapshots.destroy_tenant(DestroyTenantRequest { tenant_uid: uid.into() });
        let answer = tokio::time::timeout(DESTROYING, destroy).await;
        answer.map_err(|_| Reason::DeadlineExceeded.because("it is still being deleted"))??;
        Ok(())
    }
}
