//! The bucket under the terms that hold now, and what is wrong with it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use berth_api::{Fault, Reason};
use berth_bucket::{Bucket, Location};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use crate::Terms;

const LOOK_AGAIN: Duration = Duration::from_secs(2);

pub struct Upstream {
    state: Mutex<State>,
    requests: Arc<AtomicU64>,
    doubt: Notify,
}

struct State {
    terms: Option<Terms>,
    bucket: Result<Bucket, Fault>,
    /// Lasts until the store answers again.
    outage: Option<String>,
    /// The last object of a pin that could not be had.
    loss: Option<String>,
}

impl Upstream {
    pub fn start() -> Arc<Self> {
        let bucket = Err(Reason::MountFailed.because("it has been given no terms"));
        let state = Mutex::new(State { terms: None, bucket, outage: None, loss: None });
        let upstream = Arc::new(Self { state, requests: Arc::default(), doubt: Notify::new() });
        tokio::spawn(upstream.clone().settle_doubts());
        upstream
    }

    pub fn follow(&self, terms: Terms) {
        let mut state = self.state.lock();
        if state.terms.as_ref() != Some(&terms) {
            state.bucket = open(&terms).map(|bucket| bucket.counting_with(&self.requests));
            state.terms = Some(terms);
        }
    }

    pub fn bucket(&self) -> Result<Bucket, Fault> {
        let state = self.state.lock();
        match state.terms.as_ref().and_then(|terms| terms.most_requests) {
            Some(most) if self.requests() >= most => {
                Err(Reason::LimitExceeded.because("its budget of requests is spent"))
            }
            _ => state.bucket.clone(),
        }
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    pub fn problem(&self) -> String {
        let state = self.state.lock();
        let refusal = state.bucket.as_ref().err().map(Fault::to_string);
        refusal.or(state.outage.clone()).or(state.loss.clone()).unwrap_or_default()
    }

    /// A request has failed in a way that may be the whole store's.
    pub fn suspect(&self) {
        self.doubt.notify_one();
    }

    pub fn note_loss(&self, loss: Option<String>) {
        self.state.lock().loss = loss;
    }

    async fn settle_doubts(self: Arc<Self>) {
        loop {
            self.doubt.notified().await;
            if let Ok(bucket) = self.bucket() {
                self.state.lock().outage = bucket.check().await.err().map(|it| it.to_string());
            }
            sleep(LOOK_AGAIN).await;
            if self.state.lock().outage.is_some() {
                self.suspect();
            }
        }
    }
}

fn open(terms: &Terms) -> Result<Bucket, Fault> {
    let grant = &terms.grant;
    grant.check()?;
    let fence = terms.fence().map_err(|error| Reason::Internal.because(error))?;
    let location = Location::parse(&grant.source.clone().unwrap_or_default())?;
    Ok(Bucket::new(location, &grant.credential, fence)?)
}
