//! A volume's way into this region, and out of it.

use berth_api::volume::v1::{Event, Promotion};
use berth_service::uid::{TenantUid, VolumeUid};
use berth_store::{Proto, Result};
use sqlx::{PgConnection, PgPool, query, query_as, query_scalar};
use time::OffsetDateTime;
use uuid::Uuid;

use super::{Volume, copies::Copy, logs};

pub async fn by_copy(pool: &PgPool, tenant: TenantUid, copy: Uuid) -> Result<Option<Volume>> {
    let found = query_as("SELECT * FROM volumes WHERE copy_uid = $1 AND tenant_uid = $2");
    Ok(found.bind(copy).bind(tenant).fetch_optional(pool).await?)
}

pub async fn by_origin(pool: &PgPool, tenant: TenantUid, origin: Uuid) -> Result<Option<Volume>> {
    let found = query_as(
        "SELECT * FROM volumes WHERE tenant_uid = $2 AND state <> 'deleting'
             AND (origin_uid = $1 OR origin_uid IS NULL AND uid = $1)",
    );
    Ok(found.bind(origin).bind(tenant).fetch_optional(pool).await?)
}

pub async fn set_leaving(pool: &PgPool, uid: VolumeUid, region: Option<&str>) -> Result<()> {
    query("UPDATE volumes SET leaving = $2 WHERE uid = $1")
        .bind(uid)
        .bind(region)
        .execute(pool)
        .await?;
    Ok(())
}

/// Has a volume that has just been inserted go on from `copy`, with the first `events` of its log.
pub async fn arrive(
    connection: &mut PgConnection,
    uid: VolumeUid,
    (copy, term): (&Copy, i64),
    promotion: &Promotion,
    events: &[Event],
) -> Result<Volume> {
    let continued = query(
        "UPDATE logs SET parent_uid = copy.uid, base = copy.length, length = copy.length,
             hash = copy.hash, handoff = copy.handoff, test_command = copy.test_command
         FROM logs AS copy WHERE logs.uid = $1 AND copy.uid = $2",
    );
    continued.bind(uid).bind(copy.uid).execute(&mut *connection).await?;
    logs::append(&mut *connection, uid, events).await?;
    let arrived = query_as(
        "UPDATE volumes SET origin_uid = $2, term = $3, handed_uid = $4, promotion = $5
         WHERE uid = $1 RETURNING *",
    );
    let arrived = arrived.bind(uid).bind(copy.origin_uid).bind(term);
    let arrived =
        arrived.bind((!promotion.forced).then_some(copy.uid)).bind(Proto(promotion.clone()));
    Ok(arrived.fetch_one(connection).await?)
}

/// Takes back one that was leaving, with a term above that of whoever it was handed to.
pub async fn take_back(connection: &mut PgConnection, uid: VolumeUid) -> Result<()> {
    let kept = query(
        "UPDATE volumes SET leaving = NULL, term = term + 2, handed_uid = NULL,
             copy_uid = gen_random_uuid()
         WHERE uid = $1 AND leaving IS NOT NULL",
    );
    kept.bind(uid).execute(connection).await?;
    Ok(())
}

/// Makes it a volume in its own right, under another name.
pub async fn branch(pool: &PgPool, uid: VolumeUid, id: &str, event: Event) -> Result<()> {
    let mut transaction = pool.begin().await?;
    let renamed = query(
        "UPDATE volumes SET id = $2, origin_uid = gen_random_uuid(), copy_uid = gen_random_uuid(),
             term = 0, handed_uid = NULL, promotion = NULL, leaving = NULL, update_time = now()
         WHERE uid = $1",
    );
    renamed.bind(uid).bind(id).execute(&mut *transaction).await?;
    logs::append(&mut *transaction, uid, &[event]).await?;
    Ok(transaction.commit().await?)
}

/// By the clock, since the same backup may be restored twice.
pub async fn raise_epoch(pool: &PgPool) -> Result<()> {
    query("UPDATE epoch SET epoch = greatest(epoch + 1, extract(epoch FROM now() - '2025-01-01Z')::integer)")
        .execute(pool)
        .await?;
    Ok(())
}

/// Of those that were made by `time`, give or take what an operator's note of it may be out by.
pub async fn next(
    pool: &PgPool,
    after: Option<VolumeUid>,
    time: OffsetDateTime,
) -> Result<Option<VolumeUid>> {
    let found = query_scalar(
        "SELECT uid FROM volumes WHERE uid > $1 AND create_time < $2 + interval '5m' ORDER BY uid LIMIT 1",
    );
    Ok(found.bind(after.map_or(Uuid::nil(), |it| it.0)).bind(time).fetch_optional(pool).await?)
}

/// Has other regions drop their copies, whose logs may have gone another way, unless its log has `event`.
pub async fn copy_anew(connection: &mut PgConnection, uid: VolumeUid, event: Uuid) -> Result<()> {
    let renamed = query(
        "UPDATE volumes SET copy_uid = gen_random_uuid() WHERE uid = $1 AND leaving IS NULL
             AND NOT EXISTS (SELECT FROM events WHERE uid = $2 AND log_uid = $1)",
    );
    renamed.bind(uid).bind(event).execute(connection).await?;
    Ok(())
}
