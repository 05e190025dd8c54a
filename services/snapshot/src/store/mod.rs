//! All the SQL. Whoever adds a hold on a row, or makes or collects its files, has the row's lock.

pub mod baselines;
pub mod bases;
pub mod heads;
pub mod holds;
pub mod images;
pub mod manifests;
pub mod merges;
pub mod periodic;
pub mod recovery;
pub mod release;
pub mod replicas;
pub mod snapshots;
pub mod stored;
pub mod tenants;
pub mod uploads;

use berth_store::Result;
use sqlx::PgPool;

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "state", rename_all = "lowercase")]
pub enum State {
    Making,
    Ready,
    /// It has no name, and its files stay until nothing holds them.
    Deleted,
    Collecting,
    Collected,
}

pub async fn prune(pool: PgPool) -> Result<()> {
    holds::prune(&pool).await?;
    snapshots::prune(&pool).await?;
    release::prune(&pool).await?;
    heads::release_forgotten(&pool).await?;
    heads::prune(&pool).await
}
