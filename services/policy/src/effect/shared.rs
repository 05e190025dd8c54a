//! An entry of the ledger on its way between regions. Its workflow stays behind.

use berth_api::{
    Fault,
    mesh::v1::{Answer, SharedEffect},
    policy::v1 as api,
};
use berth_keys::TenantKey;
use berth_service::uid::{self, TenantUid, VolumeUid};
use berth_store::Result;
use prost::Message;
use time::OffsetDateTime;

use super::STATES;
use crate::store::effects::{Effect, State};

impl Effect {
    pub fn share(self, key: &TenantKey) -> Result<SharedEffect> {
        let answer =
            self.answer.as_ref().map(|it| self.open::<Answer>(key, "answer", it)).transpose()?;
        let request: api::Effect = self.open(key, "request", &self.request)?;
        Ok(SharedEffect {
            uid: self.uid.into(),
            lineage_uids: self.lineage_uids.into_iter().map(Into::into).collect(),
            identity: self.identity.into(),
            fingerprint: self.fingerprint.into(),
            state: STATES[self.state as usize].1.into(),
            approval: self.approval,
            volume_uid: self.volume_uid.into(),
            sandbox_id: self.sandbox_id,
            attempt_uid: self.attempt_uid.into(),
            summary: self.summary,
            request: request.encode_to_vec().into(),
            answer: answer.map(|answer| answer.encode_to_vec().into()),
            status: self.status,
            decided_by: self.decided_by,
        })
    }

    /// What to store in the place of `own`. Nothing if that would forget an answer, or an attempt that
    /// may have happened and that the other region knew nothing of.
    pub fn arrive(
        (tenant_uid, id): (TenantUid, &str),
        new: SharedEffect,
        own: Option<Self>,
        key: &TenantKey,
    ) -> Result<Option<Self>> {
        let state = match STATES.iter().find(|(_, it, _)| i32::from(*it) == new.state) {
            // No host here will ever say how it went.
            None | Some((State::Sending, ..)) => State::Unknown,
            Some(&(state, ..)) => state,
        };
        let attempt_uid = uid::parse(&new.attempt_uid)?;
        let forgets = |own: &Self| own.state.may_have_happened() && own.attempt_uid != attempt_uid;
        let is_answered =
            own.as_ref().is_some_and(|own| own.state == State::Answered && own.status < 400);
        if !state.may_have_happened() && own.as_ref().is_some_and(forgets)
            || state != State::Answered && is_answered
        {
            return Ok(None);
        }
        let (workflow_uid, action, host) =
            own.map(|own| (own.workflow_uid, own.action, own.host)).unwrap_or_default();
        let mut effect = Self {
            uid: uid::parse(&new.uid)?,
            tenant_uid,
            id: id.into(),
            lineage_uids: uid::parse_all(&new.lineage_uids)?,
            identity: new.identity.into(),
            fingerprint: new.fingerprint.into(),
            state,
            approval: new.approval,
            workflow_uid,
            action,
            volume_uid: VolumeUid::parse(&new.volume_uid)?,
            sandbox_id: new.sandbox_id,
            host,
            attempt_uid,
            summary: new.summary,
            request: Vec::new(),
            answer: None,
            status: new.status,
            decided_by: new.decided_by,
            create_time: OffsetDateTime::now_utc(),
            update_time: OffsetDateTime::now_utc(),
        };
        let unreadable = |error| Fault::invalid("effect", error);
        let request = api::Effect::decode(new.request).map_err(unreadable)?;
        let answer = new.answer.map(Answer::decode).transpose().map_err(unreadable)?;
        effect.request = effect.seal(key, "request", &request);
        effect.answer = answer.map(|answer| effect.seal(key, "answer", &answer));
        Ok(Some(effect))
    }
}
