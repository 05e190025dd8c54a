//! A workflow's run, with the volume that carries on each of its branches. This is where Berth's forks,
//! restores and merges become the checker's six forms.

use std::collections::BTreeMap;

use berth_api::{
    Fault, Reason,
    limits::quote,
    policy::v1::{EditOptions, Way},
};
use berth_store::Result;
use berth_workflow::{
    Answer, BranchId, Checkpoint, Consent, Contract, Fork, GroupId, Record, Run, Side,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sqlx::PgConnection;
use tokio::task::block_in_place;
use uuid::Uuid;

use super::document::Document;
use crate::{
    error::Refusal,
    store::workflows::{self, Workflow},
};

const WAYS: usize = 20;

pub struct Course {
    document: Document,
    run: Run,
    cast: Cast,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Cast {
    /// Each volume's branches, in the order in which they become current.
    volumes: BTreeMap<String, Vec<BranchId>>,
    /// The pairs that may be merged: the source, on the left, and its child.
    pairs: Vec<(GroupId, Fork, [String; 2])>,
}

#[derive(Serialize, Deserialize)]
enum Stored {
    V1(Record, Cast),
}

impl From<berth_workflow::Refusal> for Refusal {
    fn from(refusal: berth_workflow::Refusal) -> Self {
        let advice = if matches!(refusal, berth_workflow::Refusal::WouldDrop(_)) {
            " (--give-up)"
        } else {
            ""
        };
        Self::Unsafe(format!("{refusal}{advice}"))
    }
}

/// A check may take a tenth of a second.
fn check<T>(work: impl FnOnce() -> Result<T, berth_workflow::Refusal>) -> Result<T, Refusal> {
    Ok(block_in_place(work)?)
}

pub fn decode<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    serde_json::from_str(text).map_err(|error| Reason::DataDamaged.because(error))
}

fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("all its keys are text")
}

fn consent(options: &EditOptions) -> Consent {
    if options.give_up { Consent::Given } else { Consent::Withheld }
}

impl Course {
    pub fn begin(document: &[u8], volume: &str) -> Result<Self> {
        let document = Document::parse(document)?;
        let run = check(|| Run::begin(document.contract.clone(), document.orders.clone()))?;
        let cast =
            Cast { volumes: [(volume.into(), vec![BranchId::FIRST])].into(), pairs: Vec::new() };
        Ok(Self { document, run, cast })
    }

    pub fn load(workflow: &Workflow) -> Result<Self> {
        let (document, Stored::V1(record, cast)) =
            (Document::parse(&workflow.document)?, decode(&workflow.course)?);
        Ok(Self { run: check(|| Run::resume(record, document.orders.clone()))?, document, cast })
    }

    pub fn encode(&self) -> String {
        encode(&Stored::V1(self.run.record().clone(), self.cast.clone()))
    }

    pub async fn save(&self, connection: &mut PgConnection, workflow: Uuid) -> Result<()> {
        let volumes = self.cast.volumes.keys();
        let left = volumes
            .filter_map(|volume| Some((volume.clone(), encode(&self.current(volume).ok()?.1))));
        workflows::advance(connection, workflow, &self.encode(), left.collect()).await
    }

    pub fn ways(&self) -> Vec<Way> {
        let owner = |branch| {
            self.cast
                .volumes
                .iter()
                .find(|(_, own)| own.contains(&branch))
                .map_or("?", |(id, _)| id)
        };
        let way = |steps: Vec<berth_workflow::Step>| {
            let calls = steps.iter().map(|step| {
                let recorded = if step.answer == Answer::Recorded { " (recorded)" } else { "" };
                format!("{}:{}{recorded}", owner(step.branch), step.call)
            });
            Way { calls: calls.collect() }
        };
        self.run.ways().iter().take(WAYS).map(way).collect()
    }

    pub fn has_sent(&self, action: &str) -> bool {
        self.run.has_sent(action)
    }

    pub fn may_act(&self, volume: &str) -> bool {
        self.current(volume).is_ok()
    }

    /// Whether it has ever had a branch.
    pub fn knows(&self, volume: &str) -> bool {
        self.cast.volumes.contains_key(volume)
    }

    /// What a snapshot from before the workflow has left to do.
    pub fn whole(&self) -> Checkpoint {
        self.document.contract.clone().into()
    }

    fn current(&self, volume: &str) -> Result<(BranchId, Checkpoint), Refusal> {
        let mut branches = self.cast.volumes.get(volume).into_iter().flatten();
        let current =
            branches.find_map(|&branch| Some((branch, self.run.checkpoint(branch).ok()?)));
        let why =
            "has no branch that may act: another was chosen, it was merged, or it never had one";
        current.ok_or_else(|| Refusal::Unsafe(format!("\"{volume}\" {why}")))
    }

    fn succeed(&mut self, volume: &str, old: BranchId, new: BranchId) {
        let branches = self.cast.volumes.get_mut(volume).into_iter().flatten();
        branches.filter(|branch| **branch == old).for_each(|branch| *branch = new);
    }

    /// `named` picks one of several calls of the action, or is empty.
    pub fn call(&mut self, volume: &str, action: &str, named: &str) -> Result<(), Refusal> {
        let (branch, left) = self.current(volume)?;
        let fitting = left
            .next_calls()
            .filter(|call| call.action == action && (named.is_empty() || call.name == named));
        let problem = match Vec::from_iter(fitting)[..] {
            [call] => return check(|| self.run.call(branch, &call.name)).map(drop),
            [] => "is not among the next calls",
            _ => "fits several calls; name one in X-Berth-Call",
        };
        Err(Refusal::Unsafe(format!("{} {problem}", quote(action))))
    }

    pub fn fork(&mut self, source: &str, child: &str, options: &EditOptions) -> Result<()> {
        let (branch, added) = (self.current(source)?.0, self.document.addition(&options.then)?);
        let form = if options.parallel { Fork::Parallel } else { Fork::Choice };
        let pair = check(|| self.run.fork(branch, form, [&Contract::finished(), &added]))?;
        self.succeed(source, branch, pair.left);
        self.cast.volumes.insert(child.into(), vec![pair.right]);
        self.cast.pairs.push((pair.group, form, [source.into(), child.into()]));
        Ok(())
    }

    /// A fork of a snapshot of `source`.
    pub fn revive(&mut self, source: &str, child: &str, checkpoint: &Checkpoint) -> Result<()> {
        let branch = self.current(source)?.0;
        let pair = check(|| self.run.restore_live(branch, checkpoint))?;
        self.cast.volumes.insert(child.into(), vec![pair.right]);
        self.cast.pairs.push((pair.group, Fork::Parallel, [source.into(), child.into()]));
        Ok(())
    }

    pub fn restore(
        &mut self,
        volume: &str,
        checkpoint: &Checkpoint,
        options: &EditOptions,
    ) -> Result<()> {
        let branch = self.current(volume)?.0;
        let restored = check(|| self.run.restore_replace(branch, checkpoint, consent(options)))?;
        self.succeed(volume, branch, restored);
        Ok(())
    }

    pub fn merge(&mut self, from: &str, into: &str, options: &EditOptions) -> Result<()> {
        let is_theirs = |[left, right]: &[String; 2]| {
            [left, right] == [from, into] || [left, right] == [into, from]
        };
        let Some(at) = self.cast.pairs.iter().rposition(|(.., volumes)| is_theirs(volumes)) else {
            return match self.current(from) {
                Ok((_, left)) if left.next_calls().next().is_some() => Err(Refusal::Unsafe(
                    format!("\"{from}\" has calls left, and neither is a fork of the other"),
                )
                .into()),
                _ => Ok(()),
            };
        };
        let ((group, form, [left, _]), added) =
            (self.cast.pairs.remove(at), self.document.addition(&options.then)?);
        let winner = if left == from { Side::Left } else { Side::Right };
        let merged = check(|| match form {
            Fork::Choice => self.run.merge_select(group, winner, &added, consent(options)),
            Fork::Parallel => self.run.merge_join(group, &added),
        })?;
        // The target carries on for a winner, and after a join each finishes its own part.
        let carried =
            self.cast.volumes.get_mut(from).filter(|_| form == Fork::Choice).map(std::mem::take);
        let branches = self.cast.volumes.entry(into.into()).or_default();
        if let Some(carried) = carried {
            *branches = carried.into_iter().chain(std::mem::take(branches)).collect();
        }
        branches.push(merged);
        Ok(())
    }
}
