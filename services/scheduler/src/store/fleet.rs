//! What the view of the fleet is read from.

use berth_service::{Metric, Reading};
use berth_store::Result;
use sqlx::{FromRow, PgPool, query_as, query_scalar};

use super::hosts::Host;

/// What changes about a host with no change to the fleet's revision.
#[derive(FromRow)]
pub struct Gauge {
    pub id: String,
    pub free_bytes: Option<i64>,
    pub lapsed: bool,
    pub tenants: i64,
}

pub async fn revision(pool: &PgPool) -> Result<i64> {
    Ok(query_scalar("SELECT revision FROM fleet").fetch_one(pool).await?)
}

pub async fn changed_since(pool: &PgPool, revision: i64) -> Result<Vec<Host>> {
    Ok(query_as("SELECT * FROM hosts WHERE revision > $1").bind(revision).fetch_all(pool).await?)
}

pub async fn ids(pool: &PgPool) -> Result<Vec<String>> {
    Ok(query_scalar("SELECT id FROM hosts").fetch_all(pool).await?)
}

pub async fn gauges(pool: &PgPool) -> Result<Vec<Gauge>> {
    let read = query_as(
        "SELECT id, free_bytes, durable AND leased_until < now() AS lapsed,
             coalesce(tenants, 0) AS tenants
         FROM hosts LEFT JOIN (SELECT host, count(*) AS tenants FROM tenant_hosts GROUP BY host)
             AS joined ON host = id",
    );
    Ok(read.fetch_all(pool).await?)
}

/// How many sandboxes each host runs or is about to. One that moves counts where it goes.
pub async fn running(pool: &PgPool) -> Result<Vec<(String, i64)>> {
    let counted = query_as(
        "SELECT coalesce(plan #>> '{move,to}', host), count(*) FROM sandboxes
         WHERE state NOT IN ('stopped', 'paused') AND (NOT stranded OR plan ? 'move') GROUP BY 1",
    );
    Ok(counted.fetch_all(pool).await?)
}

pub async fn readings(pool: PgPool) -> Result<Vec<Reading>> {
    const SANDBOXES: Metric = Metric("sandboxes", "Sandboxes, by state");
    const HOSTS: Metric = Metric("hosts", "Hosts, by state");
    const CAPACITY: Metric =
        Metric("capacity_sandboxes", "How many sandboxes the ready hosts may run");
    let sandboxes = query_as::<_, (String, f64)>(
        "SELECT named::text, count(state)::float8
         FROM unnest(enum_range(NULL::sandbox_state)) AS named LEFT JOIN sandboxes ON state = named GROUP BY 1",
    );
    let hosts = query_as::<_, (String, f64, f64)>(
        "SELECT named, count(uid)::float8, coalesce(sum(max_sandboxes), 0)::float8
         FROM unnest(ARRAY['ready', 'cordoned', 'lost']) AS named LEFT JOIN hosts ON named =
             CASE WHEN lost THEN 'lost' WHEN cordoned OR stranding THEN 'cordoned' ELSE 'ready' END
         GROUP BY 1",
    );
    let (sandboxes, hosts) = tokio::try_join!(sandboxes.fetch_all(&pool), hosts.fetch_all(&pool))?;
    let capacity = hosts.iter().filter(|(state, ..)| state == "ready").map(|it| CAPACITY.is(it.2));
    let sandboxes = sandboxes.iter().map(|(state, count)| SANDBOXES.is(*count).of("state", state));
    let counts = hosts.iter().map(|(state, count, _)| HOSTS.is(*count).of("state", state));
    Ok(sandboxes.chain(counts).chain(capacity).collect())
}
