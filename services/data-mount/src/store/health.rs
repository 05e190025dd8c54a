//! What hosts say of the mounts that they serve.

use berth_api::mount::v1::Health;
use berth_service::{Metric, Reading, uid::MountUid};
use berth_store::{Proto, Result};
use sqlx::{PgPool, query, query_as};

pub async fn record(pool: &PgPool, mount: MountUid, report: Health) -> Result<()> {
    let recorded = query(
        "WITH chosen AS (
             UPDATE mounts SET choice = $6 WHERE uid = $1 AND choice <> $6
                 AND NOT EXISTS (SELECT FROM health WHERE (mount_uid, host, pin) = ($1, $2, $3))
         )
         INSERT INTO health SELECT uid, $2, $3, $4, $5, now() + interval '8 seconds'
         FROM mounts WHERE uid = $1
         ON CONFLICT (mount_uid, host, pin) DO UPDATE
         SET report = $4, degraded = $5, expire_time = excluded.expire_time",
    );
    let recorded =
        recorded.bind(mount).bind(&report.host).bind(&report.pin).bind(Proto(report.clone()));
    let choice = Proto(report.choice.clone().unwrap_or_default());
    recorded.bind(!report.problem.is_empty()).bind(choice).execute(pool).await?;
    Ok(())
}

/// At most 100 for each mount, those with a problem first.
pub async fn of(pool: &PgPool, mounts: &[MountUid]) -> Result<Vec<(MountUid, Proto<Health>)>> {
    let found = query_as(
        "SELECT uid, report FROM unnest($1) AS uid, LATERAL (
             SELECT report FROM health WHERE mount_uid = uid AND expire_time > now()
             ORDER BY degraded DESC, host, pin LIMIT 100
         ) AS reports",
    );
    Ok(found.bind(mounts).fetch_all(pool).await?)
}

pub async fn prune(pool: &PgPool) -> Result<()> {
    query("DELETE FROM health WHERE expire_time < now()").execute(pool).await?;
    Ok(())
}

/// Counts the mounts in use, once for each host.
pub async fn gauges(pool: PgPool) -> Result<Vec<Reading>> {
    const MOUNTS: Metric = Metric("mounts", "Data mounts in use, once for each host");
    let counted = query_as(
        "SELECT count(*) FILTER (WHERE NOT degraded)::float8, count(*) FILTER (WHERE degraded)::float8
         FROM health WHERE expire_time > now()",
    );
    let (healthy, degraded) = counted.fetch_one(&pool).await?;
    Ok(vec![
        MOUNTS.is(healthy).of("health", "healthy"),
        MOUNTS.is(degraded).of("health", "degraded"),
    ])
}
