//! The proxy's side of the ledger of effects, which it reaches through the agent. Every attempt that is
//! ruled to be sent gets an outcome, even if its connection or its sandbox goes away.

use std::{collections::HashMap, sync::Arc};

use berth_api::mesh::v1::{Answer, Claim, Outcome, Ruling, ruling::Kind};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::channel::{Matter, News, Question, Reply};

/// It speaks for one sandbox.
#[derive(Clone)]
pub struct Clerk {
    key: Bytes,
    reports: mpsc::Sender<News>,
    waiting: Arc<Mutex<HashMap<String, oneshot::Sender<Ruling>>>>,
}

/// The right to send one action once.
pub struct Attempt {
    pub effect_id: String,
    clerk: Clerk,
    /// What is reported if it is dropped.
    outcome: Option<Outcome>,
}

fn failed() -> Ruling {
    Ruling {
        kind: Kind::Failed.into(),
        message: "the host did not answer".into(),
        ..Ruling::default()
    }
}

impl Clerk {
    pub fn new(reports: mpsc::Sender<News>) -> Self {
        Self { key: Bytes::new(), reports, waiting: Arc::default() }
    }

    #[must_use]
    pub fn of(&self, key: Bytes) -> Self {
        Self { key, ..self.clone() }
    }

    pub fn hear(&self, Reply { attempt, ruling }: Reply) {
        if let Some(asker) = self.waiting.lock().remove(&attempt) {
            asker.send(ruling).ok();
        }
    }

    pub async fn claim(&self, claim: Claim) -> Result<Attempt, Box<Ruling>> {
        let clerk = self.clone();
        let unsent = Outcome { attempt_uid: claim.attempt_uid.clone(), answer: None, unsent: true };
        // In a task of its own, so that a ruling which nobody waits for is still given back.
        let ruled = tokio::spawn(async move {
            match clerk.ask(Matter::Claim(claim)).await {
                ruling if ruling.kind() == Kind::Send => {
                    Ok(Attempt { effect_id: ruling.effect_id, clerk, outcome: Some(unsent) })
                }
                ruling => Err(ruling.into()),
            }
        });
        ruled.await.unwrap_or_else(|_| Err(failed().into()))
    }

    async fn ask(&self, matter: Matter) -> Ruling {
        let (asker, ruling) = oneshot::channel();
        self.waiting.lock().insert(matter.attempt().into(), asker);
        let question = Question { key: self.key.clone(), matter: Some(matter) };
        match self.reports.send(News::Question(question.into())).await {
            Ok(()) => ruling.await.unwrap_or_else(|_| failed()),
            Err(_) => failed(),
        }
    }
}

impl Attempt {
    /// Call it before the first byte goes out.
    pub fn set_off(&mut self) {
        self.outcome.iter_mut().for_each(|outcome| outcome.unsent = false);
    }

    /// Says whether the ledger has the outcome now.
    pub async fn end(mut self, answer: Option<Answer>) -> bool {
        self.outcome.iter_mut().for_each(|outcome| outcome.answer = answer.clone());
        let Some(reported) = self.report() else { return false };
        reported.await.is_ok_and(|ruling| ruling.kind() != Kind::Failed)
    }

    fn report(&mut self) -> Option<tokio::task::JoinHandle<Ruling>> {
        let (clerk, outcome) = (self.clerk.clone(), self.outcome.take()?);
        Some(tokio::spawn(async move { clerk.ask(Matter::Outcome(outcome)).await }))
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.report();
    }
}
