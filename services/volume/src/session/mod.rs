//! Sessions. A change is committed with its event, and then its host is told of the new gate. After a
//! crash the reconciler tells it, and a host that is not told gets the gate with its next launch.

mod begin;
mod end;
mod git;
mod step;

use berth_api::{
    Fault, Reason,
    mesh::v1::{EnsureGateRequest, Gate, InspectHandoffRequest, InspectHandoffResponse, Source},
    name,
    policy::v1::Policy,
    volume::v1::{self as api, Event, event::Kind},
};
use berth_rules::{Access, Scope, scope_behind};
use berth_service::{
    Slot, Slots, Tenant,
    uid::{self, VolumeUid},
};
use berth_store::{Lock, Result, timestamp};
use sqlx::PgConnection;
use uuid::Uuid;

pub use self::begin::Terms;
use crate::{
    Volumes,
    error::Refusal,
    store::{
        self, Volume, logs,
        sessions::{self, Session, State},
    },
};

/// The actor that a sandbox's own `berth` command is.
pub const INSIDE: &str = "sandbox";

/// A visit has one of the database's 48 locks for as long as a guest's git takes.
pub fn places_for_visits() -> Slots {
    Slots::with_share(24, 8)
}

/// One call's turn at a sandbox's session.
pub struct Visit {
    tenant: Tenant,
    actor: String,
    source: Source,
    volume: Volume,
    policy: Policy,
    _turn: (Lock, Slot),
}

/// The lock of a volume's sessions. It is not the volume's own, which waking or snapshotting its
/// sandbox may take.
#[derive(Clone, Copy)]
struct Turn(VolumeUid);

impl From<Turn> for Uuid {
    fn from(Turn(volume): Turn) -> Self {
        uid::derive(volume, "session")
    }
}

impl Visit {
    fn is_inside(&self) -> bool {
        self.actor == INSIDE
    }

    fn event(&self, session: &Session, text: &str) -> Event {
        event(session, text).by(&self.actor)
    }

    /// A sandbox cannot lift a caller's scope by ending its session.
    fn ended(&self, session: Session) -> Session {
        let scope = session.scope.filter(|_| self.is_inside());
        Session { state: State::Ended, scope, own_scope: None, seeding: false, ..session }
    }

    /// What may be read and written once `session` is acknowledged.
    fn scope(&self, session: &Session) -> Result<Scope, Fault> {
        let open = Gate { briefing: false, open: true, ..session.gate() };
        Ok(scope_behind(&open, self.policy.scope.as_ref(), false)?)
    }
}

fn event(session: &Session, text: &str) -> Event {
    let event = Event::new(Uuid::now_v7(), Kind::Session, text);
    event.about(&session.sandbox_id).with("session", session.uid)
}

pub fn describe(session: &Session) -> api::Session {
    let state = match session.state {
        State::Briefing => api::session::State::Briefing,
        State::Open => api::session::State::Open,
        State::Ended => api::session::State::Ended,
    };
    api::Session {
        uid: session.uid.into(),
        state: state.into(),
        sandbox: session.sandbox_id.clone(),
        begin_time: timestamp(session.begin_time),
        handoff: session.handoff.clone(),
        steps: session.steps.cast_unsigned(),
    }
}

/// Stores a session as it is to be, with the event that says why.
async fn change(connection: &mut PgConnection, session: &Session, event: Event) -> Result<Session> {
    let changed = sessions::put(&mut *connection, session).await?;
    logs::append(connection, session.volume_uid, &[event]).await?;
    Ok(changed)
}

/// Ends a volume's session, if it has one, and lifts every scope that sessions have set.
pub async fn abandon(connection: &mut PgConnection, volume: VolumeUid, why: &str) -> Result<()> {
    let Some(last) = sessions::get(&mut *connection, volume).await? else { return Ok(()) };
    let ended = Session { state: State::Ended, scope: None, own_scope: None, ..last.clone() };
    match last.state {
        State::Ended => sessions::put(connection, &ended).await,
        _ => change(connection, &ended, event(&last, &format!("ended: {why}"))).await,
    }
    .map(drop)
}

impl Volumes {
    pub async fn visit(&self, tenant: Tenant, sandbox: &str, actor: String) -> Result<Visit> {
        let source = self.mesh.describe_sandbox(tenant.uid, sandbox).await?;
        let uid = VolumeUid::parse(&source.volume_uid)?;
        let slot = self.visits.take(tenant.uid).await;
        let _turn = (self.database.lock(Turn(uid)).await?, slot);
        let volume = self.get_owned(tenant.uid, uid).await?;
        let volume = volume.filter(|it| uid::or_empty(it.writer_uid) == source.sandbox_uid);
        let volume = volume.ok_or_else(|| Fault::not_found(name::Kind::Sandbox, sandbox))?;
        let (policy, ()) =
            tokio::join!(self.mesh.policy_of(tenant.uid, &source), self.flush_calls(&volume));
        Ok(Visit { tenant, actor, source, volume, policy: policy?, _turn })
    }

    pub async fn latest_session(&self, volume: VolumeUid) -> Result<Session> {
        let found = sessions::get(&self.database.pool, volume).await?;
        Ok(found.ok_or(Refusal::NoSession("no session has begun; begin one"))?)
    }

    /// The session that has not ended. If `expected` is set, it must have that uid.
    async fn present_session(&self, visit: &Visit, expected: &str) -> Result<Session> {
        let session = self.latest_session(visit.volume.uid).await?;
        if !expected.is_empty() && uid::parse(expected)? != session.uid {
            return Err(Refusal::NoSession("another session has taken that one's place").into());
        } else if session.state == State::Ended {
            return Err(Refusal::NoSession("the last session has ended; begin one").into());
        }
        Ok(session)
    }

    /// Sends a session back to its briefing. It waits for no lock: a launch asks for it.
    pub async fn close_gate(&self, volume: VolumeUid) -> Result<Gate> {
        let mut transaction = self.database.pool.begin().await?;
        let Some(mut session) = sessions::get(&mut *transaction, volume).await? else {
            return Ok(Gate::default());
        };
        if session.state != State::Ended {
            let why =
                event(&session, "closed by a start or a restore, until it is acknowledged again");
            session = change(&mut transaction, &Session { state: State::Briefing, ..session }, why)
                .await?;
        }
        transaction.commit().await?;
        Ok(session.gate())
    }

    /// Returns once the session's gate is in force.
    async fn tell_host(&self, session: &Session) -> Result<()> {
        let pool = &self.database.pool;
        if session.told >= session.revision {
            return Ok(());
        }
        // Read after the commit: a launch anywhere else has yet to attach, and will see that.
        let volume = store::get(pool, session.volume_uid).await?;
        if let Some(volume) = volume.filter(|volume| volume.writer_uid.is_some()) {
            let request =
                EnsureGateRequest { volume_uid: volume.uid.into(), gate: Some(session.gate()) };
            self.mesh.host(&volume.host).await?.ensure_gate(request).await?;
        }
        sessions::mark_told(pool, session).await
    }

    /// Leaves out what the session's scope hides.
    async fn inspect(&self, visit: &Visit, session: &Session) -> Result<InspectHandoffResponse> {
        let request = InspectHandoffRequest {
            tenant_uid: visit.tenant.uid.into(),
            source: Some(visit.source.clone()),
            handoff: session.handoff.clone(),
        };
        let mut found = self.mesh.snapshots().inspect_handoff(request).await?.into_inner();
        let scope = visit.scope(session)?;
        let shows = |path: &[u8]| scope.access(path) != Access::Hidden;
        found.drift.get_or_insert_default().paths.retain(|path| shows(path));
        if !shows(b".git/HEAD") {
            (found.git_head, found.git_branch) = <_>::default();
        }
        Ok(found)
    }

    pub async fn finish_sessions(self) -> Result<()> {
        let (this, pool) = (&self, &self.database.pool);
        let finish = |Turn(volume), lock: Lock| async move {
            let _held = lock;
            let mut session = this.latest_session(volume).await?;
            if session.seeding {
                session = sessions::put(pool, &Session { seeding: false, ..session }).await?;
            }
            match this.tell_host(&session).await {
                Err(error) if error.reason() != Reason::HostLost => Err(error),
                _ => this.finish_steps(volume).await,
            }
        };
        let volumes = sessions::unsettled(pool).await?.into_iter().map(Turn).collect();
        self.database.reconcile(volumes, finish).await;
        Ok(())
    }
}
