//! What an agent may name: the main sandbox, the forks and snapshots that were made through its
//! tools, and any snapshot that was taken of those sandboxes.
//!
//! What the tools make is labelled with the main sandbox's uid, so a later server finds it again. A
//! fork that someone else made may have a wider policy, and is out of reach like all else. What is
//! out of reach gets the same answer as what does not exist.

use std::collections::HashSet;

use berth_api::{
    Fault, Reason,
    name::{Kind, Name, check_id, id_of},
};
use berth_client::{Client, Labels, Result, Sandbox, Snapshot};
use berth_rules::Scope;
use futures::{Stream, TryStreamExt, future::ready};
use tokio::sync::Mutex;

const LABEL: &str = "berth/mcp";

pub struct Reach {
    client: Client,
    main: Sandbox,
    /// The snapshots from before its merges, which have no labels.
    adopted: Mutex<HashSet<String>>,
}

/// A sandbox or a snapshot that is within reach.
pub struct Workspace {
    pub kind: Kind,
    pub name: String,
    /// The tools made it, and so may delete it.
    pub own: bool,
}

impl Reach {
    pub async fn of(client: &Client, sandbox: &str) -> Result<Self> {
        let main = client.get_sandbox(sandbox).await?;
        Ok(Self { main, client: client.clone(), adopted: Mutex::default() })
    }

    /// Has a snapshot count as made by the tools, for as long as this server runs.
    pub async fn adopt(&self, snapshot: &str) {
        self.adopted.lock().await.insert(id_of(snapshot).into());
    }

    pub fn main(&self) -> &str {
        id_of(&self.main.name)
    }

    /// For all that the tools make.
    pub fn labels(&self) -> Labels {
        [(LABEL.into(), self.main.uid.clone())].into()
    }

    /// The full name of a sandbox. An empty name means the main one.
    pub async fn sandbox(&self, name: &str) -> Result<String> {
        Ok(self.find(name, &[Kind::Sandbox]).await?.name)
    }

    pub async fn snapshot(&self, name: &str) -> Result<String> {
        Ok(self.find(name, &[Kind::Snapshot]).await?.name)
    }

    pub async fn workspace(&self, name: &str) -> Result<Workspace> {
        self.find(name, &[Kind::Sandbox, Kind::Snapshot]).await
    }

    /// What the main sandbox may see and change now.
    pub async fn scope(&self) -> Result<Scope> {
        let policy = self.client.get_sandbox(&self.main.name).await?.policy;
        if policy.is_empty() {
            return Ok(Scope::default());
        }
        let scope = self.client.get_policy(&policy).await?.scope.unwrap_or_default();
        Scope::compile(&scope).map_err(|problem| Fault::invalid(&problem.field, problem.cause))
    }

    /// The main one first.
    pub async fn sandboxes(&self) -> Result<Vec<Sandbox>> {
        let mut sandboxes = vec![self.client.get_sandbox(&self.main.name).await?];
        sandboxes.extend(self.client.list_sandboxes(self.labels()).try_collect::<Vec<_>>().await?);
        Ok(sandboxes)
    }

    pub fn snapshots(&self, sandboxes: &[Sandbox]) -> impl Stream<Item = Result<Snapshot>> {
        self.client.list_snapshots(Labels::new()).try_filter(|snapshot| {
            ready(
                !snapshot.automatic && (self.made(&snapshot.labels) || is_of(snapshot, sandboxes)),
            )
        })
    }

    async fn find(&self, name: &str, kinds: &[Kind]) -> Result<Workspace> {
        let (kinds, id) = match name {
            "" if kinds.contains(&Kind::Sandbox) => (vec![Kind::Sandbox], self.main()),
            _ if name.contains('/') => {
                Name::parse("name", name, kinds).map(|name| (vec![name.kind], name.id))?
            }
            _ => check_id("name", name).map(|()| (kinds.to_vec(), name))?,
        };
        let mut found = Vec::new();
        for &kind in &kinds {
            match self.get(kind, id).await {
                Err(fault) if fault.reason == Reason::NotFound => {}
                workspace => found.extend(workspace?),
            }
        }
        if found.len() > 1 {
            let problem = format!("\"{id}\" is ambiguous: say sandboxes/{id} or snapshots/{id}");
            return Err(Fault::invalid("name", problem));
        }
        found.pop().ok_or_else(|| {
            let kinds = Vec::from_iter(kinds.iter().map(Kind::to_string)).join(" or ");
            let message = format!("no {kinds} \"{id}\" is among those that list_workspaces shows");
            Reason::NotFound.because(message).with("resource", name)
        })
    }

    async fn get(&self, kind: Kind, id: &str) -> Result<Option<Workspace>> {
        let (own, within) = match kind {
            Kind::Sandbox if id == self.main() => (false, true),
            Kind::Sandbox => (self.made(&self.client.get_sandbox(id).await?.labels), false),
            _ => {
                let snapshot = self.client.get_snapshot(id).await?;
                let own = self.made(&snapshot.labels) || self.adopted.lock().await.contains(id);
                (own, own || is_of(&snapshot, &self.sandboxes().await?))
            }
        };
        let name = Name { tenant: None, kind, id }.to_string();
        Ok((own || within).then_some(Workspace { kind, name, own }))
    }

    fn made(&self, labels: &Labels) -> bool {
        labels.get(LABEL) == Some(&self.main.uid)
    }
}

/// An earlier sandbox may have had the same volume, and a fork of its snapshot would get its policy.
fn is_of(snapshot: &Snapshot, sandboxes: &[Sandbox]) -> bool {
    let instant =
        |time: Option<prost_types::Timestamp>| time.map(|time| (time.seconds, time.nanos));
    sandboxes.iter().any(|sandbox| {
        sandbox.volume_uid == snapshot.volume_uid
            && instant(sandbox.create_time) <= instant(snapshot.create_time)
    })
}
