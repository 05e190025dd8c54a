use berth_store::Result;
use sqlx::{PgExecutor, PgPool, query, query_scalar};
use uuid::Uuid;

pub async fn insert(executor: impl PgExecutor<'_>, holder: Uuid, target: Uuid) -> Result<()> {
    let held =
        query("INSERT INTO holds (holder_uid, target_uid) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    held.bind(holder).bind(target).execute(executor).await?;
    Ok(())
}

pub async fn release(pool: &PgPool, holders: &[Uuid], keep_lineage: bool) -> Result<()> {
    let released = match keep_lineage {
        true => query("UPDATE holds SET keeps_files = false WHERE holder_uid = ANY($1)"),
        false => query("DELETE FROM holds WHERE holder_uid = ANY($1)"),
    };
    released.bind(holders).execute(pool).await?;
    Ok(())
}

pub async fn keep_files(pool: &PgPool, target: impl Into<Uuid>) -> Result<bool> {
    let held =
        query_scalar("SELECT EXISTS (SELECT FROM holds WHERE target_uid = $1 AND keeps_files)");
    Ok(held.bind(target.into()).fetch_one(pool).await?)
}
