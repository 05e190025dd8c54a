//! The calls that change something, and the choice among all calls.

use berth_api::scheduler::v1::sandbox::State;
use berth_client::{Fault, Memory, Reason, Sandbox, SandboxMount, SnapshotOptions, Source};
use rand::{
    RngExt,
    seq::{IndexedRandom, IteratorRandom},
};

use super::{Saved, WIRED, Worker, unchanged, without_processes};
use crate::{
    harness::eventually,
    soak::model::{Content, Contents, Workspace},
};

const MOST_SANDBOXES: usize = 3;
const MOST_SNAPSHOTS: usize = 4;
/// A model that allows more than this is narrowed by a read.
const MOST_POSSIBLE: usize = 4;
const UPLOADED_LINES: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Create,
    Write,
    Upload,
    Read,
    Reach,
    Note,
    Snapshot,
    Fork,
    ForkSnapshot,
    ForkVolume,
    Export,
    Diff,
    Merge,
    Restore,
    Pause,
    Stop,
    Start,
    Intrude,
    Delete,
    DeleteSnapshot,
}

impl Worker<'_> {
    pub async fn step(&mut self) {
        let Some(id) = self.sandboxes.keys().choose(&mut self.random).cloned() else {
            return self.create().await;
        };
        let saved = self.snapshots.keys().choose(&mut self.random).cloned();
        let sandbox = self.settled(&id).await;
        let (act, saved) =
            (self.choose(&id, &sandbox, saved.as_deref()), saved.unwrap_or_default());
        // Whether it takes memory, and whether it waits to be durable.
        let (memory, durable): (bool, bool) = self.random.random();
        let live = memory && sandbox.state() != State::Stopped;
        match act {
            Act::Create => self.create().await,
            Act::Write => {
                let place = *["/workspace", "/workspace", "/etc", "/scratch"]
                    .choose(&mut self.random)
                    .unwrap();
                self.write(&id, place).await;
            }
            Act::Upload => self.upload(&id).await,
            Act::Read => _ = self.read(&id).await,
            Act::Reach => _ = self.reach(&id).await,
            Act::Note => self.note(&id).await,
            Act::Snapshot => self.snapshot(&id, SnapshotOptions { memory: live, durable }).await,
            Act::Fork => _ = self.fork(&id, live).await,
            Act::ForkSnapshot => self.fork_snapshot(&saved, memory).await,
            Act::ForkVolume => self.fork_volume(&id).await,
            Act::Export => _ = self.export(&saved).await,
            Act::Diff => self.diff(&saved, &id).await,
            Act::Merge => self.merge(&id).await,
            Act::Restore => self.restore(&saved, memory).await,
            Act::Pause | Act::Stop => self.halt(act, &id, durable).await,
            Act::Start => _ = self.start(&id).await,
            Act::Intrude => self.intrude(&id).await,
            Act::Delete => self.retire(&id).await,
            Act::DeleteSnapshot => self.delete_snapshot(&saved).await,
        }
    }

    fn choose(&mut self, id: &str, sandbox: &Sandbox, saved: Option<&str>) -> Act {
        let (has_processes, saved) =
            (sandbox.state() != State::Stopped, saved.map(|id| &self.snapshots[id]));
        if self.sandboxes[id].possible.len() > MOST_POSSIBLE && self.random.random_ratio(3, 4) {
            return if has_processes { Act::Read } else { Act::Start };
        }
        let has_room = self.sandboxes.len() < MOST_SANDBOXES;
        let acts = [
            (Act::Create, 2, has_room),
            (Act::Write, 12, has_processes),
            (Act::Upload, 3, has_processes),
            (Act::Read, 4, has_processes),
            (Act::Reach, 4, has_processes && !sandbox.mounts.is_empty()),
            (Act::Note, 1, true),
            (Act::Snapshot, 5, self.snapshots.len() < MOST_SNAPSHOTS),
            (Act::Fork, 3, has_room),
            (Act::ForkSnapshot, 3, has_room && saved.is_some()),
            (Act::ForkVolume, 1, true),
            (Act::Export, 1, saved.is_some()),
            (Act::Diff, 1, saved.is_some()),
            (Act::Merge, 2, has_room),
            (Act::Restore, 4, saved.is_some_and(|it| self.sandboxes.contains_key(&it.source))),
            (Act::Pause, 3, has_processes),
            (Act::Stop, 2, true),
            (Act::Start, 10, !has_processes),
            (Act::Intrude, 1, true),
            (Act::Delete, 4, !has_room),
            (Act::DeleteSnapshot, 2, saved.is_some()),
        ];
        acts.choose_weighted(&mut self.random, |&(_, weight, fits)| weight * u32::from(fits))
            .unwrap()
            .0
    }

    /// Half of all sandboxes have a policy and a data mount.
    async fn create(&mut self) {
        let (id, mut settings) = (self.name("box"), Sandbox::default());
        if self.random.random() {
            let mount =
                SandboxMount { mount: WIRED.into(), path: "/data".into(), ..<_>::default() };
            (settings.policy, settings.mounts) = (WIRED.into(), vec![mount]);
        }
        let made = self.tenant.try_sandbox(&id, settings).await;
        self.count(Act::Create, &id, &made);
        self.adopt(&id, made.is_ok(), [Content::default()].into()).await;
    }

    /// A sandbox that was refused must not come to be.
    async fn adopt(&mut self, id: &str, made: bool, possible: Contents) {
        if made {
            self.sandboxes.insert(id.into(), Workspace::holding(possible));
        } else {
            let is_gone = async || {
                self.tenant.get_sandbox(id).await.is_err_and(|it| it.reason == Reason::NotFound)
            };
            eventually(&format!("{}/{id}, which was refused, is gone", self.tenant.id), is_gone)
                .await;
        }
    }

    /// Every line of a file is its path.
    fn path(&mut self, place: &str) -> String {
        let name = self.name(&self.tenant.id.clone());
        format!("{place}/{name}.lines")
    }

    async fn write(&mut self, id: &str, place: &str) -> String {
        let path = self.path(place);
        let result = self.tenant.try_sh(id, &format!("echo {path} >> {path}")).await;
        let result = result.and_then(|outcome| match String::from_utf8_lossy(&outcome.stderr) {
            _ if outcome.exit.code == 0 => Ok(()),
            said if said.contains("No space left") => Err(Reason::NoSpace.because(said)),
            said => Err(Reason::FileError.because(format!("{:?}: {said}", outcome.exit))),
        });
        self.record(Act::Write, id, &result, |it| [it.appended(&path)]).await;
        path
    }

    async fn upload(&mut self, id: &str) {
        let path = self.path("/workspace");
        let content = Source::bytes(format!("{path}\n").repeat(UPLOADED_LINES));
        let result = self.tenant.files(id).write(&path, content, None).await;
        self.record(Act::Upload, id, &result, |it| [it.with(&path, UPLOADED_LINES)]).await;
    }

    async fn note(&mut self, id: &str) {
        let noted = self.tenant.add_note(id, "still here").await;
        self.count(Act::Note, id, &noted);
        self.notes.extend(noted.map(|event| (id.to_owned(), event.hash)));
    }

    async fn snapshot(&mut self, id: &str, options: SnapshotOptions) {
        let (name, source) = (self.name("saved"), format!("sandboxes/{id}"));
        let SnapshotOptions { memory, durable } = options;
        let result =
            self.tenant.create_snapshot_with(&source, &name, <_>::default(), options).await;
        let workspace = self.record(Act::Snapshot, id, &result, unchanged).await;
        let all = &workspace.possible;
        let possible = if memory { all.clone() } else { without_processes(all) };
        if result.is_err() {
            // It may have been captured, and not stored.
            return self.delete_snapshot(&name).await;
        }
        if durable {
            workspace.stored();
        }
        self.snapshots.insert(name, Saved { source: id.into(), possible, durable });
    }

    async fn fork_from(&self, source: String, child: &str, memory: Memory) -> Result<(), Fault> {
        self.tenant.fork_sandbox_with(&source, child, 0, <_>::default(), memory).await.map(drop)
    }

    async fn fork(&mut self, id: &str, live: bool) -> Option<String> {
        let (child, memory) =
            (self.name("box"), if live { Memory::Required } else { Memory::LeftOut });
        let result = self.fork_from(format!("sandboxes/{id}"), &child, memory).await;
        let all = &self.record(Act::Fork, id, &result, unchanged).await.possible;
        let possible = if live { all.clone() } else { without_processes(all) };
        self.adopt(&child, result.is_ok(), possible).await;
        result.ok().map(|()| child)
    }

    async fn fork_snapshot(&mut self, saved: &str, live: bool) {
        let (child, memory) =
            (self.name("box"), if live { Memory::IfSaved } else { Memory::LeftOut });
        let result = self.fork_from(format!("snapshots/{saved}"), &child, memory).await;
        self.count(Act::ForkSnapshot, saved, &result);
        let all = &self.snapshots[saved].possible;
        let possible = if live { all.clone() } else { without_processes(all) };
        self.adopt(&child, result.is_ok(), possible).await;
    }

    /// Forks a sandbox, writes in the fork, and merges that back.
    async fn merge(&mut self, id: &str) {
        let Some(child) = self.fork(id, false).await else { return };
        let path = self.write(&child, "/workspace").await;
        let result = self.tenant.merge(&child, id).await;
        let brought = self.record(Act::Read, &child, &Ok(()), unchanged).await.possible.clone();
        let lines = Vec::from_iter(brought.iter().map(|it| it.0.get(&path).copied()));
        // If the host's agent dies during the swap, the target starts afresh.
        let merged = |it: &Content| {
            let files = lines.iter().map(|lines| lines.map_or(it.clone(), |n| it.with(&path, n)));
            let files = files.chain(result.is_err().then(|| it.clone()));
            Vec::from_iter(files.flat_map(|it| [it.without_processes(), it]))
        };
        self.record(Act::Merge, id, &result, merged).await;
        self.delete(&child).await;
    }

    async fn restore(&mut self, saved: &str, live: bool) {
        let Saved { source, possible, .. } = self.snapshots[saved].clone();
        let (result, possible) = match live {
            true => (self.tenant.restore_sandbox(&source, saved).await, possible),
            false => (
                self.tenant.restore_sandbox_files_only(&source, saved).await,
                without_processes(&possible),
            ),
        };
        self.record(Act::Restore, &source, &result, |_| possible.clone()).await;
    }

    async fn halt(&mut self, act: Act, id: &str, durable: bool) {
        let result = match (act, durable) {
            (Act::Pause, true) => self.tenant.pause_sandbox_durably(id).await,
            (Act::Pause, false) => self.tenant.pause_sandbox(id).await,
            (_, true) => self.tenant.stop_sandbox_durably(id).await,
            (_, false) => self.tenant.stop_sandbox(id).await,
        };
        let left =
            |it: &Content| [if act == Act::Stop { it.without_processes() } else { it.clone() }];
        let workspace = self.record(act, id, &result, left).await;
        if durable && result.is_ok() {
            workspace.stored();
        }
    }

    pub(super) async fn start(&mut self, id: &str) -> Result<(), Fault> {
        let result = self.tenant.start_sandbox(id).await.map(drop);
        self.record(Act::Start, id, &result, unchanged).await;
        result
    }

    /// Asks for a second sandbox on a volume.
    async fn intrude(&mut self, id: &str) {
        let (name, settings) = (self.name("box"), Sandbox { volume: id.into(), ..<_>::default() });
        let made = self.tenant.try_sandbox(&name, settings).await;
        let fault = made.expect_err("a volume has two sandboxes");
        let as_expected = if fault.reason == Reason::VolumeInUse { Ok(()) } else { Err(fault) };
        self.count(Act::Intrude, id, &as_expected);
        self.adopt(&name, false, Contents::new()).await;
    }
}
