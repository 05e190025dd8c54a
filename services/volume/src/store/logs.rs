//! Event logs. Appending takes the log's row, and no lock of the volume's.

use berth_api::volume::v1::Event;
use berth_service::uid::{self, SnapshotUid, VolumeUid};
use berth_store::{Proto, Result};
use prost::Message;
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, query, query_as, query_scalar};
use uuid::Uuid;

use super::Volume;
use crate::error::Refusal;

#[derive(Default, FromRow)]
pub struct Log {
    pub live: bool,
    #[sqlx(try_from = "i64")]
    pub length: u64,
    pub hash: Vec<u8>,
    #[sqlx(try_from = "i64")]
    pub bytes: u64,
    pub handoff: Option<String>,
    pub test_command: Option<String>,
}

#[derive(FromRow)]
pub struct Row {
    #[sqlx(try_from = "i64")]
    pub sequence: u64,
    pub body: Vec<u8>,
    pub hash: Vec<u8>,
}

/// One that is gone is empty.
pub async fn get(executor: impl PgExecutor<'_>, volume: VolumeUid) -> Result<Log> {
    let found = query_as("SELECT * FROM logs WHERE uid = $1").bind(volume);
    Ok(found.fetch_optional(executor).await?.unwrap_or_default())
}

pub async fn append(
    executor: impl PgExecutor<'_>,
    volume: VolumeUid,
    events: &[Event],
) -> Result<()> {
    append_stored(executor, volume, events, events.iter().map(Message::encode_to_vec).collect())
        .await
}

/// `bodies` are the `events`, as they are to be hashed.
pub async fn append_stored(
    executor: impl PgExecutor<'_>,
    volume: VolumeUid,
    events: &[Event],
    bodies: Vec<Vec<u8>>,
) -> Result<()> {
    let uids: Vec<_> =
        events.iter().map(|event| uid::parse(&event.uid)).collect::<Result<_, _>>()?;
    query("SELECT append_events($1, $2, $3)")
        .bind(volume)
        .bind(uids)
        .bind(bodies)
        .execute(executor)
        .await?;
    Ok(())
}

/// Makes a new fork ready, and begins its log, in one commit. `event` has the fork's uid.
pub async fn branch(pool: &PgPool, fork: &Volume, event: Event) -> Result<Volume> {
    let ready = query_as(
        "UPDATE volumes SET state = 'ready', capture = NULL, update_time = now()
         WHERE uid = $1 AND state = 'creating'
         RETURNING *, branch_log(uid, source_volume_uid, source_snapshot_uid, $2)::text",
    );
    let ready = ready.bind(fork.uid).bind(Proto(event));
    Ok(ready.fetch_optional(pool).await?.ok_or(Refusal::Overtaken)?)
}

/// Up to `most` events after the one with this number, from the log and the logs that it began with.
pub async fn after(
    pool: &PgPool,
    volume: VolumeUid,
    sequence: u64,
    most: usize,
) -> Result<Vec<Row>> {
    let found = query_as(
        "WITH RECURSIVE chain AS (
             SELECT uid, parent_uid, base, $2 + $3 AS last FROM logs WHERE uid = $1
             UNION ALL
             SELECT up.uid, up.parent_uid, up.base, least(chain.base, chain.last)
             FROM chain JOIN logs AS up ON up.uid = chain.parent_uid WHERE chain.base > $2)
         SELECT event.* FROM chain, LATERAL (
             SELECT sequence, body, hash FROM events
             WHERE log_uid = chain.uid AND sequence > $2 AND sequence <= chain.last OFFSET 0) AS event
         ORDER BY sequence",
    );
    let sequence = sequence.min(i64::MAX as u64 / 2).cast_signed();
    Ok(found.bind(volume).bind(sequence).bind(most as i64).fetch_all(pool).await?)
}

/// The offset keeps the planner from walking a whole log, which stale statistics make look short.
pub async fn find(pool: &PgPool, volume: VolumeUid, event: Uuid) -> Result<Option<Row>> {
    let found = query_as(
        "SELECT * FROM (SELECT * FROM events WHERE uid = $1 OFFSET 0) AS event WHERE log_uid = $2",
    );
    Ok(found.bind(event).bind(volume).fetch_optional(pool).await?)
}

/// What is `None` stays as it is.
pub async fn remember(
    connection: &mut PgConnection,
    volume: VolumeUid,
    handoff: &str,
    test_command: Option<&str>,
) -> Result<()> {
    let set = query(
        "UPDATE logs SET handoff = $2, test_command = coalesce($3, test_command) WHERE uid = $1",
    );
    set.bind(volume).bind(handoff).bind(test_command).execute(connection).await?;
    Ok(())
}

/// Appends a snapshot's event, and keeps the log for its forks.
pub async fn mark(pool: &PgPool, volume: VolumeUid, event: Event) -> Result<()> {
    let marked = query(
        "WITH marked AS (
             INSERT INTO marks SELECT $2, uid FROM logs WHERE uid = $1 ON CONFLICT DO NOTHING)
         SELECT append_events($1, ARRAY[$2], ARRAY[$3])",
    );
    marked.bind(volume).bind(uid::parse(&event.uid)?).bind(Proto(event)).execute(pool).await?;
    Ok(())
}

/// The name that a snapshot's event gives it.
pub async fn snapshot_name(pool: &PgPool, snapshot: SnapshotUid) -> Result<Option<String>> {
    let found = query_scalar("SELECT body FROM events WHERE uid = $1").bind(snapshot);
    let event: Option<Proto<Event>> = found.fetch_optional(pool).await?;
    Ok(event.and_then(|mut event| event.0.details.remove("snapshot")))
}

pub async fn unmark(pool: &PgPool, snapshot: SnapshotUid) -> Result<()> {
    query("DELETE FROM marks WHERE snapshot_uid = $1").bind(snapshot).execute(pool).await?;
    Ok(())
}

/// Has each later append come with a notice.
pub async fn mark_awaited(pool: &PgPool, volume: VolumeUid) -> Result<()> {
    let marked = query("UPDATE logs SET awaited = true WHERE uid = $1 AND NOT awaited");
    marked.bind(volume).execute(pool).await?;
    Ok(())
}

/// Drops some logs of deleted volumes that nothing can read any more.
pub async fn prune(pool: PgPool) -> Result<()> {
    query(
        "DELETE FROM logs WHERE uid IN (
             SELECT uid FROM logs AS old WHERE NOT live
                 AND NOT EXISTS (SELECT FROM logs WHERE parent_uid = old.uid)
                 AND NOT EXISTS (SELECT FROM marks WHERE log_uid = old.uid)
             LIMIT 1000 FOR UPDATE SKIP LOCKED)",
    )
    .execute(&pool)
    .await?;
    Ok(())
}
