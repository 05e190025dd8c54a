//! What the background passes have to do, host by host. Hosts come in a random order, so that none
//! is always last.

use berth_service::uid::SandboxUid;
use berth_store::Result;
use sqlx::{PgPool, query_scalar};

/// A job that is done to sandboxes.
#[derive(Clone, Copy)]
pub enum Job {
    /// Finishing a plan that its call has left.
    Settle,
    Expire,
    /// Moving one that should run off a host that no longer has its files.
    Evacuate,
}

macro_rules! select {
    ($job:expr, $before:literal, $after:literal) => {
        match $job {
            Job::Settle => concat!(
                $before,
                "(SELECT uid, host FROM sandboxes
                  WHERE plan IS NOT NULL AND update_time < now() - interval '2s') AS due",
                $after
            ),
            Job::Expire => concat!(
                $before,
                "(SELECT uid, host FROM sandboxes WHERE expire_time <= now() AND plan IS NULL) AS due",
                $after
            ),
            Job::Evacuate => concat!(
                $before,
                "(SELECT uid, host FROM sandboxes
                  WHERE state = 'running' AND rescue_time <= now() AND stranded
                  UNION SELECT uid, host FROM sandboxes
                  WHERE state = 'running' AND rescue_time <= now()
                      AND host = ANY(ARRAY(SELECT id FROM hosts WHERE lost))
                      AND EXISTS (SELECT FROM hosts
                          WHERE durable AND NOT lost AND settle_time <= now())) AS due",
                $after
            ),
        }
    };
}

pub async fn hosts(pool: &PgPool, job: Job) -> Result<Vec<String>> {
    let due = select!(job, "SELECT host FROM ", " GROUP BY host ORDER BY random() LIMIT 100");
    Ok(query_scalar(due).fetch_all(pool).await?)
}

pub async fn sandboxes(pool: &PgPool, job: Job, host: &str) -> Result<Vec<SandboxUid>> {
    let due = select!(job, "SELECT uid FROM ", " WHERE host = $1 ORDER BY random() LIMIT 100");
    Ok(query_scalar(due).bind(host).fetch_all(pool).await?)
}

pub async fn draining(pool: &PgPool) -> Result<Vec<String>> {
    let due = query_scalar("SELECT id FROM hosts WHERE draining ORDER BY random() LIMIT 100");
    Ok(due.fetch_all(pool).await?)
}

/// The hosts that are owed a removal or a tenant's limit, and may answer.
pub async fn owed(pool: &PgPool) -> Result<Vec<String>> {
    let due = query_scalar(
        "SELECT id FROM hosts WHERE NOT lost AND NOT stranding AND (
             EXISTS (SELECT FROM discards WHERE host = hosts.id AND due_time <= now())
             OR EXISTS (SELECT FROM tenant_hosts WHERE host = hosts.id AND outdated)
         ) ORDER BY random() LIMIT 100",
    );
    Ok(due.fetch_all(pool).await?)
}
