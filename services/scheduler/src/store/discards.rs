//! The queue of removals. Nothing here needs a lock, since each is safe to make twice.

use std::time::Duration;

use berth_api::mesh::v1::{DiscardFilesRequest, discard_files_request::Removal};
use berth_store::{Proto, Result};
use sqlx::{FromRow, PgExecutor, PgPool, query, query_as};

#[derive(FromRow)]
pub struct Discard {
    pub number: i64,
    pub request: Proto<DiscardFilesRequest>,
}

/// Returns nothing for a host that has been deleted.
pub async fn insert(
    executor: impl PgExecutor<'_>,
    host: &str,
    removal: Removal,
) -> Result<Option<Discard>> {
    let inserted = query_as(
        "INSERT INTO discards (host, request) SELECT id, $2 FROM hosts WHERE id = $1 FOR KEY SHARE
         RETURNING number, request",
    );
    let request = DiscardFilesRequest { host: host.into(), removal: Some(removal) };
    Ok(inserted.bind(host).bind(Proto(request)).fetch_optional(executor).await?)
}

/// The oldest that are due.
pub async fn due(pool: &PgPool, host: &str) -> Result<Vec<Discard>> {
    let due = query_as(
        "SELECT number, request FROM discards WHERE host = $1 AND due_time <= now()
         ORDER BY number LIMIT 100",
    );
    Ok(due.bind(host).fetch_all(pool).await?)
}

pub async fn postpone(pool: &PgPool, number: i64, delay: Duration) -> Result<()> {
    let set =
        query("UPDATE discards SET due_time = now() + make_interval(secs => $2) WHERE number = $1");
    set.bind(number).bind(delay.as_secs_f64()).execute(pool).await?;
    Ok(())
}

pub async fn delete(pool: &PgPool, number: i64) -> Result<()> {
    query("DELETE FROM discards WHERE number = $1").bind(number).execute(pool).await?;
    Ok(())
}
