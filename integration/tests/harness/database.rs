//! A mesh's Postgres, past the API.

use tokio::process::Command;

use super::{Mesh, eventually_empty};

/// Where there are no rows when nobody has anything. Tombstones expire by themselves.
const TABLES: &[&str] = &[
    "scheduler.sandboxes",
    "scheduler.holders",
    "scheduler.discards",
    "volume.volumes",
    // The lineage is pruned by one generation at a time, and restores may have made a long one.
    "snapshot.snapshots WHERE state <> 'collected'",
    "snapshot.images",
    "snapshot.holds",
    "snapshot.merges",
    "snapshot.baselines",
    "snapshot.manifests",
    "volume.marks",
    "snapshot.uploads",
    "snapshot.copies",
    "snapshot.stored WHERE state <= 'durable'",
    "snapshot.heads WHERE snapshot_uid IS NOT NULL",
];

/// For what only time or an older release would do to the database, or only it can show.
pub async fn sql(mesh: &Mesh, statements: &str) -> String {
    sql_at(&mesh.dev.manifest.database_url(), statements).await
}

pub async fn sql_at(url: &str, statements: &str) -> String {
    let output = Command::new("psql").args([url, "-XAtqc", statements]).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

impl Mesh {
    /// For when every tenant has deleted all that it had.
    pub async fn await_no_rows(&self) {
        let each = TABLES.iter().map(|rows| {
            format!("SELECT $${rows}: $$ || found::text FROM (SELECT * FROM {rows}) AS found")
        });
        let query = Vec::from_iter(each).join(" UNION ALL ");
        let rows = async || sql(self, &query).await.lines().map(str::to_owned).collect();
        eventually_empty("rows that leaked", rows).await;
    }
}
