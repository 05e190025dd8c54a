//! Creating and forking. One transaction records every new sandbox, so a clash of names makes none.
//! A sandbox that then cannot be made is deleted, with its siblings and the volumes made for them.
//! If it fails after the first attempt has ended, its siblings stay: by then they may have been used.

use std::time::Instant;

use berth_api::{
    Reason,
    limits::Labels,
    mesh::v1::{AttachVolumeResponse, NewVolume, files::Owner},
};
use berth_service::{
    Tenant,
    uid::{ImageUid, OperationUid, SandboxUid, SnapshotUid},
};
use berth_store::{Attempt, Error, Request, Result, hold_failed};
use futures::StreamExt;

use super::{Origin, start::Memory};
use crate::{
    Scheduler,
    error::Refusal,
    quota::{self, Usage},
    store::sandboxes::{self, Plan, Sandbox, State},
};

/// How many of a fork's children are started at once.
const FAN_OUT: usize = 8;
/// How often a call is placed, when the hosts that it gets turn out to be full or lost.
const PLACINGS: usize = 3;

impl Scheduler {
    /// Makes a running sandbox for each of `ids`, in order, or none.
    pub async fn create(
        &self,
        tenant: &Tenant,
        ids: &[String],
        labels: &Labels,
        origin: Origin<'_>,
        request: &Request,
    ) -> Result<Vec<Sandbox>> {
        let mut earlier = None;
        for _ in 0..PLACINGS {
            let mut placed = false;
            let made = self.create_once(tenant, ids, labels, &origin, request, &mut placed).await;
            let Err(error) = made else { return made };
            match error.reason() {
                Reason::NoCapacity | Reason::HostLost if placed => earlier = Some(error),
                // What an earlier try or attempt left may have yet to be deleted.
                Reason::AlreadyExists if !placed && !self.is_any_kept(tenant, ids).await? => {
                    let later =
                        Reason::Unavailable.because(format!("{error}, and is being deleted"));
                    return Err(earlier.unwrap_or(later.into()));
                }
                Reason::AlreadyExists => return Err(earlier.unwrap_or(error)),
                _ => return Err(error),
            }
            self.measure(Instant::now()).await?;
        }
        Err(earlier.unwrap_or_else(|| Refusal::Overtaken.into()))
    }

    /// Whether one of these names is that of a sandbox which is not being deleted.
    async fn is_any_kept(&self, tenant: &Tenant, ids: &[String]) -> Result<bool> {
        for id in ids {
            match sandboxes::find(&self.database.pool, tenant.uid, id).await {
                Ok(found) if found.state != State::Deleting => return Ok(true),
                Err(error) if error.reason() != Reason::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(false)
    }

    /// Sets `placed` if the sandboxes were committed, by this attempt or an earlier one.
    async fn create_once(
        &self,
        tenant: &Tenant,
        ids: &[String],
        labels: &Labels,
        origin: &Origin<'_>,
        request: &Request,
        placed: &mut bool,
    ) -> Result<Vec<Sandbox>> {
        let commit = async {
            let (template, hosts, _reservation) =
                self.template(tenant.uid, origin, ids.len()).await?;
            let operation = OperationUid::generate();
            let mut transaction = self.database.begin(request, operation).await?;
            let (mut uids, mut has_quota) = (Vec::new(), false);
            for (id, host) in ids.iter().zip(&hosts) {
                let (open, host) = (&mut *transaction, &host.id);
                let new =
                    sandboxes::insert(open, tenant, id, labels, operation, &template, host).await?;
                uids.push(new.uid);
                has_quota |= new.has_quota;
            }
            if has_quota {
                let added = Usage::of_new(&template.machine, ids.len());
                quota::admit(&mut transaction, tenant.uid, added).await?;
            }
            transaction.commit().await?;
            Ok(uids)
        };
        let (uids, first) = match request.once(&self.database, commit).await? {
            Attempt::First(uids) => (uids, true),
            Attempt::Repeat(made) => {
                (sandboxes::made_by(&self.database.pool, made.into()).await?, false)
            }
        };
        *placed = true;

        let finishing: Vec<_> = uids.iter().map(|&uid| self.finish_if_creating(uid)).collect();
        let outcomes: Vec<_> = futures::stream::iter(finishing).buffered(FAN_OUT).collect().await;
        let (mut made, mut failures) = (Vec::new(), Vec::new());
        for outcome in outcomes {
            outcome.map_or_else(|error| failures.push(error), |sandbox| made.extend(sandbox));
        }
        let Some(missing) = ids.iter().find(|id| !made.iter().any(|sandbox| sandbox.id == **id))
        else {
            return Ok(made);
        };
        if uids.len() == 1
            && let Some(failure) = failures.pop()
        {
            return Err(failure);
        }
        // Even a first attempt may be undone by another, before it has the lock.
        let undone = made.is_empty() && request.was_undone(&self.database).await?;
        let failure = match gravest(failures) {
            Some(failure) => failure,
            None if undone => return Err(Refusal::Overtaken.into()),
            None => Refusal::Vanished(missing.clone()).into(),
        };
        // A retry that starts afresh must not find a name taken.
        if uids.len() > 1 && (undone || first && failure.is_final()) {
            for uid in uids {
                let _lock = self.database.lock(uid).await?;
                if let Some(sibling) = sandboxes::get(&self.database.pool, uid).await? {
                    self.undo_create(&sibling, true).await?;
                }
            }
        }
        Err(failure)
    }

    /// A sandbox that is made may have another call's plan by now, which is not this call's to run.
    async fn finish_if_creating(&self, uid: SandboxUid) -> Result<Option<Sandbox>> {
        let lock = self.database.lock(uid).await?;
        match sandboxes::get(&self.database.pool, uid).await? {
            Some(sandbox) if sandbox.state == State::Creating => self.advance(sandbox, &lock).await,
            sandbox => Ok(sandbox.filter(|sandbox| sandbox.state != State::Deleting)),
        }
    }

    pub(super) async fn finish_create(
        &self,
        sandbox: &Sandbox,
        image: ImageUid,
        new_volume: bool,
    ) -> Result<Sandbox> {
        let attach = async {
            let hold = self.hold(sandbox, image, None);
            // Attaching a volume that exists may move it, and no undo would take that back.
            if !new_volume {
                hold.await?;
                return self.attach(sandbox, None).await;
            }
            let volume = NewVolume { host: sandbox.host.clone(), ..Default::default() };
            let (held, attached) = tokio::join!(hold, self.attach(sandbox, Some(volume)));
            both(held, attached)
        };
        let root = Owner::ImageUid(image.into());
        self.make(sandbox, Box::pin(attach), root, new_volume, Memory::Fresh).await
    }

    pub(super) async fn finish_fork(
        &self,
        sandbox: &Sandbox,
        snapshot: SnapshotUid,
        capture: bool,
    ) -> Result<Sandbox> {
        let source = sandbox.source.clone().map(|source| source.0).unwrap_or_default();
        let volume = NewVolume {
            host: sandbox.host.clone(),
            size_bytes: source.volume_size_bytes,
            snapshot_uid: snapshot.into(),
            source_volume_uid: source.volume_uid.clone(),
            lineage_uids: source.lineages(),
        };
        let memory = if source.with_memory { Memory::Of(snapshot) } else { Memory::Fresh };
        let attach = async {
            let hold = self.hold(sandbox, snapshot, capture.then_some(source));
            hold.await.map_err(hold_failed(capture))?;
            self.attach(sandbox, Some(volume)).await
        };
        let root = Owner::SnapshotUid(snapshot.into());
        self.make(sandbox, Box::pin(attach), root, true, memory).await
    }

    /// `attach` also holds what `root` names. With `with_volume`, an undo deletes the volume.
    async fn make(
        &self,
        sandbox: &Sandbox,
        attach: impl Future<Output = Result<AttachVolumeResponse>>,
        root: Owner,
        with_volume: bool,
        memory: Memory,
    ) -> Result<Sandbox> {
        let attempt = async {
            let attached = attach.await?;
            self.launch_attached(sandbox, attached, Some(root), memory).await?;
            sandboxes::arrive(&self.database.pool, sandbox, State::Running, None).await
        };
        let error = match attempt.await {
            Err(error) if error.is_final() => error,
            made => return made,
        };
        self.undo_create(sandbox, with_volume).await?;
        Err(match error.reason() {
            Reason::AlreadyExists => Refusal::VolumeExists(sandbox.volume_id.clone()).into(),
            _ => error,
        })
    }

    async fn undo_create(&self, sandbox: &Sandbox, with_volume: bool) -> Result<()> {
        let doomed = self.abandon(sandbox, &Plan::Delete { with_volume }).await?;
        // The reconciler can finish this. A caller that retried instead would find its name taken.
        if let Err(error) = self.finish_delete(&doomed, with_volume).await {
            tracing::warn!(uid = %sandbox.uid, %error, "cannot undo a create yet");
        }
        Ok(())
    }
}

/// When one child fails to take the snapshot, the others only find that it is gone. That is still
/// final, so it comes before a failure that would leave their siblings standing.
fn gravest(failures: Vec<Error>) -> Option<Error> {
    failures.into_iter().max_by_key(|it| (it.is_final(), !it.reason().is_transient()))
}

/// The outcome of two calls that ran side by side. One that got no answer may still arrive, after an
/// undo has passed it by. So its error comes before the other's refusal, and the plan stays.
fn both<T>(first: Result<()>, second: Result<T>) -> Result<T> {
    match second {
        Err(unanswered) if !unanswered.is_final() => Err(unanswered),
        second => first.and(second),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fork_fails_with_its_gravest_failure_in_either_order() {
        let failure = |rank| match rank {
            0 => Reason::Unavailable.because("try again").into(),
            1 => Error::CaptureUndone,
            _ => Reason::NoSpace.because("the pool is full").into(),
        };
        for (one, other) in [(0, 1), (1, 0), (1, 2), (2, 1)] {
            let given = gravest(vec![failure(one), failure(other)]).unwrap();
            assert_eq!(given.to_string(), failure(one.max(other)).to_string());
        }
    }

    #[test]
    fn a_refusal_undoes_nothing_while_the_other_call_may_still_arrive() {
        let fail = |reason: Reason| -> Result<()> { Err(reason.because("it failed").into()) };
        let undoes = |first, second| both::<()>(first, second).unwrap_err().is_final();
        assert!(!undoes(fail(Reason::NotFound), fail(Reason::Unavailable)));
        assert!(!undoes(fail(Reason::Unavailable), fail(Reason::AlreadyExists)));
        assert!(undoes(fail(Reason::NotFound), Ok(())));
        assert!(undoes(Ok(()), fail(Reason::AlreadyExists)));
    }
}
