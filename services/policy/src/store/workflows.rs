use berth_api::policy::v1::EditReview;
use berth_service::uid::TenantUid;
use berth_store::{Proto, Result};
use sqlx::{FromRow, PgConnection, PgExecutor, query, query_as, query_scalar};
use time::OffsetDateTime;
use uuid::Uuid;

#[derive(FromRow)]
pub struct Workflow {
    pub uid: Uuid,
    pub sandbox_id: String,
    pub document: Vec<u8>,
    pub course: String,
    pub create_time: OffsetDateTime,
}

#[derive(FromRow)]
pub struct Edit {
    pub uid: Uuid,
    pub workflow_uid: Uuid,
    pub summary: String,
    pub course: Option<String>,
    pub review: Proto<EditReview>,
}

/// The oldest workflow of these lineages, which stays as it is until the transaction ends.
pub async fn hold(
    executor: impl PgExecutor<'_>,
    tenant: TenantUid,
    lineages: &[Uuid],
) -> Result<Option<Workflow>> {
    let found = query_as(
        "SELECT * FROM workflows WHERE tenant_uid = $1 AND lineage_uid = ANY($2)
         ORDER BY uid LIMIT 1 FOR NO KEY UPDATE",
    );
    Ok(found.bind(tenant).bind(lineages).fetch_optional(executor).await?)
}

/// The same, for the workflow that an edit holds up.
pub async fn hold_for(
    connection: &mut PgConnection,
    tenant: TenantUid,
    edit: Uuid,
) -> Result<Option<Workflow>> {
    let found = query_as(
        "SELECT * FROM workflows WHERE tenant_uid = $1
             AND uid = (SELECT workflow_uid FROM edits WHERE uid = $2) FOR NO KEY UPDATE",
    );
    Ok(found.bind(tenant).bind(edit).fetch_optional(connection).await?)
}

pub async fn insert(
    connection: &mut PgConnection,
    tenant: TenantUid,
    lineage: Uuid,
    new: &Workflow,
) -> Result<()> {
    query("INSERT INTO workflows VALUES ($1, $2, $3, $4, $5, $6)")
        .bind(new.uid)
        .bind(tenant)
        .bind(lineage)
        .bind(&new.sandbox_id)
        .bind(&new.document)
        .bind(&new.course)
        .execute(connection)
        .await?;
    Ok(())
}

pub async fn delete(connection: &mut PgConnection, uid: Uuid) -> Result<()> {
    query("DELETE FROM workflows WHERE uid = $1").bind(uid).execute(connection).await?;
    Ok(())
}

/// Stores a new course, with those of its volumes' checkpoints that differ from their last.
pub async fn advance(
    connection: &mut PgConnection,
    uid: Uuid,
    course: &str,
    checkpoints: Vec<(String, String)>,
) -> Result<()> {
    let (volumes, checkpoints): (Vec<_>, Vec<_>) = checkpoints.into_iter().unzip();
    let stored = query(
        "WITH moved AS (UPDATE workflows SET course = $2 WHERE uid = $1)
         INSERT INTO checkpoints (workflow_uid, volume_id, checkpoint)
         SELECT $1, new.* FROM unnest($3::text[], $4::text[]) AS new (volume_id, checkpoint)
         WHERE new.checkpoint IS DISTINCT FROM (SELECT checkpoint FROM checkpoints
             WHERE workflow_uid = $1 AND volume_id = new.volume_id ORDER BY time DESC LIMIT 1)",
    );
    stored.bind(uid).bind(course).bind(volumes).bind(checkpoints).execute(connection).await?;
    Ok(())
}

pub async fn checkpoint(
    connection: &mut PgConnection,
    uid: Uuid,
    volume: &str,
    time: OffsetDateTime,
) -> Result<Option<String>> {
    let found = query_scalar(
        "SELECT checkpoint FROM checkpoints WHERE workflow_uid = $1 AND volume_id = $2 AND time <= $3
         ORDER BY time DESC LIMIT 1",
    );
    Ok(found.bind(uid).bind(volume).bind(time).fetch_optional(connection).await?)
}

pub async fn edit(connection: &mut PgConnection, uid: Uuid) -> Result<Option<Edit>> {
    Ok(query_as("SELECT * FROM edits WHERE uid = $1").bind(uid).fetch_optional(connection).await?)
}

pub async fn unsettled_edit(connection: &mut PgConnection, workflow: Uuid) -> Result<Option<Edit>> {
    let found = query_as("SELECT * FROM edits WHERE workflow_uid = $1 AND course IS NOT NULL");
    Ok(found.bind(workflow).fetch_optional(connection).await?)
}

pub async fn count_edits(connection: &mut PgConnection, workflow: Uuid) -> Result<i64> {
    Ok(query_scalar("SELECT count(*) FROM edits WHERE workflow_uid = $1")
        .bind(workflow)
        .fetch_one(connection)
        .await?)
}

pub async fn insert_edit(connection: &mut PgConnection, edit: &Edit) -> Result<()> {
    let inserted = query("INSERT INTO edits VALUES ($1, $2, $3, $4, $5)")
        .bind(edit.uid)
        .bind(edit.workflow_uid);
    inserted.bind(&edit.summary).bind(&edit.course).bind(&edit.review).execute(connection).await?;
    Ok(())
}

/// One that was made is remembered, so that a repeat of its call changes nothing.
pub async fn end_edit(connection: &mut PgConnection, uid: Uuid, made: bool) -> Result<()> {
    let ended = match made {
        true => query("UPDATE edits SET course = NULL WHERE uid = $1"),
        false => query("DELETE FROM edits WHERE uid = $1"),
    };
    ended.bind(uid).execute(connection).await?;
    Ok(())
}
