//! Workflows, and the review of forks, restores and merges.
//!
//! A verdict is given only while none of the workflow's actions is on its way, and none is let out until
//! the edit is concluded. So the verdict and the edit are one step to every call. An edit that is never
//! concluded keeps the workflow waiting, for a retry or for a person.

mod course;
mod document;

use std::time::SystemTime;

use berth_api::{
    Fault,
    mesh::v1::{ReviewEditRequest, ReviewEditResponse, Source, review_edit_request::Kind},
    name,
    policy::v1::{self as api, EditReview, Way},
};
use berth_service::{
    Tenant,
    uid::{self, TenantUid, VolumeUid},
};
use berth_store::{Proto, Result, timestamp};
use sqlx::PgConnection;
use time::OffsetDateTime;
use uuid::Uuid;

pub use self::course::Course;
use crate::{
    Policy,
    change::Change,
    error::Refusal,
    store::{
        effects::{self, State},
        workflows::{self, Edit, Workflow},
    },
};

const CROSSED: usize = 100;
const EDITS: i64 = 10_000;

fn moment(time: Option<prost_types::Timestamp>) -> Option<OffsetDateTime> {
    Some(SystemTime::try_from(time?).ok()?.into())
}

impl Policy {
    pub async fn register_workflow(
        &self,
        change: &Change,
        sandbox: &str,
        document: &[u8],
    ) -> Result<()> {
        let tenant = change.tenant.uid;
        let commit = async {
            let source = self.mesh.describe_sandbox(tenant, sandbox).await?;
            let (course, lineages) =
                (Course::begin(document, &source.volume_id)?, uid::parse_all(&source.lineages())?);
            let new = Workflow {
                uid: Uuid::now_v7(),
                sandbox_id: sandbox.into(),
                document: document.into(),
                course: course.encode(),
                create_time: OffsetDateTime::now_utc(),
            };
            let mut transaction = change.begin(&self.database, new.uid).await?;
            if let Some(other) = workflows::hold(&mut *transaction, tenant, &lineages).await? {
                return Err(Refusal::HasWorkflow(other.sandbox_id).into());
            }
            workflows::insert(&mut transaction, tenant, lineages[0], &new).await?;
            change
                .commit(
                    transaction,
                    change.event("register workflow", name::Kind::Sandbox, sandbox),
                )
                .await
        };
        change.request.once(&self.database, commit).await.map(drop)
    }

    async fn lineages_of(&self, tenant: TenantUid, sandbox: &str) -> Result<Vec<Uuid>> {
        Ok(uid::parse_all(&self.mesh.describe_sandbox(tenant, sandbox).await?.lineages())?)
    }

    pub async fn describe_workflow(
        &self,
        tenant: TenantUid,
        sandbox: &str,
    ) -> Result<api::Workflow> {
        let lineages = self.lineages_of(tenant, sandbox).await?;
        let connection = &mut *self.database.pool.acquire().await?;
        let workflow = workflows::hold(&mut *connection, tenant, &lineages).await?;
        let workflow = workflow.ok_or_else(|| Refusal::NoWorkflow(sandbox.into()))?;
        let edit = workflows::unsettled_edit(connection, workflow.uid).await?;
        Ok(api::Workflow {
            uid: workflow.uid.into(),
            ways: Course::load(&workflow)?.ways(),
            sandbox: workflow.sandbox_id,
            unsettled_edit: edit.map(|edit| edit.summary).unwrap_or_default(),
            create_time: timestamp(workflow.create_time),
        })
    }

    /// Concludes the edit that holds it up as `made`, or with `None` deletes it.
    pub async fn overrule_workflow(
        &self,
        change: &Change,
        sandbox: &str,
        made: Option<bool>,
    ) -> Result<()> {
        let tenant = change.tenant.uid;
        let commit = async {
            let lineages = self.lineages_of(tenant, sandbox).await?;
            let mut transaction = change.begin(&self.database, tenant).await?;
            let workflow = workflows::hold(&mut *transaction, tenant, &lineages).await?;
            let workflow = workflow.ok_or_else(|| Refusal::NoWorkflow(sandbox.into()))?;
            match (made, workflows::unsettled_edit(&mut transaction, workflow.uid).await?) {
                (None, _) => workflows::delete(&mut transaction, workflow.uid).await?,
                (Some(made), Some(edit)) => {
                    conclude(&mut transaction, workflow, edit, made).await?
                }
                (Some(_), None) => {
                    return Err(Fault::invalid("sandbox", "its workflow waits for no edit").into());
                }
            }
            let action = if made.is_some() { "settle workflow" } else { "delete workflow" };
            change.commit(transaction, change.event(action, name::Kind::Sandbox, sandbox)).await
        };
        change.request.once(&self.database, commit).await.map(drop)
    }

    pub async fn review_edit(
        &self,
        tenant: &Tenant,
        edit: &ReviewEditRequest,
    ) -> Result<ReviewEditResponse> {
        let (pool, sides) = (&self.database.pool, edit.target.iter().chain(&edit.from));
        let lineages = uid::parse_all(&Vec::from_iter(sides.flat_map(Source::lineages)))?;
        let by = edit.from.as_ref().filter(|_| edit.kind() == Kind::Merge);
        let by = by.map(|from| VolumeUid::parse(&from.volume_uid)).transpose()?;
        let crossed = effects::crossed(
            pool,
            tenant.uid,
            &lineages,
            moment(edit.since),
            by,
            CROSSED as i64 + 1,
        );
        let (crossed, workflow) =
            tokio::try_join!(crossed, workflows::hold(pool, tenant.uid, &lineages))?;

        let mut review =
            EditReview { more_crossed: crossed.len() > CROSSED, ..EditReview::default() };
        if !crossed.is_empty() {
            let key = self.tenant_key(tenant.uid).await?;
            // The bodies would not fit in an answer with a hundred forks.
            let describe = |effect: &effects::Effect| {
                effect.describe(tenant, &key).map(|it| api::Effect { body: <_>::default(), ..it })
            };
            review.crossed = crossed.iter().take(CROSSED).map(describe).collect::<Result<_>>()?;
        }
        let mut held = false;
        if workflow.is_some() {
            let mut transaction = pool.begin().await?;
            if let Some(workflow) =
                workflows::hold(&mut *transaction, tenant.uid, &lineages).await?
            {
                (review.ways, held) = judge(&mut transaction, &workflow, edit).await?;
            }
            transaction.commit().await?;
        }
        Ok(ReviewEditResponse {
            review: Some(review).filter(|it| *it != EditReview::default()),
            held,
        })
    }

    pub async fn conclude_edit(&self, tenant: TenantUid, edit: Uuid, made: bool) -> Result<()> {
        let mut transaction = self.database.pool.begin().await?;
        if let Some(workflow) = workflows::hold_for(&mut transaction, tenant, edit).await?
            && let Some(edit) = workflows::edit(&mut transaction, edit).await?
        {
            conclude(&mut transaction, workflow, edit, made).await?;
        }
        Ok(transaction.commit().await?)
    }
}

/// Gives the ways to go on, and says whether the workflow now waits for the edit.
async fn judge(
    connection: &mut PgConnection,
    workflow: &Workflow,
    edit: &ReviewEditRequest,
) -> Result<(Vec<Way>, bool)> {
    let uid = uid::parse(&edit.edit_uid)?;
    if let Some(known) = workflows::edit(connection, uid).await? {
        return Ok((known.review.0.ways, known.course.is_some()));
    }
    let [from, target] =
        [&edit.from, &edit.target].map(|side| side.as_ref().map_or("", |it| &it.volume_id));
    let mut course = Course::load(workflow)?;
    if !course.knows(if edit.kind() == Kind::Restore { target } else { from }) {
        return Ok((Vec::new(), false));
    } else if let Some(other) = workflows::unsettled_edit(connection, workflow.uid).await? {
        return Err(Refusal::Waiting(other.summary).into());
    } else if let Some(effect) = effects::open_in(connection, workflow.uid)
        .await?
        .into_iter()
        .find(|it| it.state == State::Sending)
    {
        return Err(Refusal::Waiting(effect.id).into());
    } else if workflows::count_edits(connection, workflow.uid).await? >= EDITS {
        return Err(Refusal::TooManyEdits(EDITS).into());
    }

    let checkpoint = match moment(edit.capture_time) {
        Some(time) => match workflows::checkpoint(connection, workflow.uid, from, time).await? {
            Some(stored) => Some(course::decode(&stored)?),
            None => Some(course.whole()),
        },
        None => None,
    };
    let options = edit.options.clone().unwrap_or_default();
    let summary = match (edit.kind(), &checkpoint) {
        (Kind::Fork, _) => {
            for child in &edit.children {
                match &checkpoint {
                    Some(checkpoint) => course.revive(from, child, checkpoint)?,
                    None => course.fork(from, child, &options)?,
                }
            }
            format!("the fork of {from} as {}", edit.children.join(", "))
        }
        (Kind::Restore, Some(checkpoint)) => course
            .restore(target, checkpoint, &options)
            .map(|()| format!("the restore of {target}"))?,
        (Kind::Merge, _) => course
            .merge(from, target, &options)
            .map(|()| format!("the merge of {from} into {target}"))?,
        _ => return Err(Fault::invalid("kind", "it is no edit that a workflow knows").into()),
    };
    let review = EditReview { ways: course.ways(), ..EditReview::default() };
    if !edit.dry_run {
        let course = Some(course.encode());
        let held = Edit {
            uid,
            workflow_uid: workflow.uid,
            summary,
            course,
            review: Proto(review.clone()),
        };
        workflows::insert_edit(connection, &held).await?;
    }
    Ok((review.ways, !edit.dry_run))
}

async fn conclude(
    connection: &mut PgConnection,
    workflow: Workflow,
    edit: Edit,
    made: bool,
) -> Result<()> {
    let Some(course) = edit.course else { return Ok(()) };
    if made {
        Course::load(&Workflow { course, ..workflow })?.save(connection, edit.workflow_uid).await?;
    }
    workflows::end_edit(connection, edit.uid, made).await
}
