//! A sandbox's states, and the plans that lead from one to another.

use berth_api::common::v1::Machine;
use berth_service::uid::{ImageUid, OperationUid, SnapshotUid};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "sandbox_state", rename_all = "lowercase")]
pub enum State {
    Creating,
    Starting,
    Running,
    Stopping,
    Stopped,
    Restoring,
    Deleting,
    Pausing,
    Paused,
    Resuming,
    Moving,
}

/// The states in which nothing is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rest {
    Running,
    Paused,
    Stopped,
}

impl Rest {
    pub fn of(has_processes: bool, paused: bool) -> Self {
        match (has_processes, paused) {
            (_, true) => Self::Paused,
            (true, false) => Self::Running,
            (false, false) => Self::Stopped,
        }
    }
}

impl From<Rest> for State {
    fn from(rest: Rest) -> Self {
        match rest {
            Rest::Running => Self::Running,
            Rest::Paused => Self::Paused,
            Rest::Stopped => Self::Stopped,
        }
    }
}

/// What a transitional state has yet to do. It is stored as JSON, so variants and fields may be
/// added and never changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plan {
    Start,
    Stop {
        was_running: bool,
    },
    /// A stop at the time limit.
    Expire,
    /// With `idle`, nobody asked for it, and the host may find that the sandbox is busy again.
    Pause {
        idle: bool,
    },
    Resume,
    /// Tells the host the new settings of a sandbox that runs.
    Renew,
    /// A renewal that changes its policy. If the host refuses, the sandbox goes back to `previous`,
    /// or with none is stopped.
    Rebind {
        previous: Option<Binding>,
    },
    Create {
        image: ImageUid,
        new_volume: bool,
    },
    /// With `capture`, the snapshot is an automatic one that may not have been taken yet.
    Fork {
        snapshot: SnapshotUid,
        capture: bool,
    },
    Restore {
        snapshot: SnapshotUid,
        /// It had processes, running or saved.
        was_running: bool,
        #[serde(default)]
        was_paused: bool,
    },
    Delete {
        with_volume: bool,
    },
    Move(Move),
    /// Brings back the memory that came with a move. With no `from`, that was after a loss.
    Land {
        from: Option<String>,
    },
    /// Goes on with a pause whose processes were lost with their host.
    StartToPause,
}

/// A sandbox's policy. Both are empty for none. The SQL reads `uid` as well.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub id: String,
    pub uid: String,
}

impl Binding {
    pub fn of(machine: &Machine) -> Self {
        Self { id: machine.policy_id.clone(), uid: machine.policy_uid.clone() }
    }

    pub fn onto(self, machine: Machine) -> Machine {
        Machine { policy_id: self.id, policy_uid: self.uid, ..machine }
    }

    pub fn is_none(&self) -> bool {
        self.uid.is_empty()
    }
}

/// The SQL reads `to` and `lost` as well.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    /// Names it to the volume service.
    pub uid: OperationUid,
    pub to: String,
    /// The pool that `to` had when it was chosen.
    pub pool_uid: String,
    /// The state that it keeps if the move fails, and ends in if nothing follows.
    pub before: Rest,
    /// What follows on the new host.
    pub then: Option<Box<Plan>>,
    /// It was decided while the old host was lost, which must never thaw the run.
    pub lost: bool,
    /// It was running, and has been paused for the move.
    pub paused: bool,
}

impl Plan {
    pub(super) fn state(&self) -> State {
        match self {
            Self::Start | Self::StartToPause | Self::Renew | Self::Rebind { .. } => State::Starting,
            Self::Stop { .. } | Self::Expire => State::Stopping,
            Self::Pause { .. } => State::Pausing,
            Self::Resume => State::Resuming,
            Self::Create { .. } | Self::Fork { .. } => State::Creating,
            Self::Restore { .. } => State::Restoring,
            Self::Delete { .. } => State::Deleting,
            Self::Move(_) | Self::Land { .. } => State::Moving,
        }
    }
}
