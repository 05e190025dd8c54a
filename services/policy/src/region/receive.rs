//! Each arrival is a change like any other, in one transaction, which ends by taking the stamp that
//! it came with in the place of a new one.

use berth_api::{
    Fault, Reason,
    mesh::v1::{Sender, ShareRequest, SharedKey, share_request::Item},
    name::Kind,
};
use berth_keys::TenantKey;
use berth_service::uid::{KeyUid, PolicyUid, SandboxUid, SecretUid, TenantUid};
use berth_store::{Result, time_in};
use sqlx::{PgConnection, types::Json};

use super::{EFFECT, KEY, POLICY, SECRET, if_found};
use crate::{
    Policy,
    change::Change,
    error::Refusal,
    policy::compile,
    store::{
        effects::{self, Effect},
        keys::{self, Key, Limits},
        policies,
        secrets::{self, Sealed},
        stamps::{self, Subject, TENANT},
        tenants,
    },
};

impl Policy {
    pub async fn receive(&self, request: ShareRequest) -> Result<()> {
        let ShareRequest { sender, kind, id, stamp, item } = request;
        if kind == TENANT {
            let Sender { region, tenant_uid } = sender.unwrap_or_default();
            let new = if let Some(Item::Tenant(new)) = item { Some(new) } else { None };
            return self.receive_tenant(TenantUid::parse(&tenant_uid)?, &region, stamp, new).await;
        }
        let (tenant, region) = self.outbox.admit(sender).await?;
        let (pool, subject) = (&self.database.pool, Subject { tenant, kind: &kind, id: &id });
        if stamps::get(pool, subject).await? >= Some(stamp) {
            return Ok(());
        }
        let row = tenants::get(pool, tenant)
            .await?
            .ok_or_else(|| Fault::not_found(Kind::Tenant, tenant))?;
        let change = Change::in_region(&region, row.identity());
        let key = match item {
            Some(Item::Secret(_) | Item::Effect(_)) => Some(self.tenant_key(tenant).await?),
            _ => None,
        };
        let doomed = match (&*kind, &item) {
            (POLICY, None) => if_found(policies::find(pool, tenant, &id).await)?,
            _ => None,
        };
        let _closed = match &doomed {
            None => None,
            Some(policy) => match self.close_policy(tenant, policy).await {
                // Its sandboxes here must not be left with none.
                Err(error) if error.reason() == Reason::PolicyInUse => return Ok(()),
                closed => Some(closed?),
            },
        };

        let mut transaction = change.begin(&self.database, tenant).await?;
        // An effect's claim takes its row, and not the tenant's.
        let effect = if kind == EFFECT {
            if_found(effects::find(&mut *transaction, tenant, &id).await)?
        } else {
            None
        };
        if stamps::get(&mut *transaction, subject).await? >= Some(stamp) {
            return Ok(());
        }
        let action = if item.is_some() { "update" } else { "delete" };
        let Some(Item::Effect(new)) = item else {
            let kind = apply(&mut transaction, subject, item, key.as_ref()).await?;
            stamps::set(&mut transaction, subject, stamp).await?;
            change.commit(transaction, change.event(action, kind, &id)).await?;
            if kind == Kind::Key {
                self.redis.announce_revocation().await;
            }
            return Ok(());
        };
        let arrived =
            Effect::arrive((tenant, &id), new, effect, &key.ok_or(Refusal::NoMasterKey)?)?;
        if let Some(effect) = &arrived {
            effects::put(&mut transaction, effect).await?;
        }
        stamps::set(&mut transaction, subject, stamp).await?;
        if arrived.is_none() {
            // So that what is known here wins there too.
            stamps::renew(&mut transaction, subject).await?;
        }
        Ok(transaction.commit().await?)
    }
}

async fn apply(
    connection: &mut PgConnection,
    Subject { tenant, kind, id }: Subject<'_>,
    item: Option<Item>,
    key: Option<&TenantKey>,
) -> Result<Kind> {
    let kind = match kind {
        KEY => {
            if_found(keys::delete(connection, tenant, id).await)?;
            if let Some(Item::Key(new)) = item {
                put_key(connection, tenant, id, new).await?;
            }
            return Ok(Kind::Key);
        }
        SECRET => {
            if_found(secrets::delete(connection, tenant, id).await)?;
            if let (Some(Item::Secret(new)), Some(key)) = (item, key) {
                let sealed =
                    Sealed::new(key, SecretUid::parse(&new.uid)?, id, new.version, &new.value);
                secrets::put(connection, tenant, &sealed, Some(&new.labels)).await?;
            }
            Kind::Secret
        }
        POLICY => {
            match (policies::get(connection, tenant, id).await?, item) {
                (old, Some(Item::Policy(mut rules))) => {
                    let uid = PolicyUid::parse(&std::mem::take(&mut rules.uid))?;
                    let labels = std::mem::take(&mut rules.labels);
                    let version = std::mem::take(&mut rules.version).cast_signed();
                    compile(&rules).map_err(|problem| Fault::invalid("policy", problem))?;
                    // Its sandboxes here know it by its uid, and a version never changes.
                    let (uid, version) = old.map_or((uid, version), |old| {
                        (old.uid, version.max(old.version + i64::from(old.rules.0 != rules)))
                    });
                    policies::put(connection, tenant, (uid, id), &labels, version, &rules).await?;
                }
                (Some(old), _) => policies::delete(connection, old.uid, id).await?,
                (None, _) => {}
            }
            Kind::Policy
        }
        _ => return Err(Fault::invalid("kind", "this region's release does not know it").into()),
    };
    tenants::revise(connection, tenant).await.map(|()| kind)
}

async fn put_key(
    connection: &mut PgConnection,
    tenant: TenantUid,
    id: &str,
    new: SharedKey,
) -> Result<()> {
    let shown = new.key.unwrap_or_default();
    let key = Key {
        uid: KeyUid::parse(&shown.uid)?,
        id: id.into(),
        labels: Json(shown.labels),
        create_time: time_in("create_time", shown.create_time.unwrap_or_default())?,
        limits: Limits {
            read_only: shown.read_only,
            expire_time: shown.expire_time.map(|it| time_in("expire_time", it)).transpose()?,
            sandbox_id: Some(shown.sandbox).filter(|id| !id.is_empty()),
            sandbox_uid: SandboxUid::parse_optional(&new.sandbox_uid)?,
        },
    };
    keys::insert(connection, key.uid, tenant, id, &key.labels, &key.limits).await?;
    keys::add_tokens(connection, &key, &Vec::from_iter(new.token_hashes.iter().map(AsRef::as_ref)))
        .await
}
