use berth_service::uid::{SandboxUid, VolumeUid};
use berth_store::Result;
use sqlx::{FromRow, PgExecutor, PgPool, query, query_as, query_scalar};
use uuid::Uuid;

#[derive(Debug, FromRow)]
pub struct Step {
    pub uid: Uuid,
    pub volume_uid: VolumeUid,
    pub tenant_id: String,
    pub sandbox_uid: SandboxUid,
    pub sandbox_id: String,
    pub actor: String,
    pub title: String,
    pub hidden: Vec<String>,
    pub restores: i64,
    /// Empty if the sandbox has no git.
    pub commit: Option<String>,
    pub done: bool,
    /// Any commit that it made is still to be taken back.
    pub failed: bool,
}

pub async fn get(pool: &PgPool, uid: Uuid) -> Result<Option<Step>> {
    Ok(query_as("SELECT * FROM steps WHERE uid = $1").bind(uid).fetch_optional(pool).await?)
}

pub async fn unfinished(pool: &PgPool, volume: VolumeUid) -> Result<Vec<Step>> {
    let found = query_as("SELECT * FROM steps WHERE volume_uid = $1 AND NOT done ORDER BY uid");
    Ok(found.bind(volume).fetch_all(pool).await?)
}

pub async fn count(pool: &PgPool, volume: VolumeUid) -> Result<i64> {
    let counted = query_scalar("SELECT count(*) FROM steps WHERE volume_uid = $1");
    Ok(counted.bind(volume).fetch_one(pool).await?)
}

pub async fn put(executor: impl PgExecutor<'_>, step: &Step) -> Result<()> {
    query(
        "INSERT INTO steps VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
         ON CONFLICT (uid) DO UPDATE SET commit = $10, done = $11, failed = $12",
    )
    .bind(step.uid)
    .bind(step.volume_uid)
    .bind(&step.tenant_id)
    .bind(step.sandbox_uid)
    .bind(&step.sandbox_id)
    .bind(&step.actor)
    .bind(&step.title)
    .bind(&step.hidden)
    .bind(step.restores)
    .bind(&step.commit)
    .bind(step.done)
    .bind(step.failed)
    .execute(executor)
    .await?;
    Ok(())
}

pub async fn delete(pool: &PgPool, uid: Uuid) -> Result<()> {
    query("DELETE FROM steps WHERE uid = $1").bind(uid).execute(pool).await?;
    Ok(())
}
