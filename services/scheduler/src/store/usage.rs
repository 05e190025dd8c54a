//! Usage. One statement moves a meter and adds what it gained, so nothing is counted twice.

use berth_api::{mesh::v1::StorageMeter, scheduler::v1::Meter};
use berth_service::uid::{self, TenantUid};
use berth_store::{Result, Transaction, time_in};
use serde_json::json;
use sqlx::{FromRow, PgPool, query, query_as};
use time::OffsetDateTime;

/// Ends a statement that has `gains`. A host counts only for the tenants that were sent to it. The order
/// keeps two hosts from deadlocking.
macro_rules! adding {
    ($start:literal) => {
        concat!(
            $start,
            " INSERT INTO usage AS old (hour, tenant_uid, labels, cpu_seconds, memory_byte_seconds,
                 stored_byte_seconds, egress_bytes)
             SELECT date_trunc('hour', time, 'UTC'), tenant, labels, sum(cpu), sum(memory), sum(stored),
                 sum(egress)
             FROM gains WHERE EXISTS (SELECT FROM tenant_hosts WHERE tenant_uid = tenant AND host = $1)
             GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
             ON CONFLICT (tenant_uid, hour, labels_key) DO UPDATE SET
                 cpu_seconds = old.cpu_seconds + excluded.cpu_seconds,
                 memory_byte_seconds = old.memory_byte_seconds + excluded.memory_byte_seconds,
                 stored_byte_seconds = old.stored_byte_seconds + excluded.stored_byte_seconds,
                 egress_bytes = old.egress_bytes + excluded.egress_bytes"
        )
    };
}

#[derive(FromRow)]
pub struct Sum {
    pub tenant_uid: TenantUid,
    pub start_time: OffsetDateTime,
    pub label_value: String,
    pub cpu_seconds: f64,
    pub memory_byte_seconds: f64,
    pub stored_byte_seconds: f64,
    pub egress_bytes: i64,
}

pub struct Question {
    pub tenant: Option<TenantUid>,
    pub start: Option<OffsetDateTime>,
    pub end: Option<OffsetDateTime>,
    /// As `date_trunc` names it.
    pub period: Option<&'static str>,
    pub label: String,
}

/// A retry may meet the call that it repeats.
async fn in_turn(pool: &PgPool, host: &str) -> Result<Transaction> {
    let mut transaction = pool.begin().await?;
    let turn = query("SELECT pg_advisory_xact_lock(hashtext('usage'), hashtext($1))");
    turn.bind(host).execute(&mut *transaction).await?;
    Ok(transaction)
}

fn seconds(time: Option<prost_types::Timestamp>) -> Result<f64> {
    Ok((time_in("time", time.unwrap_or_default())? - OffsetDateTime::UNIX_EPOCH).as_seconds_f64())
}

pub async fn record_runs(pool: &PgPool, host: &str, meters: &[Meter]) -> Result<()> {
    let rows = meters.iter().map(|it| {
        Ok(json!({
            "uid": uid::parse(&it.run_uid)?, "tenant": uid::parse(&it.tenant_uid)?,
            "sandbox": uid::parse(&it.sandbox_uid)?, "at": seconds(it.time)?, "since": seconds(it.start_time)?,
            "cpu": it.cpu_seconds, "memory": it.memory_bytes, "egress": it.egress_bytes,
        }))
    });
    let rows = serde_json::Value::from(rows.collect::<Result<Vec<_>>>()?);
    let recorded = query(adding!(
        "WITH read AS (
             SELECT new.*, to_timestamp(at) AS time, coalesce(old.time, to_timestamp(since)) AS before,
                 coalesce(cpu_seconds, 0) AS old_cpu, coalesce(egress_bytes, 0) AS old_egress
             FROM jsonb_to_recordset($2) AS new (uid uuid, tenant uuid, sandbox uuid, at float8,
                     since float8, cpu float8, memory float8, egress bigint)
                 LEFT JOIN meters AS old ON (old.host, old.uid) = ($1, new.uid)
             WHERE old.time IS NULL OR old.time < to_timestamp(at)),
         moved AS (
             INSERT INTO meters SELECT $1, uid, time, greatest(cpu, old_cpu), greatest(egress, old_egress)
             FROM read ON CONFLICT (host, uid) DO UPDATE SET time = excluded.time,
                 cpu_seconds = excluded.cpu_seconds, egress_bytes = excluded.egress_bytes),
         gains AS (
             SELECT time, tenant, greatest(cpu - old_cpu, 0) AS cpu, 0 AS stored,
                 memory * greatest(extract(epoch FROM time - before), 0) AS memory,
                 greatest(egress - old_egress, 0) AS egress,
                 coalesce((SELECT labels FROM sandboxes WHERE uid = sandbox AND tenant_uid = tenant),
                     (SELECT labels FROM departed WHERE uid = sandbox), '{}') AS labels
             FROM read)"
    ));
    let mut transaction = in_turn(pool, host).await?;
    recorded.bind(host).bind(rows).execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

/// A reading stands for the time since the one before, but for no more than an hour: a tenant that
/// has nothing on a host has no readings.
pub async fn record_storage(pool: &PgPool, host: &str, meters: &[StorageMeter]) -> Result<()> {
    let rows = meters.iter().map(|it| {
        let (tenant, at) = (uid::parse(&it.tenant_uid)?, seconds(it.time)?);
        Ok(json!({ "tenant": tenant, "at": at, "total": it.total_bytes, "bytes": it.bytes }))
    });
    let rows = serde_json::Value::from(rows.collect::<Result<Vec<_>>>()?);
    let recorded = query(adding!(
        "WITH read AS (
             SELECT new.*, to_timestamp(at) AS time,
                 least(coalesce(extract(epoch FROM to_timestamp(at) - old.time), 0), 3600) AS seconds
             FROM jsonb_to_recordset($2) AS new (tenant uuid, at float8, total float8, bytes jsonb)
                 LEFT JOIN meters AS old ON (old.host, old.uid) = ($1, tenant)
             WHERE old.time IS NULL OR old.time < to_timestamp(at)),
         moved AS (
             INSERT INTO meters SELECT $1, tenant, time FROM read
             ON CONFLICT (host, uid) DO UPDATE SET time = excluded.time),
         labelled AS (
             SELECT tenant, time, seconds, labels, coalesce((bytes -> uid::text)::float8, 0)
                 + coalesce((bytes -> volume_uid::text)::float8, 0) AS size
             FROM read JOIN sandboxes ON tenant_uid = tenant AND host = $1 AND labels <> '{}'),
         gains AS (
             SELECT time, tenant, labels, size * seconds AS stored, 0 AS cpu, 0 AS memory, 0 AS egress
             FROM (TABLE labelled UNION ALL
                 SELECT tenant, time, seconds, '{}', greatest(total - coalesce(size, 0), 0) FROM read
                     LEFT JOIN (SELECT tenant, sum(size) AS size FROM labelled GROUP BY 1) AS sums
                     USING (tenant)) AS parts
             WHERE seconds > 0)"
    ));
    let mut transaction = in_turn(pool, host).await?;
    recorded.bind(host).bind(rows).execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

pub async fn sums(pool: &PgPool, asked: &Question, most: usize) -> Result<Vec<Sum>> {
    let summed = query_as(
        "SELECT tenant_uid, coalesce(date_trunc($4, hour, 'UTC'), start) AS start_time,
             coalesce(labels ->> $5, '') AS label_value, sum(cpu_seconds) AS cpu_seconds,
             sum(memory_byte_seconds) AS memory_byte_seconds,
             sum(stored_byte_seconds) AS stored_byte_seconds, sum(egress_bytes)::bigint AS egress_bytes
         FROM usage, coalesce(date_trunc('hour', $2::timestamptz, 'UTC'), date_trunc('month', now(), 'UTC'))
             AS start
         WHERE ($1::uuid IS NULL OR tenant_uid = $1) AND hour >= start AND hour < coalesce($3, 'infinity')
         GROUP BY 1, 2, 3 ORDER BY 1, 2, 3 LIMIT $6",
    );
    let summed = summed.bind(asked.tenant).bind(asked.start).bind(asked.end).bind(asked.period);
    Ok(summed.bind(&asked.label).bind(most as i64).fetch_all(pool).await?)
}

/// The hosts that may be running a tenant's sandboxes, or anybody's.
pub async fn busy_hosts(pool: &PgPool, tenant: Option<TenantUid>) -> Result<Vec<(String,)>> {
    let found = query_as(
        "SELECT DISTINCT host FROM sandboxes
         WHERE state NOT IN ('stopped', 'paused') AND ($1::uuid IS NULL OR tenant_uid = $1)",
    );
    Ok(found.bind(tenant).fetch_all(pool).await?)
}

/// A run's meter stays for as long as its host could yet report it again.
pub async fn prune(pool: PgPool) -> Result<()> {
    for statement in [
        "DELETE FROM usage WHERE hour < now() - interval '400 days'",
        "DELETE FROM departed WHERE time < now() - interval '1 day'",
        "DELETE FROM meters USING (SELECT host, least(max(time), now()) AS latest FROM meters GROUP BY 1)
             AS hosts WHERE meters.host = hosts.host
             AND (time < latest - interval '3 hours' OR latest < now() - interval '400 days')",
    ] {
        query(statement).execute(&pool).await?;
    }
    Ok(())
}
