//! Leases, all by the database's clock, and what a host's return does to its sandboxes.

use std::time::Duration;

use berth_api::scheduler::v1::Ending;
use berth_service::uid::SandboxUid;
use berth_store::{Proto, Result};
use sqlx::{PgConnection, PgExecutor, PgPool, query, query_as, query_scalar, types::Json};
use time::OffsetDateTime;

use super::sandboxes::Plan;

/// Keeps the host from being lost for `term`. False if it is lost already, or not known to take leases.
pub async fn extend(
    executor: impl PgExecutor<'_>,
    host: &str,
    term: Duration,
    free_bytes: u64,
) -> Result<bool> {
    let extended = query(
        "UPDATE hosts SET free_bytes = $3,
             leased_until = greatest(leased_until, clock_timestamp() + make_interval(secs => $2))
         WHERE id = $1 AND durable AND NOT lost",
    );
    let free_bytes = i64::try_from(free_bytes).unwrap_or(i64::MAX);
    let extended = extended.bind(host).bind(term.as_secs_f64()).bind(free_bytes);
    Ok(extended.execute(executor).await?.rows_affected() > 0)
}

/// The hosts whose last lease ended more than `margin` ago, each with that end.
pub async fn overdue(pool: &PgPool, margin: Duration) -> Result<Vec<(String, OffsetDateTime)>> {
    let overdue = query_as(
        "SELECT id, leased_until FROM hosts
         WHERE durable AND NOT lost AND leased_until < now() - make_interval(secs => $1)",
    );
    Ok(overdue.bind(margin.as_secs_f64()).fetch_all(pool).await?)
}

/// False if it has had a lease since the one that ended at `seen`.
pub async fn declare_lost(pool: &PgPool, host: &str, seen: OffsetDateTime) -> Result<bool> {
    let declared = query(
        "UPDATE hosts SET lost = true WHERE id = $1 AND leased_until = $2 AND durable AND NOT lost",
    );
    Ok(declared.bind(host).bind(seen).execute(pool).await?.rows_affected() > 0)
}

pub async fn declare_back(connection: &mut PgConnection, host: &str, term: Duration) -> Result<()> {
    let declared = query(
        "UPDATE hosts SET lost = false, settle_time = now() + make_interval(secs => $2) WHERE id = $1",
    );
    declared.bind(host).bind(term.as_secs_f64()).execute(connection).await?;
    Ok(())
}

/// Those of a host's `runs` that must not go on. The caller has locked the host.
pub async fn stale(
    connection: &mut PgConnection,
    host: &str,
    runs: &[SandboxUid],
) -> Result<Vec<SandboxUid>> {
    let stale = query_scalar(
        r#"SELECT run FROM unnest($2) AS run WHERE NOT EXISTS (
               SELECT FROM sandboxes WHERE uid = run AND host = $1 AND NOT stranded
                   AND state NOT IN ('stopped', 'deleting')
                   AND NOT coalesce(plan @> '{"move": {"lost": true}}', false)
           )"#,
    );
    Ok(stale.bind(host).bind(runs).fetch_all(connection).await?)
}

/// Plans what makes a host agree with its sandboxes' rows, given its `runs`: a start for each that
/// should run and does not, and for each that changed while the host was lost, a pause or a renewal.
///
/// Needs no sandbox's lock: it raises the revision, which any other change then notices. The old
/// `update_time` is kept, so that the reconciler takes them at once. It must end its transaction.
pub async fn realign(
    connection: &mut PgConnection,
    host: &str,
    runs: &[SandboxUid],
    ending: Ending,
) -> Result<()> {
    query(
        "UPDATE sandboxes SET revision = revision + 1, operation = gen_random_uuid(),
             outdated = false,
             state = CASE WHEN state = 'paused' THEN 'pausing' ELSE 'starting' END::sandbox_state,
             plan = CASE WHEN uid <> ALL($2) THEN $4 WHEN state = 'paused' THEN $5
                 WHEN policy_uid IS NULL THEN $6 ELSE $7 END,
             last_ending = CASE WHEN uid <> ALL($2) THEN $3 ELSE last_ending END
         WHERE host = $1 AND NOT stranded AND state IN ('running', 'paused')
             AND CASE WHEN uid = ANY($2) THEN outdated ELSE state = 'running' END",
    )
    .bind(host)
    .bind(runs)
    .bind(Proto(ending))
    .bind(Json(Plan::Start))
    .bind(Json(Plan::Pause { idle: false }))
    .bind(Json(Plan::Renew))
    .bind(Json(Plan::Rebind { previous: None }))
    .execute(connection)
    .await?;
    Ok(())
}

/// Strands all but the sandboxes whose files are in the `present` pool, which has then only been
/// away. It also does what [`realign`] would for those, and must end its transaction likewise.
pub async fn strand(
    connection: &mut PgConnection,
    host: &str,
    lost: &str,
    present: &str,
    ending: Ending,
) -> Result<()> {
    let stranded = query(
        "UPDATE sandboxes SET lost_pool = nullif(coalesce(lost_pool, $2), $3),
             revision = revision + 1, rescue_time = '-infinity',
             (state, plan, last_ending, operation) = (
                 SELECT CASE WHEN start THEN 'starting' ELSE state END,
                     CASE WHEN start THEN $4 ELSE plan END,
                     CASE WHEN start THEN $5 ELSE last_ending END,
                     CASE WHEN start THEN gen_random_uuid() ELSE operation END
                 FROM (SELECT lost_pool = $3 AND state = 'running' AS start) AS back)
         WHERE host = $1",
    );
    stranded
        .bind(host)
        .bind(lost)
        .bind(present)
        .bind(Json(Plan::Start))
        .bind(Proto(ending))
        .execute(connection)
        .await?;
    Ok(())
}
