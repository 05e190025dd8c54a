//! Beginning a session, and acknowledging its handoff.

use berth_api::{
    Fault, Reason,
    limits::{HANDOFF, quote},
    mesh::v1::{InspectHandoffResponse, SeedFileRequest},
    policy::v1 as policy,
    volume::v1::Briefing,
};
use berth_rules::{Access, Scope};
use berth_store::{Attempt, Proto, Request, Result};
use sha2::{Digest, Sha256};
use time::OffsetDateTime;
use uuid::Uuid;

use super::{Visit, change, describe};
use crate::{
    Volumes,
    error::Refusal,
    store::{
        logs,
        sessions::{self, Session, State},
    },
};

const TEMPLATE: &str = "\
# Progress

The next session reads this before it may change anything. Keep it true, with paths relative to here.

## Goal

## Done

## Next

## How to run the tests
";
const EVENTS: u32 = 20;
const SCOPE_PATHS: usize = 100;
const COMMAND_BYTES: usize = 1024;

/// What a caller asks of a new session. What is empty stays as it was.
#[derive(Default)]
pub struct Terms {
    pub handoff: String,
    pub test_command: String,
    pub scope: policy::Scope,
    pub take_over: bool,
}

impl Volumes {
    pub async fn begin_session(
        &self,
        visit: &Visit,
        terms: Terms,
        request: &Request,
    ) -> Result<Briefing> {
        self.finish_steps(visit.volume.uid).await?;
        let scope =
            sessions::get(&self.database.pool, visit.volume.uid).await?.and_then(|last| last.scope);
        let attempt =
            request.once(&self.database, self.commit_beginning(visit, terms, request)).await?;
        let session = self.present_session(visit, "").await?;
        match self.brief(visit, session).await {
            Err(error) if error.is_final() && matches!(attempt, Attempt::First(true)) => {
                let mut transaction = self.database.pool.begin().await?;
                let failed = self.latest_session(visit.volume.uid).await?;
                Request::forget(&mut transaction, failed.uid).await?;
                let why = visit.event(&failed, "ended: it could not begin");
                // A guest may be able to make it fail, so the scope that was in force stays.
                change(&mut transaction, &Session { scope, ..visit.ended(failed) }, why).await?;
                transaction.commit().await?;
                // The reconciler goes on if this fails too.
                self.tell_host(&self.latest_session(visit.volume.uid).await?).await.ok();
                Err(error)
            }
            briefed => briefed,
        }
    }

    /// Says whether the session is a new one.
    async fn commit_beginning(
        &self,
        visit: &Visit,
        terms: Terms,
        request: &Request,
    ) -> Result<bool> {
        let (pool, volume) = (&self.database.pool, visit.volume.uid);
        let Terms { handoff, test_command, scope, take_over } = terms;
        if test_command.len() > COMMAND_BYTES || test_command.contains('\0') {
            let problem = format!("must be at most {COMMAND_BYTES} bytes, with no NUL");
            return Err(Fault::invalid("test_command", problem).into());
        }
        let handoff = match handoff.as_str() {
            "" => logs::get(pool, volume).await?.handoff.unwrap_or_else(|| HANDOFF.into()),
            path => handoff_path(path)?,
        };
        let last = sessions::get(pool, volume).await?;
        let (state, revision) =
            last.as_ref().map_or((State::Ended, 0), |it| (it.state, it.revision));
        let mut session = match last {
            Some(open) if state == State::Open && !take_over => {
                return Err(Refusal::SessionOpen(open.uid).into());
            }
            Some(waiting) if state == State::Briefing && !take_over => {
                Session { handoff, ..waiting }
            }
            last => Session {
                volume_uid: volume,
                uid: Uuid::now_v7(),
                state: State::Briefing,
                sandbox_id: visit.source.sandbox_id.clone(),
                handoff,
                begin_time: OffsetDateTime::now_utc(),
                steps: 0,
                scope: last.and_then(|last| last.scope).filter(|_| visit.is_inside()),
                own_scope: None,
                seeding: false,
                revision,
                told: 0,
            },
        };
        if scope != policy::Scope::default() {
            let narrowed =
                if visit.is_inside() { &mut session.own_scope } else { &mut session.scope };
            *narrowed = Some(Proto(sparing(scope, &session.handoff)?));
        }
        if visit.scope(&session)?.access(session.handoff.as_bytes()) == Access::Hidden {
            let problem = format!("the scope hides {}", quote(&session.handoff));
            return Err(Fault::invalid("handoff", problem).into());
        }

        let mut transaction = self.database.begin(request, session.uid).await?;
        let test_command = Some(test_command.trim()).filter(|command| !command.is_empty());
        logs::remember(&mut transaction, volume, &session.handoff, test_command).await?;
        let text = match (state, take_over) {
            (State::Ended, _) => "began",
            (_, true) => "began, and took over from the last",
            (_, false) => "was briefed again",
        };
        change(&mut transaction, &session, visit.event(&session, text)).await?;
        transaction.commit().await?;
        Ok(state == State::Ended || take_over)
    }

    async fn brief(&self, visit: &Visit, mut session: Session) -> Result<Briefing> {
        let volume = visit.volume.uid;
        self.tell_host(&session).await?;
        let mut found = self.read_handoff(visit, &session).await?;
        if found.handoff.is_none() {
            session = self.seed(visit, session).await?;
            found = self.inspect(visit, &session).await?;
        }
        let mut events = self.latest_events(volume, EVENTS + 1).await?;
        events.retain(|event| event.details.get("session") != Some(&session.uid.into()));
        events.drain(..events.len().saturating_sub(EVENTS as usize));
        let test_command = logs::get(&self.database.pool, volume).await?.test_command;
        Ok(Briefing {
            session: Some(describe(&session)),
            working_directory: "/workspace".into(),
            handoff_digest: digest(&found),
            handoff: found.handoff.unwrap_or(TEMPLATE.into()),
            handoff_cut: found.handoff_cut,
            events,
            git_head: found.git_head,
            git_branch: found.git_branch,
            test_command: test_command.unwrap_or(found.test_command),
            scope: Some(visit.scope(&session)?.describe()),
            drift: found.drift,
        })
    }

    async fn read_handoff(
        &self,
        visit: &Visit,
        session: &Session,
    ) -> Result<InspectHandoffResponse> {
        let found = self.inspect(visit, session).await?;
        if found.handoff_irregular {
            let problem =
                format!("{} is not a regular file; name one (--handoff)", quote(&session.handoff));
            return Err(Fault::invalid("handoff", problem).into());
        }
        Ok(found)
    }

    /// Opens the gate for the handoff alone, and has the guest write the template. A sandbox that is
    /// stopped, full or not allowed to goes without.
    async fn seed(&self, visit: &Visit, session: Session) -> Result<Session> {
        let (pool, source) = (&self.database.pool, &visit.source);
        let ajar = sessions::put(pool, &Session { seeding: true, ..session }).await?;
        let write = async {
            self.tell_host(&ajar).await?;
            let host = self.mesh.wake(visit.tenant.uid, &source.sandbox_id).await?;
            let request = SeedFileRequest {
                tenant_uid: visit.tenant.uid.into(),
                sandbox_id: source.sandbox_id.clone(),
                sandbox_uid: source.sandbox_uid.clone(),
                path: ajar.handoff.clone().into(),
                content: TEMPLATE.into(),
            };
            Result::<_>::Ok(self.mesh.host(&host).await?.seed_file(request).await?)
        };
        let written = write.await;
        let shut = sessions::put(pool, &Session { seeding: false, ..ajar }).await?;
        self.tell_host(&shut).await?;
        match written {
            Err(error)
                if !matches!(
                    error.reason(),
                    Reason::SandboxNotRunning | Reason::ProcessNotReady
                ) =>
            {
                Err(error)
            }
            _ => Ok(shut),
        }
    }

    pub async fn ack_session(
        &self,
        visit: &Visit,
        presented: &str,
        expected: &str,
        request: &Request,
    ) -> Result<Session> {
        let commit = async {
            let session = self.present_session(visit, expected).await?;
            let digest = digest(&self.read_handoff(visit, &session).await?);
            if !presented.trim().trim_start_matches("sha256:").eq_ignore_ascii_case(&digest) {
                return Err(Refusal::HandoffChanged(quote(&session.handoff)).into());
            }
            let mut transaction = self.database.begin(request, session.uid).await?;
            if session.state == State::Briefing {
                let event =
                    visit.event(&session, "acknowledged the handoff").with("digest", digest);
                let open = Session { state: State::Open, seeding: false, ..session };
                change(&mut transaction, &open, event).await?;
            }
            Ok(transaction.commit().await?)
        };
        request.once(&self.database, commit).await?;
        let session = self.latest_session(visit.volume.uid).await?;
        self.tell_host(&session).await.map(|()| session)
    }
}

/// The template stands in for a handoff that is missing.
fn digest(found: &InspectHandoffResponse) -> String {
    match found.handoff {
        Some(_) => found.handoff_digest.clone(),
        None => hex::encode(Sha256::digest(TEMPLATE)),
    }
}

fn handoff_path(text: &str) -> Result<String, Fault> {
    let path = Scope::relative(text).and_then(|path| match &path[..] {
        [] => Err("is no file"),
        path if path.contains(&b'*') => Err("has a * in it"),
        path => Ok(String::from_utf8_lossy(path).into()),
    });
    path.map_err(|why| Fault::invalid("handoff", format!("{} {why}", quote(text))))
}

/// Leaves a session what its steps and its end must write, unless `scope` names that.
fn sparing(mut scope: policy::Scope, handoff: &str) -> Result<policy::Scope, Fault> {
    let compiled = Scope::compile_at_most(&scope, SCOPE_PATHS)?;
    for needed in [handoff, ".git"] {
        let rule = compiled.rule(needed.as_bytes());
        if rule
            .is_some_and(|(path, access)| path != needed.as_bytes() && access != Access::Writable)
        {
            scope.writable.push(needed.into());
        }
    }
    Ok(scope)
}
