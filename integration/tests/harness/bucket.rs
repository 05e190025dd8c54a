//! What is durable: through the API, and as objects in the directory that is a mesh's store.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use berth_api::{
    Fault,
    common::v1::{DurablePoint, durability},
    snapshot::v1::{CollectGarbageResponse, ScrubResponse, Snapshot},
};
use berth_client::{SnapshotOptions, Source};
use futures::TryStreamExt;
use rand::{Rng, SeedableRng, rngs::StdRng};

use super::{Mesh, Tenant, eventually, eventually_empty, in_time, names, patience};

/// The size of each object, by its file.
pub type Objects = BTreeMap<PathBuf, u64>;

/// Bytes that do not compress, and are the same for the same seed.
pub fn noise(seed: u64, length: u64) -> Vec<u8> {
    let mut bytes = vec![0; length as usize];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

pub fn objects_in(directory: PathBuf) -> Objects {
    let (mut found, mut pending) = (Objects::new(), vec![directory]);
    while let Some(directory) = pending.pop() {
        for path in names(&directory).iter().map(|name| directory.join(name)) {
            match fs::metadata(&path) {
                Ok(about) if about.is_dir() => pending.push(path),
                Ok(about) => _ = found.insert(path, about.len()),
                // It was deleted meanwhile.
                Err(_) => {}
            }
        }
    }
    found
}

/// A snapshot as it stays, without how far its upload is.
pub fn captured(snapshot: Snapshot) -> Snapshot {
    Snapshot { durability: None, ..snapshot }
}

impl Mesh {
    pub async fn collect(&self, dry_run: bool) -> CollectGarbageResponse {
        let collected = self.admin().collect_garbage(dry_run, "").await.unwrap();
        assert_eq!(collected.skipped, []);
        collected
    }

    pub async fn scrub(&self) -> Result<ScrubResponse, Fault> {
        self.admin().scrub("").await
    }

    /// For when every tenant has deleted all that it had. `store` is the mesh's.
    pub async fn await_no_objects(&self, store: &Path) {
        let admin = self.admin().with_retry_for(patience());
        eventually_empty("objects that leaked", async || {
            admin.collect_garbage(false, "").await.unwrap();
            let is_data = |name: &OsStr| name == "packs" || name == "records";
            let everyones = objects_in(store.into()).into_keys();
            Vec::from_iter(everyones.filter(|path| path.iter().any(is_data)))
        })
        .await;
    }

    pub async fn assert_undamaged(&self) {
        let scrubbed = self.scrub().await.unwrap();
        assert_eq!((scrubbed.damaged, &scrubbed.damage), (0, &Vec::new()));
        assert!(scrubbed.checked > 0 && scrubbed.read_bytes > 0, "{scrubbed:?}");
    }
}

impl Tenant {
    /// This tenant's objects under `prefix`, such as `packs`.
    pub fn objects(&self, prefix: &str) -> Objects {
        objects_in(self.mesh.dev.directory.join("objects/v1/tenants").join(&self.uid).join(prefix))
    }

    /// All of its objects but the markers.
    pub fn key_and_data(&self) -> Vec<PathBuf> {
        let key = self.objects("").into_keys().filter(|at| at.ends_with("key"));
        let data = ["packs", "records"].into_iter().flat_map(|at| self.objects(at).into_keys());
        key.chain(data).collect()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.objects("packs").values().sum()
    }

    pub async fn put(&self, sandbox: &str, path: &str, bytes: &[u8]) {
        self.files(sandbox).write(path, Source::bytes(bytes.to_vec()), None).await.unwrap();
    }

    /// Takes a durable snapshot of a sandbox.
    pub async fn try_store(
        &self,
        sandbox: &str,
        id: &str,
        memory: bool,
    ) -> Result<Snapshot, Fault> {
        let (source, options) =
            (format!("sandboxes/{sandbox}"), SnapshotOptions { memory, durable: true });
        let snapshot = self.create_snapshot_with(&source, id, <_>::default(), options).await?;
        assert_eq!(snapshot.durability.as_ref().unwrap().state(), durability::State::Durable);
        Ok(snapshot)
    }

    /// Takes a durable snapshot of a sandbox's files.
    pub async fn store(&self, sandbox: &str, id: &str) -> Snapshot {
        self.try_store(sandbox, id, false).await.unwrap()
    }

    pub async fn await_image(&self, image: &str) {
        in_time(&format!("{image} is durable"), self.wait_image(image)).await.unwrap();
    }

    pub async fn await_durable(&self, snapshot: &str) -> Snapshot {
        let durable = self.wait_snapshot_durable(snapshot);
        in_time(&format!("{snapshot} is durable"), durable).await.unwrap()
    }

    /// One file of a snapshot, from the object store.
    pub async fn read_back(&self, snapshot: &str, path: &str) -> Result<Vec<u8>, Fault> {
        let chunks = self.read_snapshot_file(snapshot, path).await?;
        Ok(chunks.try_collect::<Vec<_>>().await?.concat())
    }

    /// Waits until the timer has made all durable that a sandbox has written so far.
    pub async fn await_timer(&self, sandbox: &str) -> DurablePoint {
        let now = SystemTime::now();
        let is_later =
            |point: DurablePoint| SystemTime::try_from(point.time.unwrap()).unwrap() > now;
        eventually("the timer makes a point", async || {
            // One that was begun earlier may have had it all, and then no other would come.
            self.sh(sandbox, "echo >> /ticks").await;
            self.point_of(sandbox).await.is_some_and(is_later)
        })
        .await;
        self.point_of(sandbox).await.unwrap()
    }
}
