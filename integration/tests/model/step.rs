//! The steps, and how the next is chosen. The choice depends on the seed alone.

use rand::{
    RngExt,
    rngs::StdRng,
    seq::{IndexedRandom, IteratorRandom},
};

use super::World;

/// So that a long run stays small.
const MOST_SANDBOXES: usize = 3;
const MOST_SNAPSHOTS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub enum Place {
    Volume,
    Root,
    Scratch,
    Memory,
}

#[derive(Clone, Debug)]
pub enum Step {
    Create { sandbox: String },
    Write { sandbox: String, place: Place, word: String },
    Snapshot { sandbox: String, snapshot: String, memory: bool },
    ForkSandbox { sandbox: String, child: String, memory: bool },
    ForkSnapshot { snapshot: String, child: String, files_only: bool },
    Restore { sandbox: String, snapshot: String, files_only: bool },
    Pause { sandbox: String },
    Resume { sandbox: String, files_only: bool },
    Stop { sandbox: String },
    Start { sandbox: String },
    Delete { sandbox: String },
    DeleteSnapshot { snapshot: String },
}

impl Step {
    /// A step on things that exist. Their state may be one that refuses it.
    pub fn choose(random: &mut StdRng, world: &World, number: usize) -> Self {
        let new = format!("box-{number}");
        let Some(sandbox) = world.sandboxes.keys().choose(random).cloned() else {
            return Self::Create { sandbox: new };
        };
        let saved = world.snapshots.keys().choose(random).cloned();
        let has_room = world.sandboxes.len() < MOST_SANDBOXES;
        let (memory, files_only) = (random.random_bool(0.7), random.random_bool(0.25));
        let place = *[Place::Volume, Place::Root, Place::Scratch, Place::Memory, Place::Memory]
            .choose(random)
            .unwrap();

        match (random.random_range(0..100), saved) {
            (0..14, Some(snapshot)) if world.snapshots.len() == MOST_SNAPSHOTS => {
                Self::DeleteSnapshot { snapshot }
            }
            (0..14, _) => Self::Snapshot { sandbox, snapshot: format!("saved-{number}"), memory },
            (14..28, _) if !has_room => Self::Delete { sandbox },
            (14..20, Some(snapshot)) => Self::ForkSnapshot { snapshot, child: new, files_only },
            (14..28, _) => Self::ForkSandbox { sandbox, child: new, memory },
            (28..38, Some(snapshot)) => Self::Restore { sandbox, snapshot, files_only },
            (38..50, _) => Self::Pause { sandbox },
            (50..56, _) => Self::Resume { sandbox, files_only },
            (56..60, _) => Self::Stop { sandbox },
            (60..67, _) => Self::Start { sandbox },
            (67, _) => Self::Delete { sandbox },
            _ => Self::Write { sandbox, place, word: number.to_string() },
        }
    }

    /// Runs all that is still saved, so that it is compared too, and then deletes everything.
    pub fn ending(world: &World) -> Vec<Self> {
        let sandboxes = world.sandboxes.keys().cloned().flat_map(|sandbox| {
            [Self::Start { sandbox: sandbox.clone() }, Self::Delete { sandbox }]
        });
        let snapshots = world.snapshots.keys().cloned().flat_map(|snapshot| {
            let child = format!("from-{snapshot}");
            [
                Self::ForkSnapshot {
                    snapshot: snapshot.clone(),
                    child: child.clone(),
                    files_only: false,
                },
                Self::DeleteSnapshot { snapshot },
                Self::Delete { sandbox: child },
            ]
        });
        sandboxes.chain(snapshots).collect()
    }
}
