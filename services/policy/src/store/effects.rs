//! The ledger. Whoever changes a row has read it for update in the same transaction.

use std::time::Duration;

use berth_api::{Fault, name::Kind};
use berth_service::uid::{TenantUid, VolumeUid};
use berth_store::{Page, Result};
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, query, query_as, query_scalar};
use time::OffsetDateTime;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "effect_state", rename_all = "snake_case")]
pub enum State {
    Pending,
    Granted,
    Denied,
    Sending,
    Answered,
    Unknown,
    Done,
    NotDone,
}

impl State {
    pub fn may_have_happened(self) -> bool {
        matches!(self, Self::Sending | Self::Answered | Self::Unknown | Self::Done)
    }
}

#[derive(Clone, FromRow)]
pub struct Effect {
    pub uid: Uuid,
    pub tenant_uid: TenantUid,
    pub id: String,
    pub lineage_uids: Vec<Uuid>,
    pub identity: Vec<u8>,
    pub fingerprint: Vec<u8>,
    pub state: State,
    pub approval: bool,
    pub workflow_uid: Option<Uuid>,
    pub action: String,
    pub volume_uid: VolumeUid,
    pub sandbox_id: String,
    pub host: String,
    pub attempt_uid: Uuid,
    pub summary: String,
    pub request: Vec<u8>,
    pub answer: Option<Vec<u8>>,
    pub status: i32,
    pub decided_by: String,
    pub create_time: OffsetDateTime,
    pub update_time: OffsetDateTime,
}

/// A query for rows that are only shown. It leaves out their answers, which may have 1 MiB each.
macro_rules! without_answers {
    ($rest:literal) => {
        concat!(
            "SELECT uid, tenant_uid, id, lineage_uids, identity, fingerprint, state, approval,
                 workflow_uid, action, volume_uid, sandbox_id, host, attempt_uid, summary, request,
                 NULL::bytea AS answer, status, decided_by, create_time, update_time
             FROM effects ",
            $rest
        )
    };
}

/// Finds the action that `new` would be, by its name in a workflow or else by its identity, and keeps
/// all others from entering or changing it until the transaction ends. Where joined lineages have
/// several, one that may have happened comes first.
pub async fn hold(connection: &mut PgConnection, new: &Effect) -> Result<Option<Effect>> {
    let turn =
        query("SELECT pg_advisory_xact_lock(hashtext($1::text), hashtext(encode($2, 'hex')))");
    turn.bind(new.tenant_uid).bind(&new.identity).execute(&mut *connection).await?;
    let found = query_as(
        "SELECT * FROM effects WHERE tenant_uid = $1
             AND (identity = $2 AND lineage_uids && $3 OR workflow_uid = $4 AND action = $5)
         ORDER BY state BETWEEN 'sending' AND 'done' DESC,
             (workflow_uid = $4 AND action = $5) IS TRUE DESC, uid
         LIMIT 1 FOR UPDATE",
    );
    let found = found.bind(new.tenant_uid).bind(&new.identity).bind(&new.lineage_uids);
    Ok(found.bind(new.workflow_uid).bind(&new.action).fetch_optional(connection).await?)
}

/// Makes it a workflow's action, though it was sent before that began.
pub async fn adopt(
    connection: &mut PgConnection,
    uid: Uuid,
    workflow: Uuid,
    action: &str,
) -> Result<()> {
    let adopted = query("UPDATE effects SET workflow_uid = $2, action = $3 WHERE uid = $1");
    adopted.bind(uid).bind(workflow).bind(action).execute(connection).await?;
    Ok(())
}

pub async fn find(executor: impl PgExecutor<'_>, tenant: TenantUid, id: &str) -> Result<Effect> {
    let found = query_as("SELECT * FROM effects WHERE tenant_uid = $1 AND id = $2 FOR UPDATE");
    let found = found.bind(tenant).bind(id).fetch_optional(executor).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Effect, id))?)
}

pub async fn of_attempt(
    connection: &mut PgConnection,
    tenant: TenantUid,
    host: &str,
    attempt: Uuid,
) -> Result<Option<Effect>> {
    let found = query_as(
        "SELECT * FROM effects WHERE attempt_uid = $1 AND tenant_uid = $2 AND host = $3 FOR UPDATE",
    );
    Ok(found.bind(attempt).bind(tenant).bind(host).fetch_optional(connection).await?)
}

pub async fn put(connection: &mut PgConnection, effect: &Effect) -> Result<Effect> {
    let stored = query_as(
        "INSERT INTO effects VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15,
             $16, $17, $18, $19)
         ON CONFLICT (uid) DO UPDATE SET lineage_uids = $4, identity = $5, fingerprint = $6, state = $7,
             approval = $8, workflow_uid = $9, action = $10, volume_uid = $11, sandbox_id = $12, host = $13,
             attempt_uid = $14, summary = $15, request = $16, answer = $17, status = $18, decided_by = $19,
             update_time = clock_timestamp()
         RETURNING *",
    )
    .bind(effect.uid)
    .bind(effect.tenant_uid)
    .bind(&effect.id)
    .bind(&effect.lineage_uids)
    .bind(&effect.identity)
    .bind(&effect.fingerprint)
    .bind(effect.state)
    .bind(effect.approval)
    .bind(effect.workflow_uid).bind(&effect.action)
    .bind(effect.volume_uid)
    .bind(&effect.sandbox_id)
    .bind(&effect.host)
    .bind(effect.attempt_uid)
    .bind(&effect.summary)
    .bind(&effect.request)
    .bind(&effect.answer)
    .bind(effect.status)
    .bind(&effect.decided_by);
    Ok(stored.fetch_one(connection).await?)
}

/// How many a ledger has, and how many of those wait for approval.
pub async fn count(connection: &mut PgConnection, lineages: &[Uuid]) -> Result<(i64, i64)> {
    let counted = query_as(
        "SELECT count(*), count(*) FILTER (WHERE state = 'pending') FROM effects WHERE lineage_uids && $1",
    );
    Ok(counted.bind(lineages).fetch_one(connection).await?)
}

/// Effects have no labels, so the page's are empty.
pub async fn list(
    pool: &PgPool,
    tenant: TenantUid,
    lineages: Option<Vec<Uuid>>,
    state: Option<State>,
    page: &Page,
) -> Result<Vec<Effect>> {
    let listed = query_as(without_answers!(
        "WHERE uid > $1 AND '{}'::jsonb @> $2 AND tenant_uid = $4
             AND ($5::uuid[] IS NULL OR lineage_uids && $5) AND ($6::effect_state IS NULL OR state = $6)
         ORDER BY uid LIMIT $3"
    ));
    Ok(page.bind(listed).bind(tenant).bind(lineages).bind(state).fetch_all(pool).await?)
}

/// Those that may have happened, and whose outcome is open or came `since`. With `by`, only its own.
pub async fn crossed(
    pool: &PgPool,
    tenant: TenantUid,
    lineages: &[Uuid],
    since: Option<OffsetDateTime>,
    by: Option<VolumeUid>,
    most: i64,
) -> Result<Vec<Effect>> {
    let found = query_as(without_answers!(
        "WHERE tenant_uid = $1 AND lineage_uids && $2
             AND (state IN ('sending', 'unknown') OR state IN ('answered', 'done') AND update_time >= $3)
             AND volume_uid = coalesce($4, volume_uid)
         ORDER BY uid LIMIT $5"
    ));
    Ok(found.bind(tenant).bind(lineages).bind(since).bind(by).bind(most).fetch_all(pool).await?)
}

/// A workflow's actions that are not known to have happened.
pub async fn open_in(connection: &mut PgConnection, workflow: Uuid) -> Result<Vec<Effect>> {
    let found = query_as(
        "SELECT * FROM effects WHERE workflow_uid = $1 AND state NOT IN ('answered', 'done')",
    );
    Ok(found.bind(workflow).fetch_all(connection).await?)
}

/// Says whether it is still on its way. If so, its next change comes with a notice.
pub async fn mark_awaited(pool: &PgPool, uid: Uuid) -> Result<bool> {
    let marked = query_scalar(
        "UPDATE effects SET awaited = true WHERE uid = $1 RETURNING state = 'sending'",
    );
    Ok(marked.bind(uid).fetch_optional(pool).await?.unwrap_or_default())
}

/// Gives up on the attempts that have been on their way for `lease`.
pub async fn expire(pool: &PgPool, lease: Duration) -> Result<Vec<Effect>> {
    let lapsed = query_as(
        "UPDATE effects SET state = 'unknown', update_time = clock_timestamp()
         WHERE state = 'sending' AND update_time < now() - $1 RETURNING *",
    );
    Ok(lapsed.bind(lease).fetch_all(pool).await?)
}

/// The ids of those that were approved and not yet sent at `time`, which are now unknown.
pub async fn doubt_granted(
    pool: &PgPool,
    tenant: TenantUid,
    time: OffsetDateTime,
) -> Result<Vec<String>> {
    let doubted = query_scalar(
        "UPDATE effects SET state = 'unknown', update_time = clock_timestamp()
         WHERE tenant_uid = $1 AND state = 'granted' AND update_time <= $2 RETURNING id",
    );
    Ok(doubted.bind(tenant).bind(time).fetch_all(pool).await?)
}
