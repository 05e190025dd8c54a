//! Pins, their manifests, and the sweeps that their copies are owed.

use std::{fs::File, os::unix::fs::FileExt};

use berth_api::mount::v1::Pin;
use berth_service::uid::{MountUid, TenantUid};
use berth_store::{Proto, Result, timestamp};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, query, query_as, query_scalar};
use time::OffsetDateTime;

use super::Mount;
use crate::error::refuse;

const PART_BYTES: u64 = 1 << 20;

#[derive(FromRow)]
struct Row {
    mount_uid: MountUid,
    summary: Proto<Pin>,
    create_time: OffsetDateTime,
}

impl From<Row> for Pin {
    fn from(row: Row) -> Self {
        Self { create_time: timestamp(row.create_time), ..row.summary.0 }
    }
}

/// Makes it the mount's current pin, whether or not it has been taken before.
pub async fn insert(
    connection: &mut PgConnection,
    mount: &Mount,
    pin: &Pin,
    manifest: &File,
) -> Result<()> {
    let again = query(
        "UPDATE pins SET create_time = clock_timestamp() WHERE mount_uid = $1 AND digest = $2",
    );
    if again.bind(mount.uid).bind(&pin.digest).execute(&mut *connection).await?.rows_affected() > 0
    {
        return Ok(());
    }
    let new = query("INSERT INTO pins VALUES ($1, $2, $3, $4)").bind(mount.uid).bind(&pin.digest);
    new.bind(Proto(pin.clone())).bind(mount.has_copies()).execute(&mut *connection).await?;
    let length = manifest.metadata().map_err(refuse)?.len();
    for (number, start) in (0_i32..).zip((0..length).step_by(PART_BYTES as usize)) {
        let mut data = vec![0; PART_BYTES.min(length - start) as usize];
        manifest.read_exact_at(&mut data, start).map_err(refuse)?;
        let part = query("INSERT INTO manifest_parts VALUES ($1, $2, $3, $4)").bind(mount.uid);
        part.bind(&pin.digest).bind(number).bind(data).execute(&mut *connection).await?;
    }
    Ok(())
}

/// Those whose digests begin with `start`, the current one first.
pub async fn list(pool: &PgPool, mount: MountUid, start: &str, most: u64) -> Result<Vec<Pin>> {
    let listed = query_as::<_, Row>(
        "SELECT * FROM pins WHERE mount_uid = $1 AND starts_with(digest, $2)
         ORDER BY create_time DESC LIMIT $3",
    );
    let rows = listed.bind(mount).bind(start).bind(most.cast_signed()).fetch_all(pool).await?;
    Ok(rows.into_iter().map(Pin::from).collect())
}

pub async fn current(pool: &PgPool, mounts: &[MountUid]) -> Result<Vec<(MountUid, Pin)>> {
    let found = query_as::<_, Row>(
        "SELECT DISTINCT ON (mount_uid) * FROM pins WHERE mount_uid = ANY($1)
         ORDER BY mount_uid, create_time DESC",
    );
    let rows = found.bind(mounts).fetch_all(pool).await?;
    Ok(rows.into_iter().map(|row| (row.mount_uid, row.into())).collect())
}

/// A manifest's bytes. It keeps no connection between two parts.
pub fn parts(pool: PgPool, mount: MountUid, digest: String) -> BoxStream<'static, Result<Vec<u8>>> {
    let next = move |number: i32| {
        let part = query_scalar(
            "SELECT data FROM manifest_parts WHERE (mount_uid, digest, number) = ($1, $2, $3)",
        );
        let (part, pool) = (part.bind(mount).bind(digest.clone()).bind(number), pool.clone());
        async move { Ok(part.fetch_optional(&pool).await?.map(|data| (data, number + 1))) }
    };
    stream::try_unfold(0, next).boxed()
}

pub async fn with_copies(pool: &PgPool, tenant: TenantUid) -> Result<Vec<(MountUid, String)>> {
    let found = query_as(
        "SELECT mount_uid, digest FROM pins JOIN mounts ON uid = mount_uid WHERE tenant_uid = $1 AND copied",
    );
    Ok(found.bind(tenant).fetch_all(pool).await?)
}

pub async fn ask_for_sweep(executor: impl PgExecutor<'_>, tenant: TenantUid) -> Result<()> {
    let asked = query(
        "INSERT INTO sweeps VALUES ($1) ON CONFLICT (tenant_uid) DO UPDATE SET asked = sweeps.asked + 1",
    );
    asked.bind(tenant).execute(executor).await?;
    Ok(())
}

pub async fn sweeps(pool: &PgPool) -> Result<Vec<TenantUid>> {
    Ok(query_scalar("SELECT tenant_uid FROM sweeps").fetch_all(pool).await?)
}

/// How often a sweep has been asked for, if one is owed.
pub async fn sweep_asked(pool: &PgPool, tenant: TenantUid) -> Result<Option<i64>> {
    Ok(query_scalar("SELECT asked FROM sweeps WHERE tenant_uid = $1")
        .bind(tenant)
        .fetch_optional(pool)
        .await?)
}

/// One is still owed if it has been asked for again meanwhile.
pub async fn end_sweep(pool: &PgPool, tenant: TenantUid, asked: i64) -> Result<()> {
    query("DELETE FROM sweeps WHERE tenant_uid = $1 AND asked = $2")
        .bind(tenant)
        .bind(asked)
        .execute(pool)
        .await?;
    Ok(())
}
