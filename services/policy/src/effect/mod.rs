//! The ledger of effects.
//!
//! An action is sent only by the one attempt that moved it to `Sending`. Only that attempt's outcome or a
//! person moves it on, so whatever crashes, it is not sent twice. Each change is then added to the log
//! of its volume, before anybody is told.

mod claim;
mod shared;

use std::time::Duration;

use berth_api::{
    Reason,
    mesh::v1::Outcome,
    name::Kind,
    policy::v1::{self as api, effect},
    volume::v1::{Event, event},
};
use berth_keys::TenantKey;
use berth_service::{
    Tenant,
    uid::{self, TenantUid},
};
use berth_store::{Result, timestamp};
use prost::Message;

use crate::{
    Policy,
    change::Change,
    error::Refusal,
    store::effects::{self, Effect, State},
};

/// The proxy gives up on a server well before this.
const LEASE: Duration = Duration::from_mins(2);
/// Each with its name in the API, and in words.
pub const STATES: [(State, effect::State, &str); 8] = [
    (State::Pending, effect::State::Pending, "waiting for approval"),
    (State::Granted, effect::State::Granted, "granted"),
    (State::Denied, effect::State::Denied, "denied"),
    (State::Sending, effect::State::Sending, "on its way"),
    (State::Answered, effect::State::Answered, "sent and answered"),
    (State::Unknown, effect::State::Unknown, "of unknown outcome"),
    (State::Done, effect::State::Done, "settled as done"),
    (State::NotDone, effect::State::NotDone, "not done"),
];

/// What a person says of an effect.
#[derive(Clone, Copy)]
pub enum Word {
    Grant(bool),
    Done(bool),
}

impl Effect {
    fn words(&self) -> &'static str {
        STATES[self.state as usize].2
    }

    fn seal(&self, key: &TenantKey, part: &str, message: &impl Message) -> Vec<u8> {
        key.seal(&format!("the {part} of effect {}", self.uid), &message.encode_to_vec())
    }

    fn open<M: Message + Default>(&self, key: &TenantKey, part: &str, sealed: &[u8]) -> Result<M> {
        let bytes = key
            .open(&format!("the {part} of effect {}", self.uid), sealed)
            .map_err(Refusal::from)?;
        Ok(M::decode(&*bytes).map_err(|error| Reason::DataDamaged.because(error))?)
    }

    pub fn describe(&self, tenant: &Tenant, key: &TenantKey) -> Result<api::Effect> {
        Ok(api::Effect {
            name: tenant.name(Kind::Effect, &self.id),
            state: STATES[self.state as usize].1.into(),
            sandbox: self.sandbox_id.clone(),
            status: self.status.cast_unsigned(),
            decided_by: self.decided_by.clone(),
            create_time: timestamp(self.create_time),
            update_time: timestamp(self.update_time),
            ..self.open(key, "request", &self.request)?
        })
    }
}

impl Policy {
    /// Adds an effect's present state to its volume's log, unless that has it.
    async fn announce(&self, effect: &Effect, actor: &str) -> Result<()> {
        let uid = uid::derive(effect.uid, effect.update_time.unix_timestamp_nanos().to_be_bytes());
        let event =
            Event::new(uid, event::Kind::Effect, format!("{}: {}", effect.summary, effect.words()));
        let status = if effect.status == 0 { String::new() } else { effect.status.to_string() };
        let event = event
            .about(&effect.sandbox_id)
            .by(actor)
            .with("effect", &effect.id)
            .with("status", status);
        Ok(self.mesh.record(effect.tenant_uid, &effect.volume_uid.to_string(), event).await?)
    }

    pub async fn record_outcome(
        &self,
        host: &str,
        tenant: TenantUid,
        outcome: Outcome,
    ) -> Result<()> {
        let key = self.tenant_key(tenant).await?;
        let mut transaction = self.database.pool.begin().await?;
        let attempt = uid::parse(&outcome.attempt_uid)?;
        let Some(mut effect) = effects::of_attempt(&mut transaction, tenant, host, attempt).await?
        else {
            return Ok(());
        };
        let state = match &outcome.answer {
            Some(_) => State::Answered,
            None if !outcome.unsent => State::Unknown,
            None if effect.approval => State::Granted,
            None => State::NotDone,
        };
        // News that comes after the lease is still better than none.
        if matches!(effect.state, State::Sending | State::Unknown) && effect.state != state {
            effect.answer =
                outcome.answer.as_ref().map(|answer| effect.seal(&key, "answer", answer));
            effect.status = outcome.answer.map_or(0, |answer| answer.status.cast_signed());
            effect = effects::put(&mut transaction, &Effect { state, ..effect }).await?;
        }
        transaction.commit().await?;
        self.announce(&effect, "").await
    }

    pub async fn give_up_on_attempts(self) -> Result<()> {
        for effect in effects::expire(&self.database.pool, LEASE).await? {
            // No later pass finds these again, so one failure must not cost the others their events.
            if let Err(error) = self.announce(&effect, "").await {
                tracing::warn!(effect = %effect.uid, %error, "cannot log that an outcome is unknown");
            }
        }
        Ok(())
    }

    pub async fn rule_on_effect(&self, change: &Change, id: &str, word: Word) -> Result<Effect> {
        let (tenant, decided_by) = (change.tenant.uid, change.tenant.actor());
        let commit = async {
            let mut transaction = change.begin(&self.database, tenant).await?;
            let effect = effects::find(&mut *transaction, tenant, id).await?;
            let (state, action) = match (word, effect.state) {
                (Word::Grant(true), State::Pending | State::Denied | State::Granted) => {
                    (State::Granted, "grant")
                }
                (Word::Grant(false), State::Pending | State::Denied | State::Granted) => {
                    (State::Denied, "deny")
                }
                (Word::Done(true), State::Unknown) => (State::Done, "settle"),
                (
                    Word::Done(false),
                    State::Unknown | State::Pending | State::Granted | State::Denied,
                ) => (State::NotDone, "settle"),
                (Word::Done(false), State::Answered) if effect.status >= 400 => {
                    (State::NotDone, "settle")
                }
                _ => return Err(Refusal::EffectState(effect.id.clone(), effect.words()).into()),
            };
            effects::put(
                &mut transaction,
                &Effect { state, decided_by: decided_by.clone(), ..effect },
            )
            .await?;
            change.commit(transaction, change.event(action, Kind::Effect, id)).await
        };
        change.request.once(&self.database, commit).await?;
        let effect = effects::find(&self.database.pool, tenant, id).await?;
        self.announce(&effect, &decided_by).await.map(|()| effect)
    }
}
