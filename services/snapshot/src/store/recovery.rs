//! Rows that are behind the bucket. Whoever changes them has their tenant's row.

use berth_service::uid::{SandboxUid, TenantUid};
use berth_store::Result;
use sqlx::{PgConnection, PgPool, query, query_as};
use uuid::Uuid;

use super::{State, images, snapshots, stored::Stored};

/// Each with whether its record must be in the bucket by now. That of a replica follows its row.
pub async fn of(pool: &PgPool, tenant: TenantUid) -> Result<Vec<(Stored, bool)>> {
    #[derive(sqlx::FromRow)]
    struct Row {
        #[sqlx(flatten)]
        stored: Stored,
        recorded: bool,
    }
    let rows = query_as::<_, Row>(
        "SELECT *, state = 'durable' AND (host <> '' OR durable_time < now() - interval '1m') AS recorded
         FROM stored WHERE tenant_uid = $1",
    );
    Ok(rows
        .bind(tenant)
        .fetch_all(pool)
        .await?
        .into_iter()
        .map(|it| (it.stored, it.recorded))
        .collect())
}

/// For what the bucket no longer has.
pub async fn drop_gone(connection: &mut PgConnection, uid: Uuid) -> Result<()> {
    snapshots::advance(&mut *connection, uid.into(), State::Deleted).await?;
    images::advance(&mut *connection, uid.into(), State::Deleted).await?;
    for statement in [
        "UPDATE heads SET snapshot_uid = NULL WHERE snapshot_uid = $1",
        "UPDATE stored SET state = 'marked', retired = true, mark_time = now() WHERE uid = $1",
    ] {
        query(statement).bind(uid).execute(&mut *connection).await?;
    }
    Ok(())
}

/// Removes what there is of one that was on its way to the bucket.
pub async fn make_way(connection: &mut PgConnection, uid: Uuid) -> Result<()> {
    for statement in [
        "DELETE FROM uploads WHERE uid = $1",
        "DELETE FROM stored WHERE uid = $1",
        "DELETE FROM snapshots WHERE uid = $1",
        "DELETE FROM images WHERE uid = $1",
    ] {
        query(statement).bind(uid).execute(&mut *connection).await?;
    }
    Ok(())
}

/// Also posts it for replication, by setting its state, unless it is itself a replica.
pub async fn set_host(connection: &mut PgConnection, uid: Uuid, host: &str) -> Result<()> {
    let set = query("UPDATE stored SET host = $2, state = state WHERE uid = $1 AND $2 <> ''");
    set.bind(uid).bind(host).execute(connection).await?;
    Ok(())
}

/// Voids hosts' indexes of the tenant's packs, whatever epochs the database has forgotten.
pub async fn raise_epoch(connection: &mut PgConnection, tenant: TenantUid) -> Result<()> {
    let raised = query(
        "UPDATE tenants SET epoch = greatest(epoch + 1, (extract(epoch FROM now()) * 1000)::bigint)
         WHERE uid = $1",
    );
    raised.bind(tenant).execute(connection).await?;
    Ok(())
}

/// So that the sandbox's schedule deletes it in its turn.
pub async fn set_schedule(
    connection: &mut PgConnection,
    uid: Uuid,
    sandbox: SandboxUid,
) -> Result<()> {
    let set = query("UPDATE snapshots SET periodic_of = $2 WHERE uid = $1");
    set.bind(uid).bind(sandbox).execute(connection).await?;
    Ok(())
}
