//! One sandbox's events. Repeats are folded, and beyond a rate the rest are only counted. Each verdict
//! has a rate of its own, so that a flood of denials cannot hide the use of a secret, nor the reverse.

use std::{
    collections::HashMap,
    io, mem,
    num::NonZeroU32,
    pin::{Pin, pin},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use berth_api::policy::v1::{
    AuditEvent,
    audit_event::{Kind, Verdict},
};
use berth_rules::Host;
use bytes::Bytes;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::{Mutex, MutexGuard};
use prost::Message;
use tokio::{
    sync::{Notify, mpsc},
    time::sleep,
};

use crate::{
    channel::{Events, News},
    refusal::Refusal,
    sandbox::Sandbox,
    terms::Terms,
};

const FOLDING: Duration = Duration::from_millis(250);
const BURST: u32 = 1000;
const PER_SECOND: NonZeroU32 = NonZeroU32::new(20).unwrap();
const PATH_BYTES: usize = 512;
const METHOD_BYTES: usize = 32;
/// What stays open is reported this often, if it has moved any bytes.
const INTERIM: Duration = Duration::from_secs(60);

pub struct Ledger {
    key: Bytes,
    page: Mutex<Page>,
    rates: [DefaultDirectRateLimiter; 3],
    written: Notify,
}

#[derive(Default)]
struct Page {
    events: Vec<AuditEvent>,
    /// By all of an event but its time and counts.
    positions: HashMap<Vec<u8>, usize>,
}

impl Ledger {
    pub fn new(key: Bytes) -> Self {
        let quota =
            Quota::per_second(PER_SECOND).allow_burst(const { NonZeroU32::new(BURST).unwrap() });
        let rates = [quota; 3].map(RateLimiter::direct);
        Self { key, page: Mutex::default(), rates, written: Notify::new() }
    }

    fn record(&self, mut event: AuditEvent, sent: u64, received: u64) {
        let time = event.time.take();
        let mut likeness = event.encode_to_vec();
        let Page { events, positions } = &mut *self.page.lock();
        let rate = match event.verdict() {
            Verdict::Denied => &self.rates[0],
            Verdict::Injected => &self.rates[1],
            _ => &self.rates[2],
        };
        // The second bound holds while the agent is not reading.
        let full = events.len() >= self.rates.len() * BURST as usize;
        if !positions.contains_key(&likeness) && (full || rate.check().is_err()) {
            event = AuditEvent { kind: Kind::Dropped.into(), ..AuditEvent::default() };
            likeness = Vec::new();
        }
        let position = *positions.entry(likeness).or_insert_with(|| {
            events.push(AuditEvent { time, ..event });
            events.len() - 1
        });
        let event = &mut events[position];
        event.count += 1;
        event.sent_bytes += sent;
        event.received_bytes += received;
        self.written.notify_one();
    }

    /// If it is cancelled, it has lost nothing.
    pub async fn keep_reporting(&self, reports: &mpsc::Sender<News>) {
        loop {
            self.written.notified().await;
            sleep(FOLDING).await;
            self.report(reports).await;
        }
    }

    pub async fn report(&self, reports: &mpsc::Sender<News>) {
        let Ok(room) = reports.reserve().await else { return };
        let Page { events, .. } = mem::take(&mut *self.page.lock());
        if !events.is_empty() {
            room.send(News::Events(Events { key: self.key.clone(), events }));
        }
    }
}

/// An event under way. It is recorded when dropped, however that comes about.
pub struct Entry<'a> {
    sandbox: &'a Sandbox,
    event: Mutex<Box<AuditEvent>>,
    pub sent: Counter,
    pub received: Counter,
}

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Relaxed);
    }

    fn take(&self) -> u64 {
        self.0.swap(0, Relaxed)
    }
}

impl<'a> Entry<'a> {
    pub fn new(sandbox: &'a Sandbox, kind: Kind, host: &Host, port: u16) -> Self {
        let terms = sandbox.terms();
        let event = AuditEvent {
            time: Some(SystemTime::now().into()),
            kind: kind.into(),
            verdict: Verdict::Allowed.into(),
            target: host.to_string(),
            port: port.into(),
            policy: terms.policy.clone(),
            policy_version: terms.version,
            ..AuditEvent::default()
        };
        let (sent, received) = Default::default();
        Self { sandbox, event: Mutex::new(event.into()), sent, received }
    }

    pub fn event(&self) -> MutexGuard<'_, Box<AuditEvent>> {
        self.event.lock()
    }

    pub fn is_request(&self, method: &str, path: &str) {
        let mut event = self.event();
        event.set_kind(Kind::Request);
        event.action = method.chars().take(METHOD_BYTES).collect();
        event.path = Bytes::copy_from_slice(&path.as_bytes()[..path.len().min(PATH_BYTES)]);
    }

    pub fn refused(&self, refusal: &Refusal) {
        let mut event = self.event();
        event.message.clone_from(&refusal.message);
        if refusal.denied {
            event.set_verdict(Verdict::Denied);
        }
    }

    /// Does `work`, and cuts it short when the sandbox's terms no longer pass `check`. Taken by
    /// value, it would be kept twice in each idle connection.
    pub async fn attend<T>(
        &self,
        check: impl Fn(&Terms) -> Result<(), Refusal>,
        mut work: Pin<&mut impl Future<Output = io::Result<T>>>,
    ) -> io::Result<T> {
        let mut refused = pin!(self.sandbox.until_refused(check));
        loop {
            tokio::select! {
                biased;
                refusal = &mut refused => {
                    self.refused(&Refusal::denied(format!("it was cut: {}", refusal.message)));
                    let (terms, mut event) = (self.sandbox.terms(), self.event());
                    (event.policy, event.policy_version) = (terms.policy.clone(), terms.version);
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
                result = &mut work => return result,
                () = sleep(INTERIM) => self.report_so_far(),
            }
        }
    }

    fn report_so_far(&self) {
        let (sent, received) = (self.sent.take(), self.received.take());
        if sent + received > 0 {
            let event =
                AuditEvent { message: "it is still open".into(), ..(**self.event()).clone() };
            self.sandbox.ledger.record(event, sent, received);
        }
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let event = mem::take(&mut **self.event());
        self.sandbox.ledger.record(event, self.sent.take(), self.received.take());
    }
}
