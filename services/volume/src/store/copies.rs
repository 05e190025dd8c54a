//! Volumes whose home is another region. Nothing here needs a lock.

use berth_api::mesh::v1::OfferVolumeRequest;
use berth_service::uid::{self, TenantUid};
use berth_store::{Labels, Result};
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, query, query_as, types::Json};
use uuid::Uuid;

#[derive(Debug, FromRow)]
pub struct Copy {
    pub uid: Uuid,
    pub origin_uid: Uuid,
    pub term: i64,
    pub home: String,
    pub labels: Labels,
    #[sqlx(try_from = "i64")]
    pub size_bytes: u64,
    pub lineage_uids: Vec<Uuid>,
}

/// The latest home first. An earlier one's stays until it is withdrawn, and may have the only files.
pub async fn named(pool: &PgPool, tenant: TenantUid, id: &str) -> Result<Vec<Copy>> {
    let found = query_as(
        r#"SELECT * FROM copies WHERE tenant_uid = $1 AND id = $2 AND NOT dropped
           ORDER BY term DESC, home COLLATE "C" DESC"#,
    );
    Ok(found.bind(tenant).bind(id).fetch_all(pool).await?)
}

/// Also takes its log's row. False if it has been dropped.
pub async fn put(
    connection: &mut PgConnection,
    (tenant, home, uid): (TenantUid, &str, Uuid),
    offer: &OfferVolumeRequest,
) -> Result<bool> {
    let stored = query(
        "INSERT INTO copies VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
         ON CONFLICT (uid) DO UPDATE SET id = $6, labels = $7, size_bytes = $8, lineage_uids = $9
             WHERE NOT copies.dropped AND copies.tenant_uid = $2",
    );
    let stored =
        stored.bind(uid).bind(tenant).bind(uid::parse(&offer.origin_uid)?).bind(offer.term);
    let stored = stored.bind(home).bind(&offer.id).bind(Json(&offer.labels));
    let stored =
        stored.bind(offer.size_bytes.cast_signed()).bind(uid::parse_all(&offer.lineage_uids)?);
    if stored.execute(&mut *connection).await?.rows_affected() == 0 {
        return Ok(false);
    }
    let noted = query("UPDATE logs SET handoff = $2, test_command = $3 WHERE uid = $1");
    noted.bind(uid).bind(&offer.handoff).bind(&offer.test_command).execute(connection).await?;
    Ok(true)
}

/// Drops a copy, and those of its volume's earlier homes.
pub async fn withdraw(pool: &PgPool, tenant: TenantUid, uid: Uuid) -> Result<()> {
    let dropped = query(
        "UPDATE copies SET dropped = true FROM copies AS gone
         WHERE gone.uid = $1 AND gone.tenant_uid = $2 AND copies.origin_uid = gone.origin_uid
             AND (copies.uid = $1 OR copies.term < gone.term)",
    );
    dropped.bind(uid).bind(tenant).execute(pool).await?;
    Ok(())
}

/// Drops those that a volume of this region's has taken the place of.
pub async fn supersede(executor: impl PgExecutor<'_>, origin: Uuid, term: i64) -> Result<()> {
    let dropped = query("UPDATE copies SET dropped = true WHERE origin_uid = $1 AND term < $2");
    dropped.bind(origin).bind(term).execute(executor).await?;
    Ok(())
}

pub async fn drop_all(pool: &PgPool, tenant: TenantUid) -> Result<()> {
    query("UPDATE copies SET dropped = true WHERE tenant_uid = $1")
        .bind(tenant)
        .execute(pool)
        .await?;
    Ok(())
}

pub async fn dropped(pool: &PgPool) -> Result<Vec<(Uuid, TenantUid)>> {
    Ok(query_as("SELECT uid, tenant_uid FROM copies WHERE dropped LIMIT 500")
        .fetch_all(pool)
        .await?)
}

pub async fn delete(pool: &PgPool, uid: Uuid) -> Result<()> {
    query("DELETE FROM copies WHERE uid = $1").bind(uid).execute(pool).await?;
    Ok(())
}
