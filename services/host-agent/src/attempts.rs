//! Gives each attempt at one revision of a sandbox the refusal that the first got.
//!
//! A restart of Postgres frees a scheduler's lock without telling it, so two may carry out one plan.
//! If one were refused and the other served, the first would record a state that the sandbox is not in.

use std::time::Duration;

use berth_api::Fault;
use berth_service::{Shared, uid::SandboxUid};
use moka::sync::Cache;
use tokio::sync::Mutex;

use crate::{error::Result, lru};

const MEMORY: Duration = Duration::from_secs(3600);
const REMEMBERED: u64 = 10_000;

type Revision = (SandboxUid, u64);

pub struct Attempts {
    turns: Shared<Revision, Mutex<()>>,
    refusals: Cache<Revision, Result<bool, Fault>>,
}

impl Default for Attempts {
    fn default() -> Self {
        let refusals = lru::holding(REMEMBERED).time_to_live(MEMORY).build();
        Self { turns: Shared::default(), refusals }
    }
}

impl Attempts {
    pub async fn make(
        &self,
        revision: Revision,
        work: impl Future<Output = Result<()>>,
    ) -> Result<(), Fault> {
        self.offer(revision, async { work.await.map(|()| true) }).await.map(drop)
    }

    /// For `work` that may also decline, by giving false.
    pub async fn offer(
        &self,
        revision: Revision,
        work: impl Future<Output = Result<bool>>,
    ) -> Result<bool, Fault> {
        let _turn = self.turns.get(revision, Mutex::default).lock_owned().await;
        if let Some(refusal) = self.refusals.get(&revision) {
            return refusal;
        }
        let answer = work.await.map_err(Fault::from);
        if answer.as_ref().map_or_else(|fault| !fault.reason.is_transient(), |done| !done) {
            self.refusals.insert(revision, answer.clone());
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;
    use crate::error::Error;

    #[tokio::test]
    async fn only_a_refusal_is_repeated_and_only_for_its_revision() {
        let (attempts, uid) = (Attempts::default(), SandboxUid::generate());
        let firsts = [Ok(false), Err(Error::Full), Ok(true), Err(Error::Overtaken)];
        for (revision, first) in (1..).zip(firsts) {
            let slow = async {
                tokio::task::yield_now().await;
                first
            };
            let (first, second) = tokio::join!(
                biased;
                attempts.offer((uid, revision), slow),
                attempts.offer((uid, revision), ready(Err(Error::VolumeBusy)))
            );
            assert_eq!(second, if revision <= 2 { first } else { Err(Error::VolumeBusy.into()) });
        }
    }
}
