//! A change to a tenant's keys, policies, secrets or previews.
//!
//! It is one transaction, with its request id and its audit event. It holds the tenant's row, so one
//! tenant's changes are made in turn, its counts are exact, and none follows its deletion. It makes no
//! call and takes no other connection meanwhile.

use berth_api::{
    Fault,
    name::Kind,
    policy::v1::{
        AuditEvent,
        audit_event::{self, Verdict},
    },
};
use berth_service::{Caller, Tenant};
use berth_store::{Database, Request, Result, Transaction, timestamp};
use time::OffsetDateTime;
use uuid::Uuid;

use crate::store::{
    audit::{self, Log},
    tenants,
};

pub struct Change {
    pub tenant: Tenant,
    pub request: Request,
    actor: String,
}

impl Change {
    pub fn new(caller: &Caller, tenant: Tenant, request: Request) -> Self {
        let actor = if *caller == Caller::Admin { "admin".into() } else { tenant.actor() };
        Self { tenant, request, actor }
    }

    /// One that another region has made, and this one follows.
    pub fn in_region(region: &str, tenant: Tenant) -> Self {
        Self { tenant, request: Request::none(), actor: format!("regions/{region}") }
    }

    pub async fn begin(&self, database: &Database, target: impl Into<Uuid>) -> Result<Transaction> {
        let mut transaction = database.begin(&self.request, target).await?;
        match tenants::hold(&mut transaction, self.tenant.uid).await? {
            true => Ok(transaction),
            false => Err(Fault::not_found(Kind::Tenant, &self.tenant.id).into()),
        }
    }

    pub fn event(&self, action: &str, kind: Kind, id: &str) -> AuditEvent {
        AuditEvent {
            time: timestamp(OffsetDateTime::now_utc()),
            kind: audit_event::Kind::Change.into(),
            verdict: Verdict::Allowed.into(),
            target: self.tenant.name(kind, id),
            action: action.into(),
            count: 1,
            actor: self.actor.clone(),
            ..AuditEvent::default()
        }
    }

    pub async fn commit(&self, mut transaction: Transaction, event: AuditEvent) -> Result<()> {
        audit::append(&mut transaction, &Log::of_changes(self.tenant.uid), vec![event]).await?;
        Ok(transaction.commit().await?)
    }
}
