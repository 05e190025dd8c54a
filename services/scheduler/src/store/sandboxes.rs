//! Whoever changes a row holds its lock, unless the function says otherwise.

use berth_api::{
    Fault, common::v1::Machine, limits, mesh::v1::Source, name::Kind, scheduler::v1::Ending,
};
use berth_service::{
    Tenant,
    uid::{ImageUid, OperationUid, SandboxUid, SnapshotUid, TenantUid, VolumeUid},
};
use berth_store::{Labels, Page, Proto, Result, unique};
use serde::{Deserialize, Serialize};
use sqlx::{FromRow, PgConnection, PgPool, query, query_as, query_scalar, types::Json};
use time::OffsetDateTime;

use crate::error::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "sandbox_state", rename_all = "lowercase")]
pub enum State {
    Creating,
    Starting,
    Running,
    Stopping,
    Stopped,
    Restoring,
    Deleting,
}

/// What a transitional state has yet to do. It is stored as JSON, so variants and fields may be
/// added and never changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plan {
    Start,
    Stop {
        was_running: bool,
    },
    Create {
        image: ImageUid,
        new_volume: bool,
    },
    /// With `capture`, the snapshot is an automatic one that may not have been taken yet.
    Fork {
        snapshot: SnapshotUid,
        capture: bool,
    },
    Restore {
        snapshot: SnapshotUid,
        was_running: bool,
    },
    Delete {
        with_volume: bool,
    },
}

impl Plan {
    fn state(&self) -> State {
        match self {
            Self::Start => State::Starting,
            Self::Stop { .. } => State::Stopping,
            Self::Create { .. } | Self::Fork { .. } => State::Creating,
            Self::Restore { .. } => State::Restoring,
            Self::Delete { .. } => State::Deleting,
        }
    }
}

#[derive(Debug, FromRow)]
pub struct Sandbox {
    pub uid: SandboxUid,
    pub tenant_uid: TenantUid,
    pub tenant_id: String,
    pub id: String,
    pub labels: Labels,
    pub host: String,
    pub machine: Proto<Machine>,
    pub volume_uid: VolumeUid,
    pub volume_id: String,
    pub state: State,
    #[sqlx(try_from = "i64")]
    pub revision: u64,
    pub operation: OperationUid,
    /// There is one exactly when the state is transitional.
    pub plan: Option<Json<Plan>>,
    pub source: Option<Proto<Source>>,
    pub last_ending: Option<Proto<Ending>>,
    pub create_time: OffsetDateTime,
    pub update_time: OffsetDateTime,
}

/// What the sandboxes of one create or fork have in common.
pub struct Template {
    pub host: String,
    pub machine: Machine,
    pub plan: Plan,
    pub source: Option<Source>,
    /// `None` gives each a new volume with its own id.
    pub volume: Option<(VolumeUid, String)>,
}

pub async fn get(pool: &PgPool, uid: SandboxUid) -> Result<Option<Sandbox>> {
    Ok(query_as("SELECT * FROM sandboxes WHERE uid = $1").bind(uid).fetch_optional(pool).await?)
}

pub async fn find(pool: &PgPool, tenant: TenantUid, id: &str) -> Result<Sandbox> {
    let found = query_as("SELECT * FROM sandboxes WHERE tenant_uid = $1 AND id = $2");
    let found = found.bind(tenant).bind(id).fetch_optional(pool).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Sandbox, id))?)
}

pub async fn list(pool: &PgPool, tenant: TenantUid, page: &Page) -> Result<Vec<Sandbox>> {
    let listed = query_as(
        "SELECT * FROM sandboxes WHERE uid > $1 AND labels @> $2 AND tenant_uid = $4
         ORDER BY uid LIMIT $3",
    );
    Ok(page.bind(listed).bind(tenant).fetch_all(pool).await?)
}

pub async fn made_by(pool: &PgPool, creation: OperationUid) -> Result<Vec<SandboxUid>> {
    let made = query_scalar("SELECT uid FROM sandboxes WHERE creation = $1 ORDER BY uid");
    Ok(made.bind(creation).fetch_all(pool).await?)
}

pub async fn unsettled(pool: &PgPool) -> Result<Vec<SandboxUid>> {
    let stale = query_scalar(
        "SELECT uid FROM sandboxes WHERE state NOT IN ('running', 'stopped')
         AND update_time < now() - interval '2s' ORDER BY random() LIMIT 100",
    );
    Ok(stale.fetch_all(pool).await?)
}

pub async fn insert(
    connection: &mut PgConnection,
    tenant: &Tenant,
    id: &str,
    labels: &limits::Labels,
    operation: OperationUid,
    template: &Template,
) -> Result<SandboxUid> {
    let (volume_uid, volume_id) =
        template.volume.clone().unwrap_or_else(|| (VolumeUid::generate(), id.into()));
    query_scalar(
        "INSERT INTO sandboxes (uid, tenant_uid, tenant_id, id, labels, host, machine, volume_uid,
             volume_id, creation, operation, plan, source, state)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $10, $11, $12, 'creating') RETURNING uid",
    )
    .bind(SandboxUid::generate())
    .bind(tenant.uid)
    .bind(&tenant.id)
    .bind(id)
    .bind(Json(labels))
    .bind(&template.host)
    .bind(Proto(template.machine.clone()))
    .bind(volume_uid)
    .bind(volume_id)
    .bind(operation)
    .bind(Json(&template.plan))
    .bind(template.source.clone().map(Proto))
    .fetch_one(connection)
    .await
    .map_err(unique(Kind::Sandbox, id))
}

/// Records an intent, if the row is still as `seen`.
pub async fn intend(
    connection: &mut PgConnection,
    seen: &Sandbox,
    operation: OperationUid,
    plan: &Plan,
) -> Result<Sandbox> {
    let intended = query_as(
        "UPDATE sandboxes SET operation = $4, state = $5, plan = $6, revision = revision + 1,
             update_time = now()
         WHERE uid = $1 AND revision = $2 AND state = $3 RETURNING *",
    );
    let intended = unchanged(intended, seen).bind(operation).bind(plan.state()).bind(Json(plan));
    Ok(intended.fetch_optional(connection).await?.ok_or(Refusal::Overtaken)?)
}

/// Records that a sandbox is `Running` or `Stopped`, if the row is still as `seen`.
pub async fn arrive(
    executor: impl sqlx::PgExecutor<'_>,
    seen: &Sandbox,
    state: State,
    ending: Option<Ending>,
) -> Result<Sandbox> {
    let arrived = query_as(
        "UPDATE sandboxes SET state = $4, last_ending = coalesce($5, last_ending), plan = NULL,
             source = NULL, update_time = now()
         WHERE uid = $1 AND revision = $2 AND state = $3 RETURNING *",
    );
    let arrived = unchanged(arrived, seen).bind(state).bind(ending.map(Proto));
    Ok(arrived.fetch_optional(executor).await?.ok_or(Refusal::Overtaken)?)
}

/// A restart of Postgres frees a lock without telling its holder, so the lock alone is not enough.
fn unchanged<'q>(query: Change<'q>, seen: &Sandbox) -> Change<'q> {
    query.bind(seen.uid).bind(seen.revision.cast_signed()).bind(seen.state)
}

type Change<'q> = sqlx::query::QueryAs<'q, sqlx::Postgres, Sandbox, sqlx::postgres::PgArguments>;

pub async fn set_source(
    connection: &mut PgConnection,
    uid: SandboxUid,
    source: Source,
) -> Result<()> {
    let set = query("UPDATE sandboxes SET source = $2 WHERE uid = $1");
    set.bind(uid).bind(Proto(source)).execute(connection).await?;
    Ok(())
}

pub async fn set_machine(
    connection: &mut PgConnection,
    uid: SandboxUid,
    machine: Machine,
) -> Result<()> {
    let set = query("UPDATE sandboxes SET machine = $2 WHERE uid = $1");
    set.bind(uid).bind(Proto(machine)).execute(connection).await?;
    Ok(())
}

pub async fn set_labels(
    connection: &mut PgConnection,
    uid: SandboxUid,
    labels: Option<&limits::Labels>,
) -> Result<()> {
    let set = query(
        "UPDATE sandboxes SET labels = coalesce($2, labels), update_time = now() WHERE uid = $1",
    );
    set.bind(uid).bind(labels.map(Json)).execute(connection).await?;
    Ok(())
}

/// Needs no lock: it raises the revision, which any other change then notices. The old
/// `update_time` is kept, so that the reconciler takes them at once.
pub async fn restart_missing(
    pool: &PgPool,
    host: &str,
    running: &[SandboxUid],
    ending: Ending,
) -> Result<()> {
    query(
        "UPDATE sandboxes SET state = 'starting', plan = $3, last_ending = $4,
             revision = revision + 1, operation = gen_random_uuid()
         WHERE host = $1 AND state = 'running' AND uid <> ALL($2)",
    )
    .bind(host)
    .bind(running)
    .bind(Json(Plan::Start))
    .bind(Proto(ending))
    .execute(pool)
    .await?;
    Ok(())
}

pub async fn delete(pool: &PgPool, uid: SandboxUid) -> Result<()> {
    query("DELETE FROM sandboxes WHERE uid = $1").bind(uid).execute(pool).await?;
    Ok(())
}
