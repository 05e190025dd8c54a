//! Reading a log. Its events are numbered in the order of their commits and with no holes, so a
//! reader keeps only a number. Where events after that are no longer kept, it gets their count.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use berth_api::{
    Fault, Reason,
    name::Kind,
    policy::v1::{AuditEvent, audit_event},
};
use berth_service::Tenant;
use berth_store::{Deadline, Result, Subscription};
use sqlx::PgPool;
use uuid::Uuid;

use crate::{
    Policy,
    error::Refusal,
    store::audit::{self, Log},
};

/// A watch marks its log as awaited once, so the mark of one that is gone runs out by itself.
const LIFETIME: Duration = Duration::from_mins(5);
const BATCH: usize = 100;

#[derive(Clone, Copy)]
pub struct Cursor {
    log: Uuid,
    number: i64,
}

impl Cursor {
    pub fn parse(field: &str, text: &str) -> Result<Option<Self>, Fault> {
        let parse = |(log, number): (&str, &str)| {
            Some(Self { log: log.parse().ok()?, number: number.parse().ok()? })
        };
        match text.split_once('-').and_then(parse) {
            None if !text.is_empty() => Err(Fault::invalid(field, "no audit call gave it")),
            cursor => Ok(cursor),
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.log.simple(), self.number)
    }
}

/// A place in a log.
pub struct Reading {
    pool: PgPool,
    tenant: Tenant,
    log: Log,
    /// `None` is before the first event.
    after: Option<i64>,
}

pub struct Watch {
    reading: Reading,
    subscription: Subscription,
    end: Deadline,
    unsent: std::vec::IntoIter<AuditEvent>,
}

impl Policy {
    /// With no `sandbox`, the tenant's changes. A cursor stays with the sandbox that it came from,
    /// even if another has taken its name.
    pub async fn open_audit(
        &self,
        tenant: Tenant,
        sandbox: Option<&str>,
        cursor: Option<Cursor>,
    ) -> Result<Reading> {
        let pool = self.database.pool.clone();
        let own = self.limits_of_caller(&tenant).await?;
        let of = |uid, id: &str| Log { uid, tenant_uid: tenant.uid, sandbox_id: id.into() };
        let log = match (sandbox, own.sandbox_id.zip(own.sandbox_uid)) {
            (Some(id), Some((own, uid))) if id == own => of(uid.into(), id),
            (_, Some((own, _))) => return Err(Refusal::OtherSandbox(own).into()),
            (None, None) => Log::of_changes(tenant.uid),
            (Some(id), None) => {
                let known = audit::named(&pool, tenant.uid, id, cursor.map(|it| it.log)).await?;
                match known.filter(|&uid| cursor.is_some_and(|cursor| cursor.log == uid)) {
                    Some(uid) => of(uid, id),
                    None => match (self.sandbox_uid(tenant.uid, id).await, known) {
                        (Err(fault), Some(last)) if fault.reason == Reason::NotFound => {
                            of(last, id)
                        }
                        (uid, _) => of(uid?.into(), id),
                    },
                }
            }
        };
        if cursor.is_some_and(|cursor| cursor.log != log.uid) {
            return Err(Refusal::CursorExpired.into());
        }
        Ok(Reading { pool, tenant, log, after: cursor.map(|cursor| cursor.number) })
    }

    pub async fn watch_audit(&self, mut reading: Reading) -> Result<Watch> {
        let end = Deadline::after(LIFETIME);
        let subscription = self.notices.watch_one(reading.tenant.uid, reading.log.uid)?;
        audit::mark_awaited(&reading.pool, &reading.log, LIFETIME).await?;
        let unsent = reading.next(BATCH).await?.0.into_iter();
        Ok(Watch { reading, subscription, end, unsent })
    }
}

impl Reading {
    /// At most `most` events, and whether others follow.
    pub async fn next(&mut self, most: usize) -> Result<(Vec<AuditEvent>, bool)> {
        let read = audit::read(&self.pool, &self.log, self.after, most).await?;
        let known = read.as_ref().map(|read| read.origin..=read.last);
        if self.after.is_some_and(|after| !known.is_some_and(|known| known.contains(&after))) {
            return Err(Refusal::CursorExpired.into());
        }
        let Some(read) = read else { return Ok((Vec::new(), false)) };
        let (mut end, mut events) = (self.after.unwrap_or(read.origin), Vec::new());
        let gap =
            (end < read.dropped).then(|| (read.dropped, gap(read.dropped - end, &read.events)));
        let kept = (end.max(read.dropped) + 1..).zip(read.events);
        for (number, mut event) in gap.into_iter().chain(kept).take(most) {
            event.cursor = Cursor { log: self.log.uid, number }.to_string();
            if !self.log.sandbox_id.is_empty() {
                event.sandbox = self.tenant.name(Kind::Sandbox, &self.log.sandbox_id);
                event.sandbox_uid = self.log.uid.into();
            }
            events.push(event);
            end = number;
        }
        self.after = Some(end);
        Ok((events, end < read.last))
    }
}

/// Stands for the `count` events that came just before those that are `kept`.
fn gap(count: i64, kept: &[AuditEvent]) -> AuditEvent {
    AuditEvent {
        time: kept.first().map_or_else(|| Some(SystemTime::now().into()), |next| next.time),
        kind: audit_event::Kind::Dropped.into(),
        message: "these events are no longer kept".into(),
        count: count.cast_unsigned(),
        ..AuditEvent::default()
    }
}

impl Watch {
    /// A watch ends only with an error.
    pub async fn next(&mut self) -> Result<AuditEvent> {
        while !self.end.has_passed() {
            if let Some(event) = self.unsent.next() {
                return Ok(event);
            }
            self.unsent = self.reading.next(BATCH).await?.0.into_iter();
            if self.unsent.len() == 0 {
                self.subscription.changed(self.end).await;
            }
        }
        let advice = "a watch lasts 5 minutes; watch again from the last cursor";
        Err(Reason::Unavailable.because(advice).into())
    }
}
