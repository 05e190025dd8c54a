//! The writes that are known not to be stored. They are kept for each mount until its tenant goes,
//! since a sandbox may be stopped or deleted long after the station that lost them.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use berth_mounts::Unstored;
use berth_service::uid::TenantUid;

use super::served::Key;
use crate::disk;

/// For each mount, the latest.
const KEPT: usize = 100;

pub struct Losses(PathBuf);

impl Losses {
    pub fn new(data_dir: &Path) -> Self {
        Self(data_dir.join("unstored"))
    }

    pub fn of(&self, key: &Key) -> Vec<Unstored> {
        disk::load(&self.file(key)).unwrap_or_default()
    }

    /// The caller has the lock of the mount's station.
    pub fn add(&self, key: &Key, more: Vec<Unstored>) -> io::Result<()> {
        if more.is_empty() {
            return Ok(());
        }
        let all = [self.of(key), more].concat();
        fs::create_dir_all(self.0.join(key.tenant.to_string()))?;
        disk::save(&self.file(key), &all[all.len().saturating_sub(KEPT)..])
    }

    pub fn forget(&self, tenant: TenantUid) -> io::Result<()> {
        let directory = self.0.join(tenant.to_string());
        if directory.exists() { fs::remove_dir_all(directory) } else { Ok(()) }
    }

    fn file(&self, key: &Key) -> PathBuf {
        self.0.join(format!("{}/{}.v1.json", key.tenant, key.mount))
    }
}
