//! Images, snapshots and durable points in the object store.

mod cache;
mod collection;
mod damage;
mod keys;
mod outages;
mod points;
mod reading;
mod sharing;
mod survival;

use std::sync::Arc;

use berth_minio::Minio;
use tempfile::TempDir;

use crate::harness::{Mesh, Setting};

/// A pair of hosts whose store is a real S3 server. The fields are dropped in this order.
struct OnMinio {
    mesh: Arc<Mesh>,
    minio: Minio,
    _directory: TempDir,
}

impl OnMinio {
    fn start(settings: &[Setting]) -> Self {
        let directory = TempDir::with_prefix_in("berth-test-", "/var/tmp").unwrap();
        let minio = Minio::start(directory.path()).unwrap();
        let variables = minio.variables();
        let store = variables.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mesh = Mesh::pair(&Vec::from_iter(store.chain(settings.iter().copied())));
        Self { mesh, minio, _directory: directory }
    }
}
