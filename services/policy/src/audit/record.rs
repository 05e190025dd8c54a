//! Storing a host's events. A batch is one transaction, so it is stored once or not at all.

use std::time::Duration;

use berth_api::{
    Fault, Reason,
    policy::v1::{
        AuditEvent,
        audit_event::{Kind, Verdict},
    },
};
use berth_service::Metric;
use berth_store::Result;
use futures::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use crate::{
    Policy,
    binding::Claim,
    store::{
        audit::{self, Log},
        runners,
    },
};

pub const DENIALS: Metric = Metric("denials", "What policies have denied to sandboxes");
const SANDBOXES_PER_BATCH: usize = 1000;
const CONFIRMED_AT_ONCE: usize = 4;
/// The scheduler is not asked again about a host that it confirmed this recently.
const FRESH: Duration = Duration::from_mins(1);
const NAME_BYTES: usize = 256;
const TEXT_BYTES: usize = 1024;
const SECRETS: usize = 32;

impl Policy {
    /// Stores what `host` may write, and then fails if there was anything else.
    pub async fn record_audit(
        &self,
        host: &str,
        batch: Uuid,
        mut parts: Vec<(Claim, Vec<AuditEvent>)>,
    ) -> Result<()> {
        if parts.len() > SANDBOXES_PER_BATCH {
            let problem = format!("a batch may have {SANDBOXES_PER_BATCH}");
            return Err(Fault::invalid("sandboxes", problem).into());
        }
        // Two batches then take the locks of their logs in the same order.
        parts.sort_by_key(|(claim, _)| claim.sandbox);
        let parts = stream::iter(parts).map(|(claim, events)| async move {
            self.log_to_write(&claim).await.map(|log| log.map(|log| (log, events)))
        });
        let parts: Vec<_> = parts.buffered(CONFIRMED_AT_ONCE).try_collect().await?;
        let refused = parts.iter().filter(|part| part.is_none()).count();

        let mut denials = Vec::new();
        let mut transaction = self.database.pool.begin().await?;
        if audit::note_batch(&mut transaction, host, batch).await? {
            for (log, events) in parts.into_iter().flatten() {
                for denied in events.iter().filter(|event| event.verdict() == Verdict::Denied) {
                    denials.push((denied.kind(), denied.count.max(1)));
                }
                let events = events.into_iter().filter(|event| event.kind() != Kind::Change);
                audit::append(&mut transaction, &log, events.map(bounded).collect()).await?;
            }
        }
        transaction.commit().await?;
        // Only now, since a batch that was not stored is sent again.
        for (kind, count) in denials {
            self.denials.add("kind", kind.as_str_name(), count);
        }
        if refused > 0 {
            let problem =
                format!("host \"{host}\" has not lately run {refused} of these sandboxes");
            return Err(Reason::NotAllowed.because(problem).into());
        }
        Ok(())
    }

    /// The sandbox's log, if the host runs it or lately ran it.
    async fn log_to_write(&self, claim: &Claim) -> Result<Option<Log>> {
        let pool = &self.database.pool;
        let log = |id| Log { uid: claim.sandbox.into(), tenant_uid: claim.tenant, sandbox_id: id };
        if let Some(id) = runners::seen(pool, claim, FRESH).await? {
            return Ok(Some(log(id)));
        }
        match self.confirm(claim).await {
            Ok(binding) => {
                runners::note(pool, claim, &binding.sandbox_id).await?;
                Ok(Some(log(binding.sandbox_id)))
            }
            Err(fault) => match runners::seen(pool, claim, runners::LATELY).await? {
                None if !matches!(fault.reason, Reason::NotFound | Reason::NotAllowed) => {
                    Err(fault.into())
                }
                id => Ok(id.map(log)),
            },
        }
    }
}

/// Cuts an event to size, and clears what is not for a host to say.
fn bounded(mut event: AuditEvent) -> AuditEvent {
    let cut = |text: &mut String, bytes| text.truncate(text.floor_char_boundary(bytes));
    event.secrets.truncate(SECRETS);
    for id in event.secrets.iter_mut().chain([&mut event.policy, &mut event.action]) {
        cut(id, 64);
    }
    cut(&mut event.target, NAME_BYTES);
    cut(&mut event.rule, TEXT_BYTES);
    cut(&mut event.message, TEXT_BYTES);
    event.path.truncate(TEXT_BYTES);
    for own in [&mut event.cursor, &mut event.sandbox, &mut event.sandbox_uid, &mut event.actor] {
        own.clear();
    }
    event.count = event.count.max(1);
    event
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn an_event_is_cut_to_size_and_names_no_actor() {
        let long = "€".repeat(5000);
        let event = bounded(AuditEvent {
            target: long.clone(),
            action: long.clone(),
            path: long.clone().into(),
            policy: long.clone(),
            rule: long.clone(),
            message: long.clone(),
            secrets: vec![long.clone(); 100],
            cursor: long.clone(),
            sandbox: long.clone(),
            sandbox_uid: long,
            actor: "admin".into(),
            ..AuditEvent::default()
        });
        assert!(event.encoded_len() < 6 << 10);
        assert_eq!((&*event.actor, event.count), ("", 1));
    }
}
