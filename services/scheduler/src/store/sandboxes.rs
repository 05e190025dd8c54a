//! Whoever changes a row holds its lock, unless the function says otherwise.

use berth_api::{
    Fault,
    common::v1::Runtime,
    common::v1::{Machine, Recovery, SavedMemory},
    limits,
    mesh::v1::Source,
    name::Kind,
    scheduler::v1::{Carried, Ending},
};
use berth_service::{
    Tenant,
    uid::{OperationUid, SandboxUid, TenantUid, VolumeUid},
};
use berth_store::{Labels, Page, Proto, Result, unique};
use sqlx::{FromRow, PgConnection, PgPool, query, query_as, query_scalar, types::Json};
use time::OffsetDateTime;

pub use super::state::{Binding, Move, Plan, Rest, State};
use crate::{error::Refusal, lifecycle::clocks, quota::Usage};

/// A statement that gives a [`Sandbox`], whose columns go between its two parts.
macro_rules! row {
    ($before:expr, $after:literal) => {
        concat!(
            $before,
            " *, (SELECT lost FROM hosts WHERE hosts.id = host) AS host_lost,
             EXISTS (SELECT FROM tenants WHERE tenants.uid = tenant_uid AND quota IS NOT NULL)
                 AS has_quota ",
            $after
        )
    };
}

#[derive(Clone, Debug, FromRow)]
pub struct Sandbox {
    pub uid: SandboxUid,
    pub tenant_uid: TenantUid,
    pub tenant_id: String,
    pub has_quota: bool,
    pub id: String,
    pub labels: Labels,
    pub host: String,
    pub host_lost: bool,
    /// Its files were in a pool that its host no longer has.
    pub stranded: bool,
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
    pub last_recovery: Option<Proto<Recovery>>,
    /// What its latest fork or restore carried over.
    pub carried: Option<Proto<Carried>>,
    pub expire_time: Option<OffsetDateTime>,
    /// When a caller was last told which writes to its data mounts are not stored.
    pub told_time: Option<OffsetDateTime>,
    pub create_time: OffsetDateTime,
    pub update_time: OffsetDateTime,
}

impl Sandbox {
    pub fn runtime(&self) -> Runtime {
        self.machine.0.runtime().or_gvisor()
    }

    /// Running or saved.
    pub fn has_processes(&self) -> bool {
        matches!(self.state, State::Running | State::Paused)
    }

    /// The state of a sandbox with nothing planned.
    pub fn rest(&self) -> Rest {
        Rest::of(self.has_processes(), self.state == State::Paused)
    }

    /// Its host cannot give its files.
    pub fn is_cut_off(&self) -> bool {
        self.host_lost || self.stranded
    }

    /// What it takes of its tenant's quota, if `plan` gives it processes.
    pub fn usage_under(&self, plan: &Plan) -> Option<Usage> {
        let saved = self.source.as_ref().filter(|source| source.0.with_memory);
        let machine = match (plan, saved.and_then(|source| source.0.machine.as_ref())) {
            (Plan::Move(way), _) => return self.usage_under(way.then.as_deref()?),
            (Plan::Restore { .. }, Some(saved)) => saved,
            (Plan::Start | Plan::Resume | Plan::Restore { was_running: true, .. }, _) => {
                &self.machine.0
            }
            _ => return None,
        };
        Some(Usage::of(machine))
    }

    pub fn memory_to_restore(&self) -> Option<SavedMemory> {
        self.source.as_ref().filter(|source| source.0.with_memory)?.0.memory.clone()
    }
}

/// What the sandboxes of one create or fork have in common.
pub struct Template {
    pub machine: Machine,
    pub plan: Plan,
    pub source: Option<Source>,
    /// `None` gives each a new volume with its own id.
    pub volume: Option<(VolumeUid, String)>,
}

pub async fn get(pool: &PgPool, uid: SandboxUid) -> Result<Option<Sandbox>> {
    Ok(query_as(row!("SELECT", "FROM sandboxes WHERE uid = $1"))
        .bind(uid)
        .fetch_optional(pool)
        .await?)
}

pub async fn find(pool: &PgPool, tenant: TenantUid, id: &str) -> Result<Sandbox> {
    let found = query_as(row!("SELECT", "FROM sandboxes WHERE tenant_uid = $1 AND id = $2"));
    let found = found.bind(tenant).bind(id).fetch_optional(pool).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Sandbox, id))?)
}

pub async fn list(pool: &PgPool, tenant: TenantUid, page: &Page) -> Result<Vec<Sandbox>> {
    let listed = query_as(row!(
        "SELECT",
        "FROM sandboxes WHERE uid > $1 AND labels @> $2 AND tenant_uid = $4
         ORDER BY uid LIMIT $3"
    ));
    // Which index serves depends on the labels. A kept plan would read all of theirs even for none.
    Ok(page.bind(listed).bind(tenant).persistent(false).fetch_all(pool).await?)
}

pub async fn made_by(pool: &PgPool, creation: OperationUid) -> Result<Vec<SandboxUid>> {
    let made = query_scalar("SELECT uid FROM sandboxes WHERE creation = $1 ORDER BY uid");
    Ok(made.bind(creation).fetch_all(pool).await?)
}

pub async fn get_expired(pool: &PgPool, uid: SandboxUid) -> Result<Option<Sandbox>> {
    let found = query_as(row!(
        "SELECT",
        "FROM sandboxes WHERE uid = $1 AND expire_time <= now() AND plan IS NULL"
    ));
    Ok(found.bind(uid).fetch_optional(pool).await?)
}

/// Also notes `operation` as a holder. A cordon of `host` either waits for the commit, or came first
/// and fails this.
pub async fn insert(
    connection: &mut PgConnection,
    tenant: &Tenant,
    id: &str,
    labels: &limits::Labels,
    operation: OperationUid,
    template: &Template,
    host: &str,
) -> Result<Sandbox> {
    let usage = Usage::of(&template.machine);
    let (volume_uid, volume_id) =
        template.volume.clone().unwrap_or_else(|| (VolumeUid::generate(), id.into()));
    let inserted = query_as(row!(
        "WITH holder AS (INSERT INTO holders VALUES ($10) ON CONFLICT DO NOTHING)
         INSERT INTO sandboxes (uid, tenant_uid, tenant_id, id, labels, host, machine,
             volume_uid, volume_id, creation, operation, plan, source, carried, state,
             policy_uid, micro_cpus, memory_bytes, mount_uids)
         SELECT $1, $2, $3, $4, $5, id, $7, $8, $9, $10, $10, $11, $12, $13, 'creating',
             nullif($14, '')::uuid, $15, $16, $17
         FROM hosts WHERE id = $6 AND NOT (cordoned OR lost OR stranding) FOR KEY SHARE
         RETURNING",
        ""
    ))
    .bind(SandboxUid::generate())
    .bind(tenant.uid)
    .bind(&tenant.id)
    .bind(id)
    .bind(Json(labels))
    .bind(host)
    .bind(Proto(template.machine.clone()))
    .bind(volume_uid)
    .bind(volume_id)
    .bind(operation)
    .bind(Json(&template.plan))
    .bind(template.source.clone().map(Proto))
    .bind(template.source.as_ref().map(Carried::all_of).map(Proto))
    .bind(&template.machine.policy_uid)
    .bind(usage.micro_cpus.cast_signed())
    .bind(usage.memory_bytes.cast_signed())
    .bind(mount_uids(&template.machine))
    .fetch_optional(connection);
    let inserted = inserted.await.map_err(unique(Kind::Sandbox, id))?;
    Ok(inserted.ok_or_else(|| Refusal::HostClosed(host.into()))?)
}

/// Records an intent, if the row is still as `seen`. Until it arrives, the sandbox takes of its
/// tenant's quota the more of what it had and what it will have.
pub async fn intend(
    executor: impl sqlx::PgExecutor<'_>,
    seen: &Sandbox,
    operation: OperationUid,
    plan: &Plan,
    ending: Option<Ending>,
) -> Result<Sandbox> {
    let intended = query_as(row!(
        "UPDATE sandboxes SET operation = $4, state = $5, plan = $6, revision = revision + 1,
             last_ending = coalesce($7, last_ending), outdated = false, update_time = now(),
             micro_cpus = greatest(micro_cpus, $8), memory_bytes = greatest(memory_bytes, $9)
         WHERE uid = $1 AND revision = $2 AND state = $3 RETURNING",
        ""
    ));
    let intended = unchanged(intended, seen).bind(operation).bind(plan.state()).bind(Json(plan));
    let usage = seen.usage_under(plan);
    Ok(intended
        .bind(ending.map(Proto))
        .bind(usage.map(|usage| usage.micro_cpus.cast_signed()))
        .bind(usage.map(|usage| usage.memory_bytes.cast_signed()))
        .fetch_optional(executor)
        .await?
        .ok_or(Refusal::Overtaken)?)
}

/// Records that a sandbox is `Running`, `Paused` or `Stopped`, if the row is still as `seen`. Its
/// clocks run from when it has processes until it has none.
pub async fn arrive(
    executor: impl sqlx::PgExecutor<'_>,
    seen: &Sandbox,
    state: State,
    ending: Option<Ending>,
) -> Result<Sandbox> {
    let arrived = query_as(row!(
        "UPDATE sandboxes SET state = $4, last_ending = coalesce($5, last_ending), plan = NULL,
             source = NULL, update_time = now(), micro_cpus = $8, memory_bytes = $9,
             expire_time = CASE WHEN $4 <> 'stopped'
                 THEN coalesce(expire_time, now() + make_interval(secs => $6)) END,
             snapshot_time = CASE WHEN $4 <> 'stopped'
                 THEN coalesce(snapshot_time, now() + make_interval(secs => $7)) END
         WHERE uid = $1 AND revision = $2 AND state = $3 RETURNING",
        ""
    ));
    let arrived = unchanged(arrived, seen).bind(state).bind(ending.map(Proto));
    let [time_limit, interval] = clocks(&seen.machine.0);
    let usage = if state == State::Running { Usage::of(&seen.machine.0) } else { Usage::default() };
    let arrived = arrived.bind(time_limit).bind(interval);
    let arrived =
        arrived.bind(usage.micro_cpus.cast_signed()).bind(usage.memory_bytes.cast_signed());
    Ok(arrived.fetch_optional(executor).await?.ok_or(Refusal::Overtaken)?)
}

pub async fn note_told(pool: &PgPool, uid: SandboxUid) -> Result<()> {
    query("UPDATE sandboxes SET told_time = now() WHERE uid = $1").bind(uid).execute(pool).await?;
    Ok(())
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
    carried: Carried,
) -> Result<()> {
    let set = query("UPDATE sandboxes SET source = $2, carried = $3 WHERE uid = $1");
    set.bind(uid).bind(Proto(source)).bind(Proto(carried)).execute(connection).await?;
    Ok(())
}

pub async fn set_machine(
    connection: &mut PgConnection,
    uid: SandboxUid,
    machine: &Machine,
) -> Result<()> {
    let set = query(
        "UPDATE sandboxes SET machine = $2, policy_uid = nullif($3, '')::uuid, mount_uids = $4
         WHERE uid = $1",
    );
    set.bind(uid)
        .bind(Proto(machine.clone()))
        .bind(&machine.policy_uid)
        .bind(mount_uids(machine))
        .execute(connection)
        .await?;
    Ok(())
}

fn mount_uids(machine: &Machine) -> Vec<&str> {
    machine.mounts.iter().map(|mount| &*mount.mount_uid).collect()
}

/// `restarts` says which of its [`clocks`] count from now.
pub async fn update(
    connection: &mut PgConnection,
    uid: SandboxUid,
    labels: Option<&limits::Labels>,
    machine: &Machine,
    restarts: [bool; 2],
) -> Result<()> {
    let set = query(
        "UPDATE sandboxes SET labels = coalesce($2, labels), machine = $3, update_time = now(),
             policy_uid = nullif($6, '')::uuid,
             rebound = rebound OR policy_uid IS DISTINCT FROM nullif($6, '')::uuid,
             expire_time = CASE WHEN $4[1] AND state <> 'stopped'
                 THEN now() + make_interval(secs => $5[1]) ELSE expire_time END,
             snapshot_time = CASE WHEN $4[2] AND state <> 'stopped'
                 THEN now() + make_interval(secs => $5[2]) ELSE snapshot_time END
         WHERE uid = $1",
    );
    let set = set.bind(uid).bind(labels.map(Json)).bind(Proto(machine.clone()));
    set.bind(restarts).bind(clocks(machine)).bind(&machine.policy_uid).execute(connection).await?;
    Ok(())
}

/// Keeps its policy for forks of its snapshots, if those may name another.
pub async fn delete(pool: &PgPool, sandbox: &Sandbox) -> Result<()> {
    let deleted = query(
        "WITH gone AS (DELETE FROM sandboxes WHERE uid = $1 RETURNING tenant_uid, rebound)
         INSERT INTO last_bindings (tenant_uid, sandbox_uid, policy_id, policy_uid)
         SELECT tenant_uid, $1, $2, $3 FROM gone JOIN tenants ON uid = tenant_uid WHERE rebound",
    );
    let Binding { id, uid } = Binding::of(&sandbox.machine.0);
    deleted.bind(sandbox.uid).bind(id).bind(uid).execute(pool).await?;
    Ok(())
}

/// Needs no lock: nothing else changes that column.
pub async fn rename_volume(pool: &PgPool, uid: SandboxUid, volume_id: &str) -> Result<()> {
    let renamed = query("UPDATE sandboxes SET volume_id = $2 WHERE uid = $1");
    renamed.bind(uid).bind(volume_id).execute(pool).await?;
    Ok(())
}
