//! A service's own metrics. Gauges are read when they are scraped, so that they cost nothing otherwise
//! and no label outlives what it names.

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use futures::{FutureExt, future, future::BoxFuture};
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

/// Half of the time that Prometheus gives a scrape by default.
const PATIENCE: Duration = Duration::from_secs(5);
const UNREAD: Metric = Metric("unread_gauges", "Groups of gauges that this scrape could not read");

type Labels = Vec<(&'static str, String)>;
type Source = Arc<dyn Fn() -> BoxFuture<'static, Result<Vec<Reading>, String>> + Send + Sync>;

/// A name, without `berth_` or `_total`, and its help.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric(pub &'static str, pub &'static str);

pub struct Reading {
    metric: Metric,
    labels: Labels,
    value: f64,
}

impl Metric {
    pub fn is(self, value: f64) -> Reading {
        Reading { metric: self, labels: Vec::new(), value }
    }
}

impl Reading {
    /// `value` is from a small set that no tenant can add to, and needs no escaping.
    #[must_use]
    pub fn of(mut self, label: &'static str, value: impl Display) -> Self {
        self.labels.push((label, value.to_string()));
        self
    }
}

#[derive(Clone, Default)]
pub struct Counters(Family<[(&'static str, &'static str); 1], Counter>);

impl Counters {
    pub fn add(&self, label: &'static str, value: &'static str, count: u64) {
        self.0.get_or_create(&[(label, value)]).inc_by(count);
    }
}

#[derive(Clone, Default)]
pub struct Instruments(Arc<Mutex<Registered>>);

#[derive(Clone, Default)]
struct Registered {
    sources: Vec<Source>,
    counters: BTreeMap<Metric, Counters>,
}

impl Instruments {
    pub fn counters(&self, metric: Metric) -> Counters {
        self.0.lock().counters.entry(metric).or_default().clone()
    }

    /// Has each scrape call `read`.
    pub fn gauges<S, E, F>(&self, subject: S, read: fn(S) -> F)
    where
        S: Clone + Send + Sync + 'static,
        E: Display,
        F: Future<Output = Result<Vec<Reading>, E>> + Send + 'static,
    {
        let source =
            move || read(subject.clone()).map(|read| read.map_err(|e| e.to_string())).boxed();
        self.0.lock().sources.push(Arc::new(source));
    }

    pub(crate) async fn read(&self) -> Registry {
        let Registered { sources, counters } = self.0.lock().clone();
        let reads = Vec::from_iter(sources.iter().map(|it| tokio::time::timeout(PATIENCE, it())));
        let (mut readings, mut unread) = (Vec::new(), 0.0);
        for read in future::join_all(reads).await {
            match read.unwrap_or_else(|elapsed| Err(elapsed.to_string())) {
                Ok(some) => readings.extend(some),
                Err(error) => {
                    tracing::warn!(%error, "cannot read some gauges");
                    unread += 1.0;
                }
            }
        }
        let mut families = BTreeMap::<_, Family<Labels, Gauge<f64, AtomicU64>>>::new();
        for Reading { metric, labels, value } in readings.into_iter().chain([UNREAD.is(unread)]) {
            families.entry(metric).or_default().get_or_create(&labels).set(value);
        }
        let mut registry = Registry::with_prefix("berth");
        for (Metric(name, help), family) in families {
            registry.register(name, help, family);
        }
        for (Metric(name, help), Counters(family)) in counters {
            registry.register(name, help, family);
        }
        registry
    }
}
