//! Policies and their versions. A version is checked whole before it is stored, and never changes.

use std::collections::BTreeSet;

use berth_api::{
    Fault,
    limits::Labels,
    mesh::v1::ListBoundRequest,
    name::Kind,
    policy::v1::{self as api, AuditEvent},
};
use berth_rules::{DOCUMENT_BYTES, Egress, Problem, Scope};
use berth_service::uid::{PolicyUid, TenantUid};
use berth_store::{Attempt, Lock, Result, Update};
use prost::Message;

use crate::{
    Policy,
    change::Change,
    error::Refusal,
    secret::Values,
    store::{
        policies::{self, Version},
        secrets, tenants,
    },
};

const POLICIES_PER_TENANT: i64 = 1000;
/// So that a grant fits in a message.
const SECRETS_PER_POLICY: usize = 32;
/// So that an issuer's certificate, which lists them, fits in a TLS handshake.
const INSPECTED_DOMAINS: usize = 200;

/// A policy as it is to be.
pub struct Draft<'a> {
    pub id: &'a str,
    pub labels: Labels,
    pub update: Update,
    /// Only `egress`, `scope` and `require_handoff`.
    pub rules: api::Policy,
}

impl Policy {
    /// `refuse` says where a problem is in what the caller wrote.
    pub async fn apply_policy(
        &self,
        change: &Change,
        draft: Draft<'_>,
        refuse: impl Fn(Problem) -> Fault,
    ) -> Result<Version> {
        let (tenant, Draft { id, labels, update, rules }) = (change.tenant.uid, draft);
        let egress = compile(&rules).map_err(&refuse)?;
        let commit = async {
            let key = match egress.inspected_domains().is_empty() {
                true => None,
                false => Some(self.tenant_key(tenant).await?),
            };
            let mut transaction = change.begin(&self.database, tenant).await?;
            if let Some(key) = key {
                let sealed = secrets::sealed(&mut transaction, tenant, &egress).await?;
                let values = sealed.into_iter().map(|secret| secret.open(&key));
                check_credentials(&egress, &values.collect::<Result<_, _>>()?).map_err(&refuse)?;
            }
            let (action, uid, version) = match policies::get(&mut transaction, tenant, id).await? {
                Some(old) => {
                    update.check_etag(old.update_time)?;
                    let same = old.rules.0 == rules;
                    if same && old.labels.0 == labels {
                        transaction.commit().await?;
                        return Ok(old);
                    }
                    ("update", old.uid, old.version + i64::from(!same))
                }
                None if update.has_etag() => return Err(Fault::not_found(Kind::Policy, id).into()),
                None if policies::count(&mut transaction, tenant).await? >= POLICIES_PER_TENANT => {
                    return Err(Refusal::TooMany(Kind::Policy, POLICIES_PER_TENANT).into());
                }
                None => ("create", PolicyUid::generate(), 1),
            };
            let new = policies::put(&mut transaction, tenant, (uid, id), &labels, version, &rules);
            let new = new.await?;
            tenants::revise(&mut transaction, tenant).await?;
            change.commit(transaction, event(change, action, &new)).await?;
            Ok(new)
        };
        match change.request.once(&self.database, commit).await? {
            Attempt::First(policy) => Ok(policy),
            Attempt::Repeat(_) => policies::find(&self.database.pool, tenant, id).await,
        }
    }

    pub async fn delete_policy(&self, change: &Change, id: &str) -> Result<()> {
        let tenant = change.tenant.uid;
        let commit = async {
            let old = policies::find(&self.database.pool, tenant, id).await?;
            let _lock = self.close_policy(tenant, &old).await?;
            let mut transaction = change.begin(&self.database, old.uid).await?;
            policies::delete(&mut transaction, old.uid, id).await?;
            tenants::revise(&mut transaction, tenant).await?;
            change.commit(transaction, event(change, "delete", &old)).await
        };
        change.request.once(&self.database, commit).await.map(drop)
    }

    /// Fails if a sandbox has it, and otherwise keeps any from getting it while the lock lasts.
    ///
    /// The scheduler commits a binding and then asks about its policy. This marks the policy and
    /// then asks about its bindings. So one of the two always sees the other.
    pub async fn close_policy(&self, tenant: TenantUid, policy: &Version) -> Result<Lock> {
        let lock = self.database.lock(policy.uid).await?;
        policies::mark_closing(&self.database.pool, policy.uid, true).await?;
        let request = ListBoundRequest {
            tenant_uid: tenant.into(),
            policy_uid: policy.uid.into(),
            ..Default::default()
        };
        let sandboxes = self.mesh.scheduler().list_bound(request).await?.into_inner().sandbox_ids;
        if sandboxes.is_empty() {
            return Ok(lock);
        }
        Err(Refusal::InUse { policy: policy.id.clone(), sandboxes }.into())
    }

    pub async fn policy_uid(&self, tenant: TenantUid, id: &str) -> Result<PolicyUid> {
        loop {
            let policy = policies::find(&self.database.pool, tenant, id).await?;
            if !policy.closing {
                return Ok(policy.uid);
            }
            self.outwait_delete(policy.uid).await?;
        }
    }

    /// Returns once a delete that has begun has ended, either way.
    pub async fn outwait_delete(&self, uid: PolicyUid) -> Result<()> {
        if policies::is_closing(&self.database.pool, uid).await? {
            let _lock = self.database.lock(uid).await?;
            policies::mark_closing(&self.database.pool, uid, false).await?;
        }
        Ok(())
    }
}

fn event(change: &Change, action: &str, policy: &Version) -> AuditEvent {
    AuditEvent {
        policy: policy.id.clone(),
        policy_version: policy.version.cast_unsigned(),
        ..change.event(action, Kind::Policy, &policy.id)
    }
}

pub fn compile(rules: &api::Policy) -> Result<Egress, Problem> {
    if rules.encoded_len() > DOCUMENT_BYTES {
        return Err(Problem::new("policy", format!("its rules may have {DOCUMENT_BYTES} bytes")));
    }
    let egress = Egress::compile(&rules.egress)?;
    rules.scope.iter().try_for_each(|scope| Scope::compile(scope).map(drop))?;
    let mut named = BTreeSet::new();
    for (field, id) in egress.secrets() {
        if named.insert(id) && named.len() > SECRETS_PER_POLICY {
            let cause = format!("a policy may name {SECRETS_PER_POLICY} secrets");
            return Err(Problem::new(field, cause));
        }
    }
    if egress.inspected_domains().len() > INSPECTED_DOMAINS {
        let cause = format!(
            "{INSPECTED_DOMAINS} hosts may have `methods`, `paths`, `inject`, `effect` or `model`"
        );
        return Err(Problem::new("egress", cause));
    }
    Ok(egress)
}

fn check_credentials(egress: &Egress, values: &Values) -> Result<(), Problem> {
    for (position, rule) in egress.rules().iter().enumerate() {
        if let Some(credential) = &rule.credential {
            let rendered = credential.render(|id| values.get(id).map(AsRef::as_ref));
            rendered.map_err(|why| Problem::new(format!("egress[{position}].inject"), why))?;
        }
    }
    egress.check_size(|id| values.get(id).map(AsRef::as_ref))
}
