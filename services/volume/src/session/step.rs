//! A step: a commit, then a snapshot, then an event. The first two are named by the step's uid, so after
//! a crash whoever has the lock next goes on. If the snapshot is refused, the commit is taken back.

use std::time::Instant;

use berth_api::{
    Fault, Reason,
    snapshot::v1::{CreateSnapshotRequest, snapshot_service_client::SnapshotServiceClient},
    volume::v1::{self as api, Event, event::Kind},
};
use berth_service::{
    Caller, Tenant,
    uid::{SandboxUid, TenantUid, VolumeUid, made_up_id},
};
use berth_store::{Request, Result};
use uuid::Uuid;

use super::{Visit, git::Git};
use crate::{
    Volumes,
    error::Refusal,
    store::{
        self, logs,
        sessions::{self, State},
        steps::{self, Step},
    },
};

const TITLE_BYTES: usize = 256;
/// Each is a snapshot, and a guest can take them at will.
const STEPS_PER_VOLUME: u64 = 10_000;

impl Volumes {
    pub async fn step(
        &self,
        visit: &Visit,
        title: &str,
        expected: &str,
        request: &Request,
    ) -> Result<api::Step> {
        let (pool, volume, title) = (&self.database.pool, visit.volume.uid, title.trim());
        if title.is_empty() || title.len() > TITLE_BYTES || title.contains(char::is_control) {
            let problem = format!("must be one line of 1 to {TITLE_BYTES} bytes");
            return Err(Fault::invalid("title", problem).into());
        }
        let commit = async {
            let session = self.present_session(visit, expected).await?;
            if session.state != State::Open {
                return Err(Refusal::NoSession("the handoff has not been acknowledged").into());
            } else if steps::count(pool, volume).await?.cast_unsigned() >= STEPS_PER_VOLUME {
                return Err(Refusal::TooMany(STEPS_PER_VOLUME, "steps; go on in a fork").into());
            }
            self.finish_steps(volume).await?;
            let step = Step {
                uid: Uuid::now_v7(),
                volume_uid: volume,
                tenant_id: visit.tenant.id.clone(),
                sandbox_uid: SandboxUid::parse(&visit.source.sandbox_uid)?,
                sandbox_id: visit.source.sandbox_id.clone(),
                actor: visit.actor.clone(),
                title: title.into(),
                hidden: visit.scope(&session)?.describe().hidden,
                restores: visit.volume.restores.cast_signed(),
                commit: None,
                done: false,
                failed: false,
            };
            let mut transaction = self.database.begin(request, step.uid).await?;
            steps::put(&mut *transaction, &step).await?;
            transaction.commit().await?;
            Ok(step.uid)
        };
        let uid = request.once(&self.database, commit).await?.target();
        let step = steps::get(pool, uid).await?.ok_or(Refusal::Overtaken)?;
        self.finish_step(visit.tenant.uid, step).await
    }

    /// Finishes or undoes those that were cut off. The caller has the volume's turn.
    pub(super) async fn finish_steps(&self, volume: VolumeUid) -> Result<()> {
        let pool = &self.database.pool;
        for step in steps::unfinished(pool, volume).await? {
            let Some(volume) = store::get(pool, volume).await? else { break };
            let settled = match step.failed {
                true => self.undo_step(volume.tenant_uid, step).await,
                false => self.finish_step(volume.tenant_uid, step).await.map(drop),
            };
            match settled {
                Err(error) if !error.is_final() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    async fn finish_step(&self, tenant: TenantUid, mut step: Step) -> Result<api::Step> {
        let snapshot = made_up_id("step", step.uid);
        if !step.done {
            match self.carry_out_step(tenant, &mut step, &snapshot).await {
                Err(error) if error.is_final() => {
                    return self.undo_step(tenant, step).await.and(Err(error));
                }
                done => done?,
            }
        }
        let commit = step.commit.unwrap_or_default();
        Ok(api::Step { title: step.title, git_missing: commit.is_empty(), commit, snapshot })
    }

    async fn carry_out_step(
        &self,
        tenant: TenantUid,
        step: &mut Step,
        snapshot: &str,
    ) -> Result<()> {
        let pool = &self.database.pool;
        if step.commit.is_none() {
            self.check_unmoved(step).await?;
            let commit = self.git(tenant, step).commit(&step.title, step.uid).await?;
            step.commit = Some(commit.unwrap_or_default());
            steps::put(pool, step).await?;
        }
        self.check_unmoved(step).await?;
        let caller = Caller::Tenant(Tenant::new(tenant, &step.tenant_id));
        let request = CreateSnapshotRequest {
            snapshot_id: snapshot.into(),
            source: format!("sandboxes/{}", step.sandbox_id),
            request_id: step.uid.into(),
            ..Default::default()
        };
        SnapshotServiceClient::new(self.mesh.snapshot.acting_for(&caller))
            .create_snapshot(request)
            .await?;

        let event =
            Event::new(step.uid, Kind::Step, &step.title).about(&step.sandbox_id).by(&step.actor);
        let event = event
            .with("snapshot", snapshot)
            .with("commit", step.commit.as_deref().unwrap_or_default());
        step.done = true;
        let mut transaction = pool.begin().await?;
        steps::put(&mut *transaction, step).await?;
        sessions::count_step(&mut transaction, step.volume_uid).await?;
        logs::append(&mut *transaction, step.volume_uid, &[event]).await?;
        Ok(transaction.commit().await?)
    }

    /// The snapshot service goes by name, which may be another sandbox's by now.
    async fn check_unmoved(&self, step: &Step) -> Result<()> {
        let now = store::get(&self.database.pool, step.volume_uid).await?;
        let now = now.map(|volume| (volume.writer_uid, volume.restores.cast_signed()));
        let unmoved = now == Some((Some(step.sandbox_uid), step.restores));
        Ok(unmoved
            .then_some(())
            .ok_or(Refusal::NoSession("the sandbox was deleted or restored during the step"))?)
    }

    /// In a sandbox that is stopped, it is left for the next begin, step or end.
    async fn undo_step(&self, tenant: TenantUid, step: Step) -> Result<()> {
        let (pool, step) = (&self.database.pool, Step { failed: true, ..step });
        let mut transaction = pool.begin().await?;
        Request::forget(&mut transaction, step.uid).await?;
        steps::put(&mut *transaction, &step).await?;
        transaction.commit().await?;
        match self.git(tenant, &step).undo(step.uid).await {
            Err(error) if error.reason() == Reason::SandboxNotRunning => return Ok(()),
            Err(error) if error.is_final() => {
                tracing::warn!(%error, "a failed step may have left its commit")
            }
            undone => undone?,
        }
        steps::delete(pool, step.uid).await
    }

    fn git<'a>(&'a self, tenant: TenantUid, step: &'a Step) -> Git<'a> {
        let Step { sandbox_id, sandbox_uid, hidden, .. } = step;
        Git {
            mesh: &self.mesh,
            tenant,
            sandbox_id,
            sandbox_uid: sandbox_uid.to_string(),
            hidden,
            since: Instant::now(),
        }
    }
}
