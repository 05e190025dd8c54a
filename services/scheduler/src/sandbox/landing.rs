//! What a sandbox does once its files are on its new host, and what it is told after a loss.

use berth_api::{
    Reason,
    common::v1::Recovery,
    scheduler::v1::{Ending, ending::Cause},
};
use berth_service::uid::OperationUid;
use berth_store::Result;

use super::{advance::Step, ending, start::Memory};
use crate::{
    Scheduler,
    store::{
        hosts,
        sandboxes::{self, Move, Plan, Rest, Sandbox, State},
    },
};

#[derive(Debug, PartialEq)]
pub(super) enum Next {
    Rest(Rest),
    Plan(Plan),
}

/// What follows `way`, which left the host `from`. `memory` came with the files, and with `set_back`
/// the sandbox is not as that host last had it.
pub(super) fn after_move(way: &Move, from: &str, memory: bool, set_back: bool) -> Next {
    let land = || Plan::Land { from: (!set_back).then(|| from.into()) };
    Next::Plan(match (way.then.as_deref().cloned(), way.before) {
        // If the restore fails it keeps the memory that came along, or else starts afresh.
        (Some(Plan::Restore { snapshot, .. }), before) => {
            let was_running = before != Rest::Stopped;
            Plan::Restore { snapshot, was_running, was_paused: was_running && memory }
        }
        // The ending that says where it went back to is the one to keep.
        (Some(Plan::Stop { .. }), _) if set_back => Plan::Stop { was_running: false },
        (Some(Plan::Pause { .. }), _) if memory => return Next::Rest(Rest::Paused),
        (Some(Plan::Pause { idle: false }), _) => Plan::StartToPause,
        (Some(Plan::Resume), _) if !set_back => Plan::Resume,
        (Some(Plan::Resume | Plan::Renew), _) | (None, Rest::Running) if memory => land(),
        (Some(Plan::Resume | Plan::Renew | Plan::Pause { .. }), _) => Plan::Start,
        (Some(plan), _) => plan,
        (None, Rest::Paused) if memory || !set_back => return Next::Rest(Rest::Paused),
        (None, Rest::Running | Rest::Paused) => Plan::Start,
        // The point is from a pause before its stop, whose memory must not come back.
        (None, Rest::Stopped) if memory => Plan::Stop { was_running: false },
        (None, Rest::Stopped) => return Next::Rest(Rest::Stopped),
    })
}

/// What a sandbox has for processes after a loss.
pub(super) enum Processes {
    None,
    Fresh,
    Saved,
    Unusable(String),
}

/// With no `recovery`, its host came back in time to give its files.
pub(super) fn went_back(recovery: Option<&Recovery>, processes: Processes) -> Ending {
    let files = recovery.map(|Recovery { host, point, .. }| {
        let point = point.clone().unwrap_or_default();
        let snapshot = match point.snapshot_id.as_str() {
            "" => String::new(),
            id => format!(" (snapshot \"{id}\")"),
        };
        format!(
            "its host \"{host}\" was lost, and it went back to its durable point of {}{snapshot}; \
             what was written later is gone",
            point.time.unwrap_or_default()
        )
    });
    let files =
        files.unwrap_or_else(|| "its host was lost for a while; its files are whole".into());
    let processes = match processes {
        Processes::None => "No processes came back".into(),
        Processes::Fresh => "No processes came back, and it starts afresh".into(),
        Processes::Saved => "Its processes came back as they were at that point".into(),
        Processes::Unusable(why) => format!("No processes came back, and it starts afresh: {why}"),
    };
    ending(Cause::HostLost, format!("{files}. {processes}"))
}

impl Scheduler {
    /// Brings back the memory that came with a move. If that fails it returns to the host that it
    /// came `from`, or with none, starts afresh.
    pub(super) async fn finish_landing(
        &self,
        sandbox: &Sandbox,
        from: Option<String>,
    ) -> Result<Step> {
        let pool = &self.database.pool;
        let recovery = sandbox.last_recovery.as_ref().map(|recovery| &recovery.0);
        let saved = || from.is_none().then(|| went_back(recovery, Processes::Saved));
        let error = match self.launch(sandbox, Memory::OfPause).await {
            Ok(()) => {
                return Ok(sandboxes::arrive(pool, sandbox, State::Running, saved()).await?.into());
            }
            Err(error) if error.is_final() => error,
            Err(error) => return Err(error),
        };
        let operation = sandbox.operation;
        let Some(from) = &from else {
            // The memory is good and the host is full, so it sleeps until a call wakes it.
            if error.reason() == Reason::NoCapacity {
                return Ok(Step::failed(
                    self.give_up(sandbox, State::Paused, saved()).await?,
                    error,
                ));
            }
            let why = match error.reason() {
                // Its own words would offer what is about to be done.
                Reason::MemoryUnusable => "this host cannot use the point's memory".into(),
                _ => error.to_string(),
            };
            tracing::warn!(uid = %sandbox.uid, %error, "cannot bring back a point's memory");
            let ending = Some(went_back(recovery, Processes::Unusable(why)));
            return Ok(sandboxes::intend(pool, sandbox, operation, &Plan::Start, ending)
                .await?
                .into());
        };
        let old = hosts::get(pool, from).await?.filter(|old| !old.traits.lost);
        let Some(old) = old.filter(|_| error.reason() != Reason::SandboxNotRunning) else {
            let (next, error) = self.fall_back(sandbox, State::Paused, error).await?;
            return Ok(Step::failed(next, error));
        };
        // Not placed: it was there a moment ago, and the cordon that sent it away must not count.
        let back = Plan::Move(Move {
            uid: OperationUid::generate(),
            to: old.id,
            pool_uid: old.pool_uid,
            before: Rest::Paused,
            then: Some(Box::new(Plan::Resume)),
            lost: false,
            paused: false,
        });
        Ok(Step::failed(self.abandon(sandbox, &back).await?, error))
    }
}

#[cfg(test)]
mod tests {
    use berth_api::common::v1::DurablePoint;

    use super::*;

    fn after(before: Rest, then: Option<Plan>, memory: bool, set_back: bool) -> Next {
        let (uid, then) = (OperationUid::generate(), then.map(Box::new));
        let (to, pool_uid) = ("new".into(), String::new());
        let way = Move { uid, to, pool_uid, before, then, lost: set_back, paused: false };
        after_move(&way, "old", memory, set_back)
    }

    #[test]
    fn a_clean_move_ends_in_the_state_that_it_began_in() {
        let land = Plan::Land { from: Some("old".into()) };
        assert_eq!(after(Rest::Running, None, true, false), Next::Plan(land));
        assert_eq!(after(Rest::Paused, None, true, false), Next::Rest(Rest::Paused));
        assert_eq!(after(Rest::Stopped, None, false, false), Next::Rest(Rest::Stopped));
        assert_eq!(after(Rest::Paused, Some(Plan::Resume), true, false), Next::Plan(Plan::Resume));
    }

    #[test]
    fn after_a_loss_memory_comes_back_only_to_a_sandbox_that_had_processes() {
        let (land, pause) = (Plan::Land { from: None }, Plan::Pause { idle: false });
        let stop = Plan::Stop { was_running: false };
        for (before, then, memory, next) in [
            (Rest::Running, None, true, land.clone()),
            (Rest::Running, None, false, Plan::Start),
            (Rest::Paused, Some(Plan::Resume), true, land),
            (Rest::Paused, Some(Plan::Resume), false, Plan::Start),
            (Rest::Paused, None, false, Plan::Start),
            (Rest::Paused, Some(Plan::Start), true, Plan::Start),
            (Rest::Running, Some(pause), false, Plan::StartToPause),
            (Rest::Running, Some(Plan::Stop { was_running: true }), true, stop.clone()),
            (Rest::Stopped, None, true, stop),
        ] {
            assert_eq!(after(before, then, memory, true), Next::Plan(next));
        }
    }

    #[test]
    fn the_ending_names_the_point() {
        let time = Some(prost_types::Timestamp { seconds: 86_400, nanos: 0 });
        let point = Some(DurablePoint { time, snapshot_id: "saved".into(), ..Default::default() });
        let recovery = Recovery { host: "old".into(), point, time: None };
        let message = went_back(Some(&recovery), Processes::Saved).message;
        for part in ["\"old\"", "1970-01-02T00:00:00Z", "snapshot \"saved\"", "Its processes came"]
        {
            assert!(message.contains(part), "{message}");
        }
    }
}
