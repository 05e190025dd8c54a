//! Events on their way to the policy service. They wait in memory, so a crash loses those of its
//! last moments. What does not fit is counted, and the count is sent in its place.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use berth_api::{
    Fault, Reason,
    mesh::v1::{RecordAuditRequest, SandboxAudit},
    policy::v1::{AuditEvent, audit_event::Kind},
};
use berth_service::uid::{SandboxUid, TenantUid};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use uuid::Uuid;

use crate::{
    host::Host,
    sandbox::{Identity, Run},
};

const SANDBOX_BYTES: usize = 1 << 20;
const HOST_BYTES: usize = 64 << 20;
const BATCH_BYTES: usize = 1 << 20;
const BATCH_SANDBOXES: usize = 500;
/// Of one sandbox in one batch, so that a flood holds up nobody else's.
const SHARE: usize = 250;
const PERIOD: Duration = Duration::from_millis(250);
const ANSWER_WAIT: Duration = Duration::from_secs(10);
const FLUSH_WAIT: Duration = Duration::from_secs(1);
const LAST_WAIT: Duration = Duration::from_secs(3);
/// How long after a run's end its events may still come.
const LINGER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Audit {
    queue: Mutex<Queue>,
    unsent: tokio::sync::Mutex<Option<RecordAuditRequest>>,
    hurry: Notify,
    sent: Notify,
}

#[derive(Default)]
struct Queue {
    logs: HashMap<Uuid, Log>,
    bytes: usize,
    /// How many batches have been taken, and how many of those are done with.
    taken: u64,
    done: u64,
}

struct Log {
    who: Identity,
    events: VecDeque<AuditEvent>,
    bytes: usize,
    dropped: u64,
    /// The number of the last batch that had some of it.
    batch: u64,
    closed: Option<Instant>,
}

fn size(event: &AuditEvent) -> usize {
    size_of::<AuditEvent>() + event.encoded_len()
}

impl Log {
    fn is_empty(&self) -> bool {
        self.events.is_empty() && self.dropped == 0
    }
}

impl Audit {
    pub fn open(&self, who: &Identity) {
        let (who, events) = (who.clone(), VecDeque::new());
        let new = Log { who, events, bytes: 0, dropped: 0, batch: 0, closed: None };
        self.queue.lock().logs.entry(new.who.sandbox.into()).or_insert(new).closed = None;
    }

    pub fn close(&self, sandbox: SandboxUid) {
        if let Some(log) = self.queue.lock().logs.get_mut(&sandbox.into()) {
            log.closed = Some(Instant::now());
        }
    }

    /// The tenant of a sandbox that runs here, or did a moment ago.
    pub fn tenant_of(&self, sandbox: Uuid) -> Option<TenantUid> {
        self.queue.lock().logs.get(&sandbox).map(|log| log.who.tenant)
    }

    pub fn push(&self, sandbox: Uuid, event: AuditEvent) {
        let Queue { logs, bytes, .. } = &mut *self.queue.lock();
        let (Some(log), size) = (logs.get_mut(&sandbox), size(&event)) else { return };
        if log.bytes + size > SANDBOX_BYTES || *bytes + size > HOST_BYTES {
            log.dropped = log.dropped.saturating_add(event.count.max(1));
        } else {
            (log.bytes, *bytes) = (log.bytes + size, *bytes + size);
            log.events.push_back(event);
        }
    }

    /// The next batch, for the sandboxes that have waited longest.
    fn take(&self) -> Vec<SandboxAudit> {
        let Queue { logs, bytes, taken, .. } = &mut *self.queue.lock();
        logs.retain(|_, log| !log.is_empty() || log.closed.is_none_or(|at| at.elapsed() < LINGER));
        let mut waiting = Vec::from_iter(logs.values_mut().filter(|log| !log.is_empty()));
        waiting.sort_by_key(|log| log.batch);
        *taken += u64::from(!waiting.is_empty());
        let (mut batch, before) = (Vec::new(), *bytes);
        for log in waiting.into_iter().take(BATCH_SANDBOXES) {
            if before - *bytes >= BATCH_BYTES {
                break;
            }
            let mut events = Vec::from_iter(log.events.drain(..log.events.len().min(SHARE)));
            let freed: usize = events.iter().map(size).sum();
            (log.bytes, *bytes, log.batch) = (log.bytes - freed, *bytes - freed, *taken);
            if log.dropped > 0 {
                let (kind, time) = (Kind::Dropped.into(), Some(SystemTime::now().into()));
                let count = std::mem::take(&mut log.dropped);
                events.push(AuditEvent { kind, time, count, ..Default::default() });
            }
            batch.push(SandboxAudit {
                tenant_uid: log.who.tenant.into(),
                sandbox_uid: log.who.sandbox.into(),
                sandbox_id: log.who.sandbox_id.clone(),
                events,
            });
        }
        batch
    }

    fn finish(&self) {
        self.queue.lock().done += 1;
        self.sent.notify_waiters();
    }

    fn has_sent(&self, sandbox: SandboxUid) -> bool {
        let queue = self.queue.lock();
        queue.logs.get(&sandbox.into()).is_none_or(|log| log.is_empty() && log.batch <= queue.done)
    }
}

impl Host {
    pub async fn send_audit(self) {
        loop {
            if self.send_next().await < SHARE {
                timeout(PERIOD, self.boundary.audit.hurry.notified()).await.ok();
            }
        }
    }

    /// For an agent that stops.
    pub async fn send_last_audit(&self) {
        if timeout(LAST_WAIT, async { while self.send_next().await > 0 {} }).await.is_err() {
            tracing::warn!("some audit events were never sent");
        }
    }

    /// Sends a batch, and returns the most events that one sandbox had in it. If this is cancelled,
    /// the next call sends the same batch.
    async fn send_next(&self) -> usize {
        let audit = &self.boundary.audit;
        let mut unsent = audit.unsent.lock().await;
        let batch = unsent.get_or_insert_with(|| RecordAuditRequest {
            host: self.name.clone(),
            batch_uid: Uuid::now_v7().to_string(),
            sandboxes: audit.take(),
        });
        let most = batch.sandboxes.iter().map(|sandbox| sandbox.events.len()).max();
        if most.is_some() {
            self.send_batch(batch).await;
            audit.finish();
        }
        *unsent = None;
        most.unwrap_or(0)
    }

    /// Returns once the batch is stored, or refused for good.
    async fn send_batch(&self, batch: &RecordAuditRequest) {
        for attempt in 0u64.. {
            let fault = match timeout(ANSWER_WAIT, self.mesh.policies().record_audit(batch.clone()))
                .await
            {
                Ok(Ok(_)) => return,
                Ok(Err(status)) => Fault::from(status),
                Err(late) => Reason::Unavailable.because(late),
            };
            if !fault.reason.is_transient() {
                return tracing::warn!(error = %fault, "some audit events were refused");
            } else if attempt == 0 {
                tracing::warn!(error = %fault, "cannot send audit events yet");
            }
            sleep(2 * PERIOD).await;
        }
    }

    /// Waits a moment for a sandbox's events to be stored, which they cannot be once it is deleted.
    pub async fn flush_audit(&self, sandbox: SandboxUid) {
        let audit = &self.boundary.audit;
        let flushed = async {
            loop {
                let sent = audit.sent.notified();
                if audit.has_sent(sandbox) {
                    return;
                }
                audit.hurry.notify_one();
                sent.await;
            }
        };
        timeout(FLUSH_WAIT, flushed).await.ok();
    }

    /// For ever collects what the filters have refused.
    pub async fn watch_scopes(self) {
        loop {
            sleep(PERIOD).await;
            self.audit_scopes(self.runs.all()).await;
        }
    }

    pub(super) async fn audit_scopes(&self, mut runs: Vec<Arc<Run>>) {
        runs.retain(|run| run.bounds.may_be_scoped());
        if runs.is_empty() {
            return;
        }
        let collected = self.blocking(move |host| {
            for run in runs {
                for mut event in host.scope_denials(&run.instance) {
                    if let Some(launch) = &*run.bounds.launch.borrow() {
                        event.policy.clone_from(&launch.machine.policy_id);
                        event.policy_version = launch.grant.policy_version;
                    }
                    host.boundary.audit.push(run.identity.sandbox.into(), event);
                }
            }
            Ok(())
        });
        collected.await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened(audit: &Audit) -> SandboxUid {
        let uid = Uuid::now_v7();
        let who = serde_json::json!({ "tenant": uid, "sandbox": uid, "sandbox_id": "box", "volume": uid });
        let who: Identity = serde_json::from_value(who).unwrap();
        audit.open(&who);
        who.sandbox
    }

    #[test]
    fn a_flood_is_bounded_and_counted_and_holds_up_nobody_else() {
        let audit = Audit::default();
        let (loud, quiet) = (opened(&audit), opened(&audit));
        let event = AuditEvent { count: 1, ..Default::default() };
        (0..100_000).for_each(|_| audit.push(loud.into(), event.clone()));
        audit.push(quiet.into(), event);
        assert!(audit.queue.lock().bytes < 2 * SANDBOX_BYTES);

        let mut sent = audit.take();
        assert!(!audit.has_sent(quiet));
        audit.finish();
        assert!(audit.has_sent(quiet) && !audit.has_sent(loud));
        while !audit.has_sent(loud) {
            sent.extend(audit.take());
            audit.finish();
        }
        let counts = sent.iter().flat_map(|sandbox| &sandbox.events).map(|event| event.count);
        assert_eq!((counts.sum::<u64>(), audit.queue.lock().bytes), (100_001, 0));
    }

    #[test]
    fn a_sandbox_keeps_one_mib_and_all_together_sixty_four() {
        let audit = Audit::default();
        let mut event = AuditEvent { count: 1, policy: "x".repeat(2000), ..Default::default() };
        event.policy += &"x".repeat(4096 - size(&event));
        let dropped_of = |count: usize| {
            let sandbox = opened(&audit).into();
            (0..count).for_each(|_| audit.push(sandbox, event.clone()));
            audit.queue.lock().logs[&sandbox].dropped
        };
        for _ in 0..64 {
            assert_eq!(dropped_of(257), 1);
        }
        assert_eq!(dropped_of(1), 1);
        audit.take();
        assert_eq!(dropped_of(1), 0);
    }
}
