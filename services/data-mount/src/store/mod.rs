//! All of the SQL. This file has that of mounts.

pub mod health;
pub mod pins;

use berth_api::{
    Fault, limits,
    mount::v1::{self as api, Choice, Probe, mount::Pinning},
    name::Kind,
};
use berth_bucket::Location;
use berth_service::{
    Tenant,
    uid::{MountUid, TenantUid},
};
use berth_store::{Labels, Page, Proto, Result, unique};
use sqlx::{FromRow, PgConnection, PgPool, query, query_as, query_scalar, types::Json};
use time::OffsetDateTime;

use crate::error::Refusal;

#[derive(FromRow)]
pub struct Mount {
    pub uid: MountUid,
    pub tenant_uid: TenantUid,
    pub tenant_id: String,
    pub id: String,
    pub labels: Labels,
    pub settings: Proto<api::Mount>,
    pub choice: Proto<Choice>,
    pub last_probe: Option<Proto<Probe>>,
    pub create_time: OffsetDateTime,
    pub update_time: OffsetDateTime,
}

impl Mount {
    /// One that is not yet stored, and has no driver.
    pub fn new(tenant: &Tenant, id: &str, labels: limits::Labels, settings: api::Mount) -> Self {
        Self {
            uid: MountUid::generate(),
            tenant_uid: tenant.uid,
            tenant_id: tenant.id.clone(),
            id: id.into(),
            labels: Json(labels),
            settings: Proto(settings),
            choice: Proto(Choice::default()),
            last_probe: None,
            create_time: OffsetDateTime::UNIX_EPOCH,
            update_time: OffsetDateTime::UNIX_EPOCH,
        }
    }

    pub fn location(&self) -> Result<Location, Refusal> {
        Ok(Location::parse(&self.settings.0.source.clone().unwrap_or_default())?)
    }

    pub fn is_pinned(&self) -> bool {
        self.settings.0.pinning() != Pinning::Unspecified
    }

    pub fn has_copies(&self) -> bool {
        self.settings.0.pinning() == Pinning::Copies
    }
}

pub async fn get(pool: &PgPool, tenant: TenantUid, uid: MountUid) -> Result<Option<Mount>> {
    let found = query_as("SELECT * FROM mounts WHERE tenant_uid = $1 AND uid = $2");
    Ok(found.bind(tenant).bind(uid).fetch_optional(pool).await?)
}

/// `id` is for the error.
pub async fn require(pool: &PgPool, tenant: TenantUid, uid: MountUid, id: &str) -> Result<Mount> {
    Ok(get(pool, tenant, uid).await?.ok_or_else(|| Fault::not_found(Kind::Mount, id))?)
}

pub async fn find(pool: &PgPool, tenant: TenantUid, id: &str) -> Result<Mount> {
    let found = query_as("SELECT * FROM mounts WHERE tenant_uid = $1 AND id = $2");
    let found = found.bind(tenant).bind(id).fetch_optional(pool).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Mount, id))?)
}

pub async fn list(pool: &PgPool, tenant: TenantUid, page: &Page) -> Result<Vec<Mount>> {
    let listed = query_as(
        "SELECT * FROM mounts WHERE uid > $1 AND labels @> $2 AND tenant_uid = $4 ORDER BY uid LIMIT $3",
    );
    Ok(page.bind(listed).bind(tenant).fetch_all(pool).await?)
}

/// Fails if the name is taken, and otherwise says how many mounts the tenant has.
pub async fn check_free(pool: &PgPool, tenant: TenantUid, id: &str) -> Result<u64> {
    let counted = query_as(
        "SELECT count(*), count(*) FILTER (WHERE id = $2) FROM mounts WHERE tenant_uid = $1",
    );
    match counted.bind(tenant).bind(id).fetch_one(pool).await? {
        (count, 0_i64) => Ok(i64::cast_unsigned(count)),
        _ => Err(Fault::already_exists(Kind::Mount, id).into()),
    }
}

pub async fn insert(connection: &mut PgConnection, mount: &Mount) -> Result<()> {
    let inserted = query(
        "INSERT INTO mounts (uid, tenant_uid, tenant_id, id, labels, settings, choice)
         VALUES ($1, $2, $3, $4, $5, $6, $7)",
    );
    let inserted =
        inserted.bind(mount.uid).bind(mount.tenant_uid).bind(&mount.tenant_id).bind(&mount.id);
    let inserted = inserted.bind(&mount.labels).bind(&mount.settings).bind(&mount.choice);
    inserted.execute(connection).await.map(drop).map_err(unique(Kind::Mount, &mount.id))
}

/// Returns when it was last updated. `id` is for the error.
pub async fn lock(
    connection: &mut PgConnection,
    uid: MountUid,
    id: &str,
) -> Result<OffsetDateTime> {
    let locked = query_scalar("SELECT update_time FROM mounts WHERE uid = $1 FOR NO KEY UPDATE");
    Ok(locked
        .bind(uid)
        .fetch_optional(connection)
        .await?
        .ok_or_else(|| Fault::not_found(Kind::Mount, id))?)
}

pub async fn update(
    connection: &mut PgConnection,
    uid: MountUid,
    labels: Option<&limits::Labels>,
    probe: Option<Probe>,
) -> Result<()> {
    let set = query(
        "UPDATE mounts SET labels = coalesce($2, labels), last_probe = coalesce($3, last_probe),
             update_time = clock_timestamp()
         WHERE uid = $1",
    );
    set.bind(uid).bind(labels.map(Json)).bind(probe.map(Proto)).execute(connection).await?;
    Ok(())
}

pub async fn delete(connection: &mut PgConnection, uid: MountUid) -> Result<()> {
    query("DELETE FROM mounts WHERE uid = $1").bind(uid).execute(connection).await?;
    Ok(())
}
