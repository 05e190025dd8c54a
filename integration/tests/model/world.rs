//! The model: what each step should do.

use std::collections::BTreeMap;

use berth_api::{Reason, scheduler::v1::sandbox::State};

use super::step::{Place, Step};

/// The words that have been added to each place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    pub volume: Vec<String>,
    pub root: Vec<String>,
    pub scratch: Vec<String>,
    pub memory: Vec<String>,
}

impl Content {
    fn files(&self) -> Self {
        Self { scratch: Vec::new(), memory: Vec::new(), ..self.clone() }
    }

    fn copy(&self, memory: bool) -> Self {
        if memory { self.clone() } else { self.files() }
    }
}

#[derive(Default)]
pub struct World {
    pub sandboxes: BTreeMap<String, (State, Content)>,
    /// Each with whether it has memory.
    pub snapshots: BTreeMap<String, (bool, Content)>,
}

impl World {
    /// Takes a step, or says why it is refused.
    pub fn apply(&mut self, step: &Step) -> Result<(), Reason> {
        let (sandbox, state, content) = match step {
            Step::Create { sandbox } => (sandbox, State::Running, Content::default()),
            Step::Write { sandbox, place, word } => {
                let mut content = self.with_processes(sandbox)?;
                let words = match place {
                    Place::Volume => &mut content.volume,
                    Place::Root => &mut content.root,
                    Place::Scratch => &mut content.scratch,
                    Place::Memory => &mut content.memory,
                };
                words.push(word.clone());
                (sandbox, State::Running, content)
            }
            Step::Snapshot { sandbox, snapshot, memory } => {
                self.snapshots.insert(snapshot.clone(), (*memory, self.capture(sandbox, *memory)?));
                return Ok(());
            }
            Step::ForkSandbox { sandbox, child, memory } => {
                (child, State::Running, self.capture(sandbox, *memory)?)
            }
            Step::ForkSnapshot { snapshot, child, files_only } => {
                (child, State::Running, self.snapshots[snapshot].1.copy(!files_only))
            }
            Step::Restore { sandbox, snapshot, files_only } => {
                let (has_memory, content) = &self.snapshots[snapshot];
                let revived = *has_memory && !files_only;
                let stays_stopped = self.sandboxes[sandbox].0 == State::Stopped && !revived;
                let state = if stays_stopped { State::Stopped } else { State::Running };
                (sandbox, state, content.copy(revived))
            }
            Step::Pause { sandbox } => (sandbox, State::Paused, self.with_processes(sandbox)?),
            Step::Resume { sandbox, files_only } => {
                let afresh = *files_only && self.sandboxes[sandbox].0 == State::Paused;
                (sandbox, State::Running, self.with_processes(sandbox)?.copy(!afresh))
            }
            Step::Stop { sandbox } => (sandbox, State::Stopped, self.sandboxes[sandbox].1.files()),
            Step::Start { sandbox } => (sandbox, State::Running, self.sandboxes[sandbox].1.clone()),
            Step::Delete { sandbox } => {
                self.sandboxes.remove(sandbox);
                return Ok(());
            }
            Step::DeleteSnapshot { snapshot } => {
                self.snapshots.remove(snapshot);
                return Ok(());
            }
        };
        self.sandboxes.insert(sandbox.clone(), (state, content));
        Ok(())
    }

    fn with_processes(&self, sandbox: &str) -> Result<Content, Reason> {
        match &self.sandboxes[sandbox] {
            (State::Stopped, _) => Err(Reason::SandboxNotRunning),
            (_, content) => Ok(content.clone()),
        }
    }

    fn capture(&self, sandbox: &str, memory: bool) -> Result<Content, Reason> {
        if memory { self.with_processes(sandbox) } else { Ok(self.sandboxes[sandbox].1.files()) }
    }
}
