//! Merging. It is planned on durable points, and the target's host applies the plan in one step, unless
//! a file that it touches has changed since.
//!
//! Whatever becomes of the call, its merge is then settled: the host says whether it was applied, and it
//! is finished or undone accordingly. After a crash the reconciler does that.

mod plan;

use std::time::SystemTime;

use berth_api::{
    Fault, Reason,
    limits::{CHUNK_BYTES, Labels},
    mesh::v1::{
        ApplyMergeRequest, ConcludeEditRequest, Edit, RecordEventRequest, ReviewEditRequest,
        SettleMergeRequest, Source, review_edit_request,
    },
    name::Kind,
    policy::v1::{EditOptions, EditReview},
    snapshot::v1::MergeResponse,
    volume::v1::{Event, event},
};
use berth_rules::{Scope, scope_behind};
use berth_service::{
    Tenant, step,
    uid::{TenantUid, VolumeUid, made_up_id},
};
use berth_store::{Attempt, Lock, Proto, Request, Result};
use futures::stream;
use prost::Message;
use uuid::Uuid;

pub use self::plan::Choices;
use self::plan::{Plan, Sides};
use super::{
    survey::{Subject, Survey, look_again},
    workspace::Workspace,
};
use crate::{
    Snapshots,
    error::Refusal,
    snapshot,
    store::{
        merges::{self, Merge},
        stored::Stored,
    },
};

pub struct Order<'a> {
    pub from: (Kind, &'a str),
    pub into: (Kind, &'a str),
    pub base: Option<&'a str>,
    pub choices: Choices,
    pub edit: Option<EditOptions>,
}

/// Both sides, each at one instant.
struct Pair {
    survey: Survey,
    /// With its sandbox, if it has one.
    target: Source,
    ours: Stored,
    theirs: Stored,
}

impl Snapshots {
    pub async fn rehearse_merge(
        &self,
        tenant: &Tenant,
        order: &Order<'_>,
    ) -> Result<MergeResponse> {
        let pair = self.capture_pair(tenant.uid, order).await?;
        let (plan, base) = self.plan_merge(tenant.uid, order, &pair).await?;
        let review = self.review_merge(tenant, order, &pair, &base, None).await?;
        Ok(MergeResponse { review, ..plan.describe(base.uid, pair.theirs.uid) })
    }

    pub async fn merge(
        &self,
        tenant: &Tenant,
        order: &Order<'_>,
        request: &Request,
    ) -> Result<MergeResponse> {
        let commit = async {
            let pair = self.capture_pair(tenant.uid, order).await?;
            let merge = Merge {
                uid: Uuid::now_v7(),
                tenant_uid: tenant.uid,
                volume_uid: VolumeUid::parse(&pair.target.volume_uid)?,
                target: Proto(pair.ours.source.0.clone().without_sandbox()),
                from_uid: pair.theirs.uid,
                response: None,
                record: None,
                done_time: None,
            };
            let lock = self.database.lock(merge.uid).await?;
            let mut transaction = self.database.begin(request, merge.uid).await?;
            merges::put(&mut *transaction, &merge).await?;
            transaction.commit().await?;
            Ok((merge, pair, lock))
        };
        let (uid, failure, lock) = match request.once(&self.database, commit).await? {
            Attempt::First((merge, pair, lock)) => {
                (merge.uid, self.carry_out_merge(tenant, order, merge, pair).await.err(), lock)
            }
            Attempt::Repeat(uid) => (uid, None, self.database.lock(uid).await?),
        };
        let settled = self.settle_merge(uid, &lock).await?;
        settled.ok_or_else(|| failure.unwrap_or_else(|| Refusal::Undone.into()))
    }

    async fn capture_pair(&self, tenant: TenantUid, order: &Order<'_>) -> Result<Pair> {
        let survey = Survey::open(self, tenant)?;
        let (from, into) = tokio::try_join!(survey.find(order.from), survey.find(order.into))?;
        let Subject::Live(mut target) = into else {
            return Err(Fault::invalid("into", "a snapshot never changes").into());
        };
        if matches!(&from, Subject::Live(from) if from.volume_uid == target.volume_uid) {
            return Err(Fault::invalid("into", "it is the workspace that is to be merged").into());
        } else if target.sandbox_uid.is_empty() && !target.writer_id.is_empty() {
            *target = self.mesh.describe_sandbox(tenant, &target.writer_id).await?;
        }
        let into = Subject::Live(target.clone());
        // Each runs to its end, so that neither upload is left to its lease.
        let (theirs, ours) = tokio::join!(survey.store(&from), survey.store(&into));
        Ok(Pair { target: *target, ours: ours?.0, theirs: theirs?.0, survey })
    }

    async fn plan_merge(
        &self,
        tenant: TenantUid,
        order: &Order<'_>,
        pair: &Pair,
    ) -> Result<(Plan, Stored)> {
        let Pair { survey, target, ours, theirs } = pair;
        let (base, direct) = match order.base {
            Some(id) => (survey.store(&survey.find((Kind::Snapshot, id)).await?).await?.0, false),
            None => self.common_ancestor(tenant, [ours, theirs]).await?,
        };
        let archive = survey.archive().await?;
        let open = |stored: &Stored| {
            stored.workspace().map(|root| Workspace { archive: archive.clone(), root })
        };
        let sides =
            Sides { base: base.workspace()?, ours: open(ours)?, theirs: open(theirs)?, direct };
        let scope = self.scope_of(tenant, target).await?;
        match Plan::make(survey, &sides, &order.choices, scope, order.from.1).await {
            Ok(plan) => Ok((plan, base)),
            Err(error) => {
                let read = [base.uid, ours.uid, theirs.uid];
                Err(survey.explain(error.into(), &read).await?.into())
            }
        }
    }

    async fn scope_of(&self, tenant: TenantUid, target: &Source) -> Result<Scope> {
        let gate = self.mesh.describe_session(tenant, &target.volume_uid).await?.gate;
        let policy = self.mesh.policy_of(tenant, target).await?;
        let scope =
            scope_behind(&gate.unwrap_or_default(), policy.scope.as_ref(), policy.require_handoff);
        Ok(scope.map_err(Fault::from)?)
    }

    /// With no `merge` it is a dry run.
    async fn review_merge(
        &self,
        tenant: &Tenant,
        order: &Order<'_>,
        pair: &Pair,
        base: &Stored,
        merge: Option<Uuid>,
    ) -> Result<Option<EditReview>> {
        let edit = ReviewEditRequest {
            edit_uid: merge.unwrap_or_else(Uuid::now_v7).into(),
            kind: review_edit_request::Kind::Merge.into(),
            from: Some(pair.theirs.source.0.clone()),
            target: Some(pair.target.clone()),
            since: Some(SystemTime::from(base.start_time).into()),
            options: order.edit.clone(),
            dry_run: merge.is_none(),
            ..tenant.edit("")
        };
        Ok(self.mesh.policies().review_edit(edit).await?.into_inner().review)
    }

    async fn carry_out_merge(
        &self,
        tenant: &Tenant,
        order: &Order<'_>,
        mut merge: Merge,
        pair: Pair,
    ) -> Result<()> {
        // Only now that it has a row: a handover has either closed the volume, or will wait for this.
        self.mesh.describe_volume(tenant.uid, &pair.target.volume_id).await?;
        self.hold(tenant.uid, merge.uid, merge.from_uid, None).await.map_err(look_again)?;
        let (plan, base) = self.plan_merge(tenant.uid, order, &pair).await?;
        plan.check()?;
        let review = self.review_merge(tenant, order, &pair, &base, Some(merge.uid)).await?;
        let mut response = MergeResponse { review, ..plan.describe(base.uid, merge.from_uid) };
        let Pair { target, theirs, .. } = &pair;
        self.mesh.share_ledger(&tenant.uid.to_string(), &theirs.source.0, target).await?;
        if !plan.edits.is_empty() {
            response.before = made_up_id("before-merge", merge.uid);
            let subject = match target.sandbox_id.as_str() {
                "" => snapshot::Subject::Volume(&target.volume_id),
                id => snapshot::Subject::Sandbox { id, with_memory: false },
            };
            self.create_snapshot(
                tenant.uid,
                &response.before,
                &Labels::new(),
                subject,
                None,
                &Request::none(),
            )
            .await?;
        }

        let from = format!("{}/{}", order.from.0.collection(), order.from.1);
        let text = format!("merged {from}: {} changes", response.change_count);
        let event = Event::new(merge.uid, event::Kind::Merge, text)
            .about(&target.sandbox_id)
            .by(&tenant.actor());
        let event =
            event.with("from", from).with("from_uid", merge.from_uid).with("base_uid", base.uid);
        merge.record = Some(Proto(RecordEventRequest {
            tenant_uid: tenant.uid.into(),
            volume_uid: target.volume_uid.clone(),
            event: Some(event.with("before", &response.before)),
            lineage_uids: Vec::new(),
        }));
        merge.response = Some(Proto(response));
        merges::put(&self.database.pool, &merge).await?;
        if plan.edits.is_empty() {
            Ok(())
        } else {
            self.apply_merge(&merge, target, plan.edits).await
        }
    }

    async fn apply_merge(&self, merge: &Merge, target: &Source, edits: Vec<Edit>) -> Result<()> {
        let mut generation = target.generation;
        if !target.sandbox_id.is_empty() {
            // Saved memory does not go with other files.
            match self.mesh.wake(merge.tenant_uid, &target.sandbox_id).await {
                Err(fault) if fault.reason != Reason::SandboxNotRunning => return Err(fault.into()),
                _ => {}
            }
            let now = self.mesh.lineage(merge.tenant_uid, &target.volume_uid).await?;
            if now.host != merge.target.0.host || now.restores != merge.target.0.restores {
                return Err(Reason::Conflict
                    .because("the target was moved or restored meanwhile")
                    .into());
            }
            generation = now.generation;
        }
        let mut messages = vec![ApplyMergeRequest {
            tenant_uid: merge.tenant_uid.into(),
            volume_uid: merge.volume_uid.into(),
            merge_uid: merge.uid.into(),
            generation,
            sandbox_uid: target.sandbox_uid.clone(),
            from_uid: merge.from_uid.into(),
            ..Default::default()
        }];
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for edit in edits {
            bytes += edit.encoded_len();
            batch.push(edit);
            if bytes > CHUNK_BYTES {
                messages.push(ApplyMergeRequest {
                    edits: std::mem::take(&mut batch),
                    ..Default::default()
                });
                bytes = 0;
            }
        }
        messages.push(ApplyMergeRequest { edits: batch, finish: true, ..Default::default() });
        self.mesh.host(&merge.target.0.host).await?.apply_merge(stream::iter(messages)).await?;
        Ok(())
    }

    pub async fn settle_merges(&self, into: VolumeUid) -> Result<()> {
        for uid in merges::unfinished_into(&self.database.pool, into).await? {
            self.settle_merge(uid, &self.database.lock(uid).await?).await?;
        }
        Ok(())
    }

    /// Gives the merge's answer, unless it has been undone.
    pub async fn settle_merge(&self, uid: Uuid, _lock: &Lock) -> Result<Option<MergeResponse>> {
        let pool = &self.database.pool;
        let Some(merge) = merges::get(pool, uid).await? else { return Ok(None) };
        let response = merge.response.clone().map(|response| response.0);
        if merge.done_time.is_some() {
            return Ok(response);
        }
        let made = match &response {
            Some(response) => response.before.is_empty() || self.was_applied(&merge).await?,
            None => false,
        };
        let end =
            ConcludeEditRequest { tenant_uid: merge.tenant_uid.into(), edit_uid: uid.into(), made };
        self.mesh.policies().conclude_edit(end).await?;
        if let Some(record) = merge.record.filter(|_| made) {
            self.mesh.volumes().record_event(record.0).await?;
            step("merge.recorded")?;
            return merges::finish(pool, uid).await.map(|()| response);
        }
        match self
            .delete_snapshot(merge.tenant_uid, &made_up_id("before-merge", uid), &Request::none())
            .await
        {
            Err(error) if error.reason() != Reason::NotFound => return Err(error),
            _ => {}
        }
        let mut transaction = pool.begin().await?;
        Request::forget(&mut transaction, uid).await?;
        merges::delete(&mut transaction, uid).await?;
        transaction.commit().await?;
        Ok(None)
    }

    /// A volume whose host is lost goes back to a point, which may or may not have it. Merging again is
    /// right either way.
    async fn was_applied(&self, merge: &Merge) -> Result<bool> {
        let request = SettleMergeRequest {
            tenant_uid: merge.tenant_uid.into(),
            volume_uid: merge.volume_uid.into(),
            merge_uid: merge.uid.into(),
        };
        match self.mesh.host(&merge.target.0.host).await {
            Err(fault) if matches!(fault.reason, Reason::HostLost | Reason::NotFound) => Ok(false),
            host => Ok(host?.settle_merge(request).await?.into_inner().applied),
        }
    }
}
