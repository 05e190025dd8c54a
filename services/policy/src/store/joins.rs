use std::time::Duration;

use berth_store::Result;
use sqlx::{PgConnection, PgPool, query, query_scalar};
use time::OffsetDateTime;

use crate::token::Hash;

/// Returns when it ends.
pub async fn put(
    pool: &PgPool,
    host: &str,
    hash: Hash,
    lifetime: Duration,
) -> Result<OffsetDateTime> {
    let stored = query_scalar(
        "WITH pruned AS (DELETE FROM join_tokens WHERE expire_time < now() AND host <> $1
             AND public_key IS NULL)
         INSERT INTO join_tokens VALUES ($1, $2, now() + make_interval(secs => $3))
         ON CONFLICT (host) DO UPDATE SET sha256 = $2, expire_time = excluded.expire_time, public_key = NULL
         RETURNING expire_time",
    );
    Ok(stored.bind(host).bind(hash).bind(lifetime.as_secs_f64()).fetch_one(pool).await?)
}

pub async fn exists(pool: &PgPool, hash: &[u8]) -> Result<bool> {
    let found = query("SELECT FROM join_tokens WHERE sha256 = $1 AND expire_time > now()");
    Ok(found.bind(hash).fetch_optional(pool).await?.is_some())
}

/// Its host, unless it has ended or was used for another key.
pub async fn spend(
    connection: &mut PgConnection,
    hash: &[u8],
    public_key: &[u8],
) -> Result<Option<String>> {
    let spent = query_scalar(
        "UPDATE join_tokens SET public_key = $2
         WHERE sha256 = $1 AND expire_time > now() AND coalesce(public_key, $2) = $2 RETURNING host",
    );
    Ok(spent.bind(hash).bind(public_key).fetch_optional(connection).await?)
}

/// Whether the host's latest token was used for this key.
pub async fn has_joined(pool: &PgPool, host: &str, public_key: &[u8]) -> Result<bool> {
    let found = query("SELECT FROM join_tokens WHERE host = $1 AND public_key = $2");
    Ok(found.bind(host).bind(public_key).fetch_optional(pool).await?.is_some())
}
