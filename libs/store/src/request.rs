//! Request ids. One is recorded in the transaction that commits its call's intent, so a call has
//! either taken effect and is remembered, or has done nothing.

use berth_api::{Fault, Reason, limits};
use sha2::{Digest, Sha256};
use sqlx::{PgConnection, PgPool};
use uuid::Uuid;

use crate::{Database, Lock, Result};

#[derive(Clone)]
pub struct Request {
    scope: Uuid,
    id: String,
    fingerprint: [u8; 32],
}

/// Whether a call took effect just now, or had before.
pub enum Attempt<T> {
    First(T),
    /// Holds the target that the first attempt recorded.
    Repeat(Uuid),
}

impl<U: From<Uuid>> Attempt<U> {
    pub fn target(self) -> U {
        match self {
            Self::First(target) => target,
            Self::Repeat(target) => target.into(),
        }
    }
}

impl Request {
    /// `scope` is the calling tenant. `message` must hold no secret: its hash is stored.
    pub fn new(
        scope: impl Into<Uuid>,
        id: &str,
        method: &str,
        message: &impl prost::Message,
    ) -> Result<Self, Fault> {
        limits::check_request_id(id)?;
        let fingerprint = Sha256::new_with_prefix(method).chain_update(message.encode_to_vec());
        Ok(Self { scope: scope.into(), id: id.into(), fingerprint: fingerprint.finalize().into() })
    }

    /// For work that a service does unasked, and does not repeat.
    pub fn none() -> Self {
        Self { scope: Uuid::nil(), id: String::new(), fingerprint: [0; 32] }
    }

    /// Runs `commit`, which must change nothing except through [`Database::begin`].
    ///
    /// On a repeat `commit` fails, at the latest when it records the id a second time. Looking for
    /// an earlier attempt only then keeps a query off the usual path.
    pub async fn once<T>(
        &self,
        database: &Database,
        commit: impl Future<Output = Result<T>>,
    ) -> Result<Attempt<T>> {
        let error = match commit.await {
            Ok(first) => return Ok(Attempt::First(first)),
            Err(error) => error,
        };
        match self.earlier(database).await? {
            None => Err(error),
            Some((target, fingerprint)) if fingerprint == self.fingerprint => {
                Ok(Attempt::Repeat(target))
            }
            Some(_) => {
                let id = limits::quote(&self.id);
                let problem = format!("the request id {id} was used for a different request");
                Err(Reason::RequestIdReused.because(problem).into())
            }
        }
    }

    /// [`Self::once`], for a `commit` that takes its target's lock and hands it on.
    pub async fn once_locked<U: From<Uuid>>(
        &self,
        database: &Database,
        commit: impl Future<Output = Result<(U, Lock)>>,
    ) -> Result<(U, Lock)> {
        match self.once(database, commit).await? {
            Attempt::First(first) => Ok(first),
            Attempt::Repeat(target) => Ok((target.into(), self.relock(database, target).await?)),
        }
    }

    /// The lock on a repeat's target, if the first attempt still stands by then.
    pub async fn relock(&self, database: &Database, target: Uuid) -> Result<Lock> {
        let lock = database.lock(target).await?;
        self.check_stands(database).await.map(|()| lock)
    }

    /// For a repeat that has waited for whoever finished the first attempt. If that one had to undo
    /// it, only that one knows why. A retry starts afresh and finds out.
    pub async fn check_stands(&self, database: &Database) -> Result<()> {
        match self.was_undone(database).await? {
            true => Err(Reason::Unavailable.because("an earlier attempt has been undone").into()),
            false => Ok(()),
        }
    }

    /// For a request that has taken effect. One with no id leaves no trace either way.
    pub async fn was_undone(&self, database: &Database) -> Result<bool> {
        Ok(!self.id.is_empty() && !self.is_recorded(database).await?)
    }

    /// False before it has taken effect, and after it has been forgotten.
    pub async fn is_recorded(&self, database: &Database) -> Result<bool> {
        Ok(self.earlier(database).await?.is_some())
    }

    async fn earlier(&self, database: &Database) -> Result<Option<(Uuid, [u8; 32])>> {
        if self.id.is_empty() {
            return Ok(None);
        }
        let found =
            sqlx::query_as("SELECT target, fingerprint FROM requests WHERE scope = $1 AND id = $2");
        Ok(found.bind(self.scope).bind(&self.id).fetch_optional(&database.pool).await?)
    }

    /// Forgets the calls on `target`, whose work was undone, so that a retry starts afresh.
    pub async fn forget(connection: &mut PgConnection, target: impl Into<Uuid>) -> Result<()> {
        let query = sqlx::query("DELETE FROM requests WHERE target = $1").bind(target.into());
        query.execute(connection).await?;
        Ok(())
    }

    pub(crate) async fn record(&self, connection: &mut PgConnection, target: Uuid) -> Result<()> {
        if self.id.is_empty() {
            return Ok(());
        }
        let recorded = sqlx::query(
            "INSERT INTO requests (scope, id, fingerprint, target) VALUES ($1, $2, $3, $4)
             ON CONFLICT DO NOTHING",
        )
        .bind(self.scope)
        .bind(&self.id)
        .bind(self.fingerprint)
        .bind(target)
        .execute(connection)
        .await?;
        match recorded.rows_affected() {
            0 => Err(Reason::Unavailable
                .because("another attempt at this request is running")
                .into()),
            _ => Ok(()),
        }
    }

    pub(crate) async fn expire(pool: PgPool) -> Result<()> {
        let query =
            sqlx::query("DELETE FROM requests WHERE create_time < now() - interval '7 days'");
        query.execute(&pool).await?;
        Ok(())
    }
}
