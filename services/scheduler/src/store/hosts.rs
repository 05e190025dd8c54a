//! Hosts. A transaction that needs a host's row and a sandbox's locks the host's first.

use std::time::Duration;

use berth_api::{
    Fault,
    common::v1::{Engine, Runtime},
    limits,
    mesh::v1::Engines,
    name::Kind,
};
use berth_service::uid::HostUid;
use berth_store::{Labels, Page, Proto, Result};
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, query, query_as, query_scalar, types::Json};
use time::OffsetDateTime;

#[derive(Debug, FromRow)]
pub struct Host {
    pub uid: HostUid,
    pub id: String,
    pub address: String,
    #[sqlx(flatten)]
    pub traits: Traits,
    pub pool_uid: String,
    /// While it is stranding, the pool that it had.
    pub lost_pool: String,
    pub draining: bool,
    pub drained: bool,
    pub drain_failure: Option<Json<DrainFailure>>,
    pub create_time: OffsetDateTime,
}

/// What placement asks of a host's row.
#[derive(Clone, Debug, Default, FromRow)]
pub struct Traits {
    pub labels: Labels,
    #[sqlx(try_from = "i32")]
    pub cpus: u32,
    #[sqlx(try_from = "i64")]
    pub memory_bytes: u64,
    pub engines: Option<Proto<Engines>>,
    /// This and the next are gVisor's, and count only if there are no `engines`.
    pub runtime_version: String,
    /// Sorted. Empty if its agent did not say.
    pub cpu_features: Vec<String>,
    /// Zero if its agent did not say.
    #[sqlx(try_from = "i32")]
    pub max_sandboxes: u32,
    pub durable: bool,
    pub policies: bool,
    pub mount_drivers: Vec<i32>,
    pub cordoned: bool,
    pub lost: bool,
    pub stranding: bool,
}

impl Traits {
    /// The version of a runtime and the CPU features that it has, if the host has it.
    pub fn engine(&self, runtime: Runtime) -> Option<(&str, &[String])> {
        let Some(Proto(engines)) = &self.engines else {
            return (runtime == Runtime::Gvisor)
                .then_some((&self.runtime_version, &self.cpu_features));
        };
        let engine = engines.all.iter().find(|engine| engine.runtime() == runtime)?;
        Some((&engine.version, &engine.cpu_features))
    }

    pub fn all_engines(&self) -> Vec<Engine> {
        let (runtime, version) = (Runtime::Gvisor.into(), self.runtime_version.clone());
        let only = || {
            vec![Engine {
                runtime,
                version,
                cpu_features: self.cpu_features.clone(),
                ..Engine::default()
            }]
        };
        self.engines.as_ref().map_or_else(only, |engines| engines.0.all.clone())
    }
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct DrainFailure {
    pub reason: String,
    pub message: String,
}

#[derive(FromRow)]
pub struct Counted {
    #[sqlx(flatten)]
    pub host: Host,
    #[sqlx(try_from = "i64")]
    pub sandboxes: u32,
}

pub struct Registration {
    pub id: String,
    pub labels: limits::Labels,
    pub address: String,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub engines: Option<Engines>,
    pub runtime_version: String,
    pub pool_uid: String,
    pub max_sandboxes: u32,
    pub cpu_features: Vec<String>,
    pub durable: bool,
    pub policies: bool,
    pub mount_drivers: Vec<i32>,
}

pub async fn get(pool: &PgPool, id: &str) -> Result<Option<Host>> {
    Ok(query_as("SELECT * FROM hosts WHERE id = $1").bind(id).fetch_optional(pool).await?)
}

pub async fn find(pool: &PgPool, id: &str) -> Result<Host> {
    Ok(get(pool, id).await?.ok_or_else(|| Fault::not_found(Kind::Host, id))?)
}

/// Keeps the host from being declared lost, and its sandboxes from being given up or moved as lost.
pub async fn lock(connection: &mut PgConnection, id: &str) -> Result<Option<Host>> {
    let locked = query_as("SELECT * FROM hosts WHERE id = $1 FOR NO KEY UPDATE");
    Ok(locked.bind(id).fetch_optional(connection).await?)
}

pub async fn find_counted(pool: &PgPool, id: &str) -> Result<Counted> {
    let found = query_as(
        "SELECT *, (SELECT count(*) FROM sandboxes WHERE host = hosts.id) AS sandboxes
         FROM hosts WHERE id = $1",
    );
    let found = found.bind(id).fetch_optional(pool).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Host, id))?)
}

pub async fn list(pool: &PgPool, page: &Page) -> Result<Vec<Counted>> {
    let listed = query_as(
        "SELECT *, (SELECT count(*) FROM sandboxes WHERE host = hosts.id) AS sandboxes
         FROM hosts WHERE uid > $1 AND labels @> $2 ORDER BY uid LIMIT $3",
    );
    Ok(page.bind(listed).fetch_all(pool).await?)
}

/// Gives it `grace` to ask for its first lease. Returns whether it is stranding.
pub async fn register(
    connection: &mut PgConnection,
    host: &Registration,
    new_pool: bool,
    grace: Duration,
) -> Result<bool> {
    let registered = query_scalar(
        "INSERT INTO hosts (uid, id, labels, address, cpus, memory_bytes, runtime_version, pool_uid,
             max_sandboxes, cpu_features, durable, policies, mount_drivers, leased_until,
                            engines)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $14, $15,
             now() + make_interval(secs => $12), $16)
         ON CONFLICT (id) DO UPDATE
         SET labels = $3, address = $4, cpus = $5, memory_bytes = $6, runtime_version = $7,
             pool_uid = coalesce(nullif($8, ''), hosts.pool_uid), max_sandboxes = $9,
             cpu_features = $10, durable = $11, policies = $14, mount_drivers = $15,
             engines = $16, free_bytes = NULL, lost = false,
             leased_until = greatest(hosts.leased_until, excluded.leased_until),
             stranding = hosts.stranding OR $13,
             lost_pool = CASE WHEN hosts.stranding THEN hosts.lost_pool ELSE hosts.pool_uid END
         RETURNING stranding",
    )
    .bind(HostUid::generate())
    .bind(&host.id)
    .bind(Json(&host.labels))
    .bind(&host.address)
    .bind(i32::try_from(host.cpus).unwrap_or(i32::MAX))
    .bind(i64::try_from(host.memory_bytes).unwrap_or(i64::MAX))
    .bind(&host.runtime_version)
    .bind(&host.pool_uid)
    .bind(i32::try_from(host.max_sandboxes).unwrap_or(i32::MAX))
    .bind(&host.cpu_features)
    .bind(host.durable)
    .bind(grace.as_secs_f64())
    .bind(new_pool)
    .bind(host.policies)
    .bind(&host.mount_drivers)
    .bind(host.engines.clone().map(Proto));
    Ok(registered.fetch_one(connection).await?)
}

/// Does nothing if the host has had yet another pool since `seen`.
pub async fn end_stranding(pool: &PgPool, seen: &Host) -> Result<()> {
    let ended = query("UPDATE hosts SET stranding = false WHERE uid = $1 AND pool_uid = $2");
    ended.bind(seen.uid).bind(&seen.pool_uid).execute(pool).await?;
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Cordon,
    Uncordon,
    Drain,
}

/// Waits for whoever is putting a sandbox on the host, so that a drain misses none.
pub async fn order(connection: &mut PgConnection, id: &str, order: Order) -> Result<()> {
    let locked = query("SELECT FROM hosts WHERE id = $1 FOR UPDATE").bind(id);
    if locked.execute(&mut *connection).await?.rows_affected() == 0 {
        return Err(Fault::not_found(Kind::Host, id).into());
    }
    let set = query(
        "UPDATE hosts SET cordoned = $2, draining = $2 AND (draining OR $3),
             drained = drained AND $2 AND NOT $3,
             drain_failure = CASE WHEN $2 AND NOT $3 THEN drain_failure END
         WHERE id = $1",
    );
    let set = set.bind(id).bind(order != Order::Uncordon).bind(order == Order::Drain);
    set.execute(connection).await?;
    Ok(())
}

/// Does nothing if an uncordon has ended the drain.
pub async fn end_drain(
    executor: impl PgExecutor<'_>,
    uid: HostUid,
    failure: Option<DrainFailure>,
) -> Result<()> {
    let ended = query(
        "UPDATE hosts SET draining = false, drained = $2 IS NULL, drain_failure = $2
         WHERE uid = $1 AND draining",
    );
    ended.bind(uid).bind(failure.map(Json)).execute(executor).await?;
    Ok(())
}

/// False unless it is lost or drained, and no sandbox is on it or on its way there.
pub async fn delete(connection: &mut PgConnection, uid: HostUid) -> Result<bool> {
    let locked = query("SELECT FROM hosts WHERE uid = $1 FOR UPDATE").bind(uid);
    locked.execute(&mut *connection).await?;
    let deleted = query(
        "DELETE FROM hosts WHERE uid = $1 AND (lost OR drained)
             AND NOT EXISTS (SELECT FROM sandboxes WHERE host = hosts.id)
             AND NOT EXISTS (
                 SELECT FROM sandboxes WHERE plan IS NOT NULL AND plan #>> '{move,to}' = hosts.id
             )",
    );
    Ok(deleted.bind(uid).execute(connection).await?.rows_affected() > 0)
}
