//! Against real btrfs, so they need root.

mod changes;
mod headroom;
mod ledger;
mod room;

use std::{fs, process::Command};

use tempfile::TempDir;
use uuid::Uuid;

use crate::{Area, Pool, Tree};

const MIB: u64 = 1 << 20;

/// The smallest pool, with one tenant.
struct Rig {
    pool: Pool,
    tenant: Uuid,
    directory: Mounted,
}

struct Mounted(TempDir);

impl Drop for Mounted {
    fn drop(&mut self) {
        crate::unmount(self.0.path()).unwrap();
    }
}

impl Rig {
    fn new() -> Self {
        let directory = Mounted(tempfile::tempdir_in("/var/tmp").unwrap());
        let (pool, tenant) =
            (Pool::open(directory.0.path(), Some(2 << 30)).unwrap(), Uuid::now_v7());
        pool.ensure_tenant(tenant, u64::MAX).unwrap();
        Self { pool, tenant, directory }
    }

    fn make(&self, area: Area, source: Option<Tree>) -> Tree {
        let tree = area.tree(self.tenant, Uuid::now_v7());
        self.pool.create(tree, source, None).unwrap();
        tree
    }

    fn sh(&self, tree: Tree, script: &str) {
        let mut shell = Command::new("sh");
        let output =
            shell.args(["-ec", script]).current_dir(self.pool.path(tree)).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// A snapshot of `volume`, as it is after an upload that gave `root`.
    fn upload(&self, volume: Tree, root: &str) -> Tree {
        let snapshot = self.make(Area::SavedVolumes, Some(volume));
        self.pool.record_stored(snapshot, root.as_bytes(), MIB).unwrap();
        snapshot
    }

    fn pages(&self) -> usize {
        fs::read_dir(self.pool.ledger_path(self.tenant)).map_or(0, Iterator::count)
    }
}
