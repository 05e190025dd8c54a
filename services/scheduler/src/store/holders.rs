use berth_service::uid::OperationUid;
use berth_store::Result;
use sqlx::{PgExecutor, PgPool, query, query_scalar};

pub async fn insert(executor: impl PgExecutor<'_>, operation: OperationUid) -> Result<()> {
    let noted = query("INSERT INTO holders VALUES ($1) ON CONFLICT DO NOTHING");
    noted.bind(operation).execute(executor).await?;
    Ok(())
}

/// The operations that no sandbox is in the middle of.
pub async fn finished(pool: &PgPool) -> Result<Vec<OperationUid>> {
    let finished = query_scalar(
        "SELECT operation FROM holders WHERE NOT EXISTS (
             SELECT FROM sandboxes
             WHERE operation = holders.operation AND plan IS NOT NULL
                 AND state IN ('creating', 'restoring', 'moving')
         ) LIMIT 1000",
    );
    Ok(finished.fetch_all(pool).await?)
}

pub async fn delete(pool: &PgPool, operations: &[OperationUid]) -> Result<()> {
    query("DELETE FROM holders WHERE operation = ANY($1)").bind(operations).execute(pool).await?;
    Ok(())
}
