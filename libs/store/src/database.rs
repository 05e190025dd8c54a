//! One service's schema, and locks that hold across its replicas.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use berth_service::{Server, Shared, secret_from_env};
use futures::{FutureExt, StreamExt, future};
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};
use sqlx::{
    AssertSqlSafe, PgPool, Postgres,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::sync::{Mutex, OwnedMutexGuard};
use uuid::Uuid;

use crate::{Request, Result, Schema, stale};

const CONNECTIONS: u32 = 16;
/// Operations at once in one replica: each keeps a connection for its lock.
const LOCKS: u32 = 48;
/// So that a reconciler leaves most of the locks to callers.
const RECONCILED_AT_ONCE: usize = 4;
/// For a connection.
pub(crate) const QUERY_WAIT: Duration = Duration::from_secs(10);
const LOCK_WAIT: Duration = Duration::from_secs(120);
const REQUEST_SWEEP: Duration = Duration::from_secs(600);

pub type Transaction = sqlx::Transaction<'static, Postgres>;

/// The right to settle one resource. It ends when dropped, or when its process dies.
#[must_use]
pub struct Lock {
    _open: Transaction,
    _turn: OwnedMutexGuard<()>,
}

#[derive(Clone)]
pub struct Database {
    pub pool: PgPool,
    /// Apart from `pool`, so that the holder of a lock can always get a connection to work with.
    locks: PgPool,
    /// Callers queue here first, so that those who wait for one resource keep no connection.
    turns: Arc<Shared<Uuid, Mutex<()>>>,
    pub(crate) schema: &'static str,
}

/// From `BERTH_DATABASE_URL`.
pub(crate) fn connect_options(schema: &str) -> anyhow::Result<PgConnectOptions> {
    // The cloud SDKs bring a second provider, and `sslmode=verify-ca` needs one to be chosen.
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let url = secret_from_env("BERTH_DATABASE_URL", 1)?;
    let options: PgConnectOptions = url.expose_secret().parse().context("BERTH_DATABASE_URL")?;
    Ok(options.application_name(&format!("berth-{schema}")).options([
        ("search_path", schema),
        // Frees the locks of a replica whose machine vanished.
        ("tcp_keepalives_idle", "10"),
        ("tcp_keepalives_interval", "5"),
        ("tcp_keepalives_count", "3"),
        ("idle_in_transaction_session_timeout", "0"),
        // Compiling a plan takes longer than any statement here, and a high estimate would set it off.
        ("jit", "off"),
    ]))
}

impl Database {
    /// Connects to `BERTH_DATABASE_URL`, and brings `schema` up to date.
    pub async fn open(server: &Server, schema: &Schema) -> anyhow::Result<Self> {
        let options = connect_options(schema.name)?;
        let pool = |size, wait| {
            PgPoolOptions::new()
                .max_connections(size)
                .acquire_timeout(wait)
                .idle_timeout(Duration::from_secs(60))
                .test_before_acquire(false)
                .before_acquire(|_, it| future::ok(!stale::is_retired(it.age)).boxed())
                .connect_lazy_with(options.clone())
        };
        let database = Self {
            pool: pool(CONNECTIONS, QUERY_WAIT),
            locks: pool(LOCKS, LOCK_WAIT),
            turns: Arc::default(),
            schema: schema.name,
        };
        schema.migrate(&database.pool).await?;

        let pool = database.pool.clone();
        server
            .tasks
            .every(REQUEST_SWEEP, "expire request ids", move || Request::expire(pool.clone()));
        Ok(database)
    }

    /// Begins the transaction that commits a call's intent, with its request id recorded in it.
    pub async fn begin(&self, request: &Request, target: impl Into<Uuid>) -> Result<Transaction> {
        let mut transaction = self.pool.begin().await?;
        request.record(&mut transaction, target.into()).await?;
        Ok(transaction)
    }

    /// Waits for the lock on a resource.
    pub async fn lock(&self, resource: impl Into<Uuid>) -> Result<Lock> {
        let resource = resource.into();
        let turn = self.turns.get(resource, Mutex::default).lock_owned().await;
        let key = self.key(resource);
        // One round trip. All that the text takes in is a number.
        let statement = AssertSqlSafe(format!("BEGIN; SELECT pg_advisory_xact_lock({key})"));
        Ok(Lock { _open: self.locks.begin_with(statement).await?, _turn: turn })
    }

    /// Settles each of `resources` that nobody is working on. One that fails is logged, and tried
    /// again on the next pass.
    pub async fn reconcile<U, T, F>(&self, resources: Vec<U>, settle: impl Fn(U, Lock) -> F)
    where
        U: Into<Uuid> + Copy,
        F: Future<Output = Result<T>>,
    {
        let settle = &settle;
        let attempt = async move |resource: U| -> Result<()> {
            if let Some(lock) = self.try_lock(resource.into()).await? {
                settle(resource, lock).await?;
            }
            Ok(())
        };
        let attempts = futures::stream::iter(resources);
        attempts
            .for_each_concurrent(RECONCILED_AT_ONCE, |resource| async move {
                if let Err(error) = attempt(resource).await {
                    tracing::warn!(uid = %resource.into(), %error, "cannot finish interrupted work");
                }
            })
            .await;
    }

    /// Takes the lock on a resource, unless somebody has it.
    pub async fn try_lock(&self, resource: Uuid) -> Result<Option<Lock>> {
        let Ok(turn) = self.turns.get(resource, Mutex::default).try_lock_owned() else {
            return Ok(None);
        };
        let mut open = self.locks.begin().await?;
        let query =
            sqlx::query_scalar("SELECT pg_try_advisory_xact_lock($1)").bind(self.key(resource));
        let taken: bool = query.fetch_one(&mut *open).await?;
        Ok(taken.then_some(Lock { _open: open, _turn: turn }))
    }

    /// Advisory locks belong to the whole database, and two services may each lock one tenant.
    fn key(&self, resource: Uuid) -> i64 {
        let hash = Sha256::new_with_prefix(self.schema).chain_update(resource).finalize();
        i64::from_be_bytes(std::array::from_fn(|index| hash[index])) & i64::MAX
    }
}
