//! Ruling on a request that is an effect, in one transaction with its workflow's step.

use std::time::Duration;

use berth_api::{
    mesh::v1::{Answer, Claim, Ruling, Source, ruling::Kind},
    policy::v1 as api,
    volume::v1::{Event, event},
};
use berth_keys::TenantKey;
use berth_service::uid::{self, VolumeUid, made_up_id};
use berth_store::{Deadline, Result};
use sqlx::PgConnection;
use time::OffsetDateTime;
use uuid::Uuid;

use crate::{
    Policy, binding,
    store::{
        effects::{self, Effect, State},
        workflows::{self, Workflow},
    },
    workflow::Course,
};

/// For the same action, or an earlier one of its workflow, that is on its way.
const PATIENCE: Duration = Duration::from_secs(30);
const EDIT_POLL: Duration = Duration::from_millis(50);
const PER_LEDGER: i64 = 100_000;
const PENDING_PER_LEDGER: i64 = 100;
const SUMMARY_BYTES: usize = 512;

/// One claim, and who makes it.
struct Case {
    claim: Claim,
    volume: Source,
    key: TenantKey,
    /// The row that it becomes if it is new.
    fresh: Effect,
}

/// A ruling, and the effect that it is about or waits for.
struct Verdict(Kind, Option<Effect>, String);

impl Verdict {
    fn on(kind: Kind, effect: Effect) -> Self {
        let advice = match kind {
            Kind::Approval => "; send the very same request again later",
            Kind::Unknown => "; a person must settle it",
            _ => "",
        };
        let message = format!("{} is {}{advice}", effect.id, effect.words());
        Self(kind, Some(effect), message)
    }
}

impl Policy {
    pub async fn claim_effect(&self, who: &binding::Claim, claim: Claim) -> Result<Ruling> {
        let (binding, key) =
            tokio::try_join!(async { Ok(self.confirm(who).await?) }, self.tenant_key(who.tenant))?;
        let volume = self.mesh.lineage(who.tenant, &binding.volume_uid).await?;
        let (uid, now) = (Uuid::now_v7(), OffsetDateTime::now_utc());
        let summary =
            format!("{} {}", claim.method, claim.url.split('?').next().unwrap_or_default());
        let mut fresh = Effect {
            uid,
            tenant_uid: who.tenant,
            id: made_up_id("effect", uid),
            lineage_uids: uid::parse_all(&volume.lineages())?,
            identity: claim.identity.to_vec(),
            fingerprint: claim.fingerprint.to_vec(),
            state: if claim.approval { State::Pending } else { State::Sending },
            approval: claim.approval,
            workflow_uid: None,
            action: String::new(),
            volume_uid: VolumeUid::parse(&binding.volume_uid)?,
            sandbox_id: binding.sandbox_id,
            host: who.host.clone(),
            attempt_uid: uid::parse(&claim.attempt_uid)?,
            summary,
            request: Vec::new(),
            answer: None,
            status: 0,
            decided_by: String::new(),
            create_time: now,
            update_time: now,
        };
        fresh.summary.truncate(fresh.summary.floor_char_boundary(SUMMARY_BYTES));
        let case = Case { claim, volume, key, fresh };

        let deadline = Deadline::after(PATIENCE);
        loop {
            let mut transaction = self.database.pool.begin().await?;
            let verdict = case.hear(&mut transaction).await?;
            transaction.commit().await?;
            match &verdict {
                Verdict(Kind::Busy, Some(effect), _) if !deadline.has_passed() => {
                    let mut subscription = self.notices.wait(who.tenant, effect.uid)?;
                    if effects::mark_awaited(&self.database.pool, effect.uid).await? {
                        subscription.changed(deadline).await;
                    }
                }
                Verdict(Kind::Busy, None, _) if !deadline.has_passed() => {
                    tokio::time::sleep(EDIT_POLL).await
                }
                _ => return self.hand_down(&case, verdict).await,
            }
        }
    }

    async fn hand_down(
        &self,
        case: &Case,
        Verdict(kind, effect, message): Verdict,
    ) -> Result<Ruling> {
        let effect_id = effect.as_ref().map(|effect| effect.id.clone()).unwrap_or_default();
        let mut ruling = Ruling { kind: kind.into(), effect_id, message, answer: None };
        match (kind, effect) {
            (Kind::Approval, Some(effect)) => self.announce(&effect, "").await?,
            (Kind::Recorded, Some(effect)) => {
                ruling.answer = Some(
                    match effect.answer.as_ref().filter(|_| effect.state == State::Answered) {
                        Some(sealed) => effect.open(&case.key, "answer", sealed)?,
                        None => Answer { status: 200, ..Answer::default() },
                    },
                );
                let Effect { attempt_uid, sandbox_id, summary, tenant_uid, .. } = &case.fresh;
                let event = Event::new(
                    attempt_uid,
                    event::Kind::Effect,
                    format!("{summary}: not sent again"),
                );
                let event = event.about(sandbox_id).with("effect", &effect.id);
                self.mesh.record(*tenant_uid, &case.volume.volume_uid, event).await?;
            }
            _ => {}
        }
        Ok(ruling)
    }
}

impl Case {
    async fn hear(&self, connection: &mut PgConnection) -> Result<Verdict> {
        let Self { claim, fresh, .. } = self;
        let workflow = match claim.action.as_str() {
            "" => None,
            _ => workflows::hold(&mut *connection, fresh.tenant_uid, &fresh.lineage_uids).await?,
        };
        let Some(workflow) = workflow else {
            let known = effects::hold(connection, fresh).await?;
            return self.enter(connection, fresh.clone(), known, claim.keyed).await;
        };
        self.hear_under(connection, &workflow).await
    }

    /// Under a workflow, an action goes by its name as well.
    async fn hear_under(
        &self,
        connection: &mut PgConnection,
        workflow: &Workflow,
    ) -> Result<Verdict> {
        let (Claim { action, call, keyed, .. }, volume) = (&self.claim, &self.volume.volume_id);
        let fresh = Effect {
            workflow_uid: Some(workflow.uid),
            action: action.clone(),
            ..self.fresh.clone()
        };
        if let Some(edit) = workflows::unsettled_edit(connection, workflow.uid).await? {
            return Ok(Verdict(
                Kind::Busy,
                None,
                format!("the workflow waits for {}", edit.summary),
            ));
        }
        let known = effects::hold(connection, &fresh).await?;
        let is_named = |it: &Effect| (it.workflow_uid, &it.action) == (fresh.workflow_uid, action);
        let stranger = known.as_ref().filter(|known| !is_named(known)).map(|known| known.uid);
        let mut course = Course::load(workflow)?;
        let repeat = course.has_sent(action);
        let open = effects::open_in(connection, workflow.uid).await?;
        if !repeat && let Some(earlier) = open.into_iter().find(|it| course.has_sent(&it.action)) {
            let kind = if earlier.state == State::Sending { Kind::Busy } else { Kind::Unknown };
            let message =
                format!("the workflow waits for {}, which is {}", earlier.id, earlier.words());
            return Ok(Verdict(kind, Some(earlier), message));
        }
        // What has been sent may always be asked for again, since its answer may have been lost.
        // But only a branch that may act can have it sent again.
        let has_gone = known.as_ref().is_some_and(|it| it.state.may_have_happened());
        let stepped = match course.call(volume, action, call) {
            Err(refusal) if !(repeat && (has_gone || course.may_act(volume))) => {
                return Ok(Verdict(Kind::Denied, None, refusal.to_string()));
            }
            stepped => stepped.is_ok(),
        };
        let verdict = self.enter(connection, fresh, known, *keyed && stranger.is_some()).await?;
        if stepped && matches!(verdict.0, Kind::Send | Kind::Recorded) {
            course.save(connection, workflow.uid).await?;
            if let Some(uid) = stranger {
                effects::adopt(connection, uid, workflow.uid, action).await?;
            }
        }
        Ok(verdict)
    }

    /// With `exact`, a repeat must be the same request.
    async fn enter(
        &self,
        connection: &mut PgConnection,
        fresh: Effect,
        known: Option<Effect>,
        exact: bool,
    ) -> Result<Verdict> {
        let mut new = match known {
            None => {
                let (all, pending) = effects::count(connection, &fresh.lineage_uids).await?;
                if all >= PER_LEDGER || fresh.approval && pending >= PENDING_PER_LEDGER {
                    let limits = format!(
                        "{PER_LEDGER} effects, {PENDING_PER_LEDGER} of them waiting for approval"
                    );
                    return Ok(Verdict(Kind::Denied, None, format!("a ledger may have {limits}")));
                }
                fresh
            }
            Some(known) => {
                let (same, uid, id) =
                    (known.fingerprint == fresh.fingerprint, known.uid, known.id.clone());
                let mut lineage_uids = [&known.lineage_uids[..], &fresh.lineage_uids].concat();
                lineage_uids.sort();
                lineage_uids.dedup();
                let again = Effect { uid, id, lineage_uids, ..fresh };
                match known.state {
                    State::NotDone => again,
                    // Its rule no longer asks for approval.
                    State::Pending if !again.approval => again,
                    State::Denied => return Ok(Verdict::on(Kind::Denied, known)),
                    state
                        if !same && (exact || matches!(state, State::Pending | State::Granted)) =>
                    {
                        let message =
                            format!("this action is {}, which is a different request", known.id);
                        return Ok(Verdict(Kind::Mismatch, Some(known), message));
                    }
                    State::Granted => {
                        Effect { state: State::Sending, decided_by: known.decided_by, ..again }
                    }
                    State::Pending => return Ok(Verdict::on(Kind::Approval, known)),
                    State::Sending => return Ok(Verdict::on(Kind::Busy, known)),
                    State::Unknown => return Ok(Verdict::on(Kind::Unknown, known)),
                    State::Answered | State::Done => return Ok(Verdict::on(Kind::Recorded, known)),
                }
            }
        };
        let Claim { method, url, body, body_bytes, action, .. } = self.claim.clone();
        let request = api::Effect { method, url, body, body_bytes, action, ..Default::default() };
        new.request = new.seal(&self.key, "request", &request);
        let kind = if new.state == State::Sending { Kind::Send } else { Kind::Approval };
        Ok(Verdict::on(kind, effects::put(connection, &new).await?))
    }
}
