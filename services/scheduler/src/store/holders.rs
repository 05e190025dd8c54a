use berth_service::uid::OperationUid;
use berth_store::Result;
use sqlx::{PgExecutor, PgPool, query, query_scalar};

/// The statement that notes a holder, given the parameter that has its operation.
macro_rules! note {
    ($operation:literal) => {
        concat!("INSERT INTO holders VALUES (", $operation, ") ON CONFLICT DO NOTHING")
    };
}
pub(super) use note;

pub async fn insert(executor: impl PgExecutor<'_>, operation: OperationUid) -> Result<()> {
    query(note!("$1")).bind(operation).execute(executor).await?;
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
