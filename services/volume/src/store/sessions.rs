//! Each volume's latest session. A start may close its gate with no lock, so every other change says
//! which revision it follows.

use berth_api::{mesh::v1::Gate, policy::v1::Scope};
use berth_service::uid::VolumeUid;
use berth_store::{Proto, Result};
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, query, query_as, query_scalar};
use time::OffsetDateTime;
use uuid::Uuid;

use crate::error::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "session_state", rename_all = "lowercase")]
pub enum State {
    Briefing,
    Open,
    Ended,
}

#[derive(Clone, Debug, FromRow)]
pub struct Session {
    pub volume_uid: VolumeUid,
    pub uid: Uuid,
    pub state: State,
    pub sandbox_id: String,
    pub handoff: String,
    pub begin_time: OffsetDateTime,
    pub steps: i32,
    /// Only a caller outside the sandbox can lift it, so it may outlast the session.
    pub scope: Option<Proto<Scope>>,
    pub own_scope: Option<Proto<Scope>>,
    pub seeding: bool,
    pub revision: i64,
    pub told: i64,
}

impl Session {
    pub fn gate(&self) -> Gate {
        Gate {
            revision: self.revision.cast_unsigned(),
            briefing: self.state == State::Briefing,
            open: self.state == State::Open,
            scopes: self.scope.iter().chain(&self.own_scope).map(|scope| scope.0.clone()).collect(),
            seed: if self.seeding { self.handoff.clone() } else { String::new() },
        }
    }
}

pub async fn get(executor: impl PgExecutor<'_>, volume: VolumeUid) -> Result<Option<Session>> {
    let found = query_as("SELECT * FROM sessions WHERE volume_uid = $1");
    Ok(found.bind(volume).fetch_optional(executor).await?)
}

/// Stores it under a new revision. That follows the clock, so that it also rises after a recovery of
/// the database from a backup.
pub async fn put(executor: impl PgExecutor<'_>, session: &Session) -> Result<Session> {
    let stored = query_as(
        "INSERT INTO sessions VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10,
             greatest($11 + 1, (extract(epoch FROM now()) * 1000)::bigint))
         ON CONFLICT (volume_uid) DO UPDATE SET uid = $2, state = $3, sandbox_id = $4, handoff = $5,
             begin_time = $6, steps = $7, scope = $8, own_scope = $9, seeding = $10,
             revision = excluded.revision
         WHERE sessions.revision = $11 RETURNING *",
    )
    .bind(session.volume_uid)
    .bind(session.uid)
    .bind(session.state)
    .bind(&session.sandbox_id)
    .bind(&session.handoff)
    .bind(session.begin_time)
    .bind(session.steps)
    .bind(&session.scope)
    .bind(&session.own_scope)
    .bind(session.seeding)
    .bind(session.revision);
    Ok(stored.fetch_optional(executor).await?.ok_or(Refusal::Overtaken)?)
}

pub async fn count_step(connection: &mut PgConnection, volume: VolumeUid) -> Result<()> {
    query("UPDATE sessions SET steps = steps + 1 WHERE volume_uid = $1")
        .bind(volume)
        .execute(connection)
        .await?;
    Ok(())
}

pub async fn mark_told(pool: &PgPool, session: &Session) -> Result<()> {
    let marked = query("UPDATE sessions SET told = greatest(told, $2) WHERE volume_uid = $1");
    marked.bind(session.volume_uid).bind(session.revision).execute(pool).await?;
    Ok(())
}

/// Some volumes whose gates or steps were cut off.
pub async fn unsettled(pool: &PgPool) -> Result<Vec<VolumeUid>> {
    let found = query_scalar(
        "SELECT * FROM (SELECT volume_uid FROM sessions WHERE told < revision OR seeding
             UNION SELECT volume_uid FROM steps WHERE NOT done AND NOT failed) AS cut_off
         ORDER BY random() LIMIT 100",
    );
    Ok(found.fetch_all(pool).await?)
}
