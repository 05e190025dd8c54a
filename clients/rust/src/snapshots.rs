//! Snapshots.

use berth_api::{name::Kind, snapshot::v1::*};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use crate::{
    Client, FileInfo, Items, Labels, Result,
    call::{call, list, open},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SnapshotOptions {
    /// Captures a sandbox's processes, /scratch and /tmp too.
    pub memory: bool,
    /// Returns only once the snapshot is in the object store. If the upload fails, so does the
    /// call, and the snapshot stays captured.
    pub durable: bool,
}

impl Client {
    /// Captures the files of a sandbox or a volume.
    pub async fn create_snapshot(
        &self,
        source: &str,
        id: &str,
        labels: Labels,
    ) -> Result<Snapshot> {
        self.create_snapshot_with(source, id, labels, SnapshotOptions::default()).await
    }

    /// Captures a running or paused sandbox with its processes, /scratch and /tmp.
    pub async fn create_memory_snapshot(
        &self,
        source: &str,
        id: &str,
        labels: Labels,
    ) -> Result<Snapshot> {
        let options = SnapshotOptions { memory: true, durable: false };
        self.create_snapshot_with(source, id, labels, options).await
    }

    pub async fn create_snapshot_with(
        &self,
        source: &str,
        id: &str,
        labels: Labels,
        SnapshotOptions { memory, durable }: SnapshotOptions,
    ) -> Result<Snapshot> {
        let request = CreateSnapshotRequest {
            parent: String::new(),
            snapshot_id: id.into(),
            snapshot: Some(Snapshot { labels, ..Default::default() }),
            source: self.resolve(source, &[Kind::Sandbox, Kind::Volume]).await?,
            request_id: self.request_id(),
            memory,
            durable,
            unless_same_as: String::new(),
        };
        call!(self, snapshots.create_snapshot, request).await
    }

    /// Returns the snapshot `earlier` and makes none, if `source` has had no write since that.
    pub async fn create_snapshot_if_changed(
        &self,
        source: &str,
        id: &str,
        earlier: &str,
    ) -> Result<Snapshot> {
        let request = CreateSnapshotRequest {
            snapshot_id: id.into(),
            source: self.resolve(source, &[Kind::Sandbox, Kind::Volume]).await?,
            request_id: self.request_id(),
            unless_same_as: earlier.into(),
            ..Default::default()
        };
        call!(self, snapshots.create_snapshot, request).await
    }

    pub async fn get_snapshot(&self, name: &str) -> Result<Snapshot> {
        let request = GetSnapshotRequest { name: name.into() };
        call!(self, snapshots.get_snapshot, request).await
    }

    pub fn list_snapshots(&self, labels: Labels) -> Items<Snapshot> {
        let request = ListSnapshotsRequest { labels, ..Default::default() };
        list!(self, snapshots.list_snapshots, request, snapshots)
    }

    /// Every snapshot, with the deleted and automatic ones that something still descends from.
    pub fn list_lineage(&self) -> Items<Snapshot> {
        let request = ListSnapshotsRequest { show_deleted: true, ..Default::default() };
        list!(self, snapshots.list_snapshots, request, snapshots)
    }

    /// Streams one file of a snapshot from the object store. The path is as its sandbox saw it:
    /// absolute, or relative to `/workspace`.
    pub async fn read_snapshot_file(
        &self,
        name: &str,
        path: impl AsRef<[u8]>,
    ) -> Result<Items<Bytes>> {
        self.read_snapshot_file_range(name, path, 0, 0).await
    }

    /// Streams at most `limit` bytes of that file from `offset`. A limit of zero means all.
    pub async fn read_snapshot_file_range(
        &self,
        name: &str,
        path: impl AsRef<[u8]>,
        offset: u64,
        limit: u64,
    ) -> Result<Items<Bytes>> {
        let path = Bytes::copy_from_slice(path.as_ref());
        let request = ReadSnapshotFileRequest { name: name.into(), path, offset, limit };
        let chunks = open!(self, snapshots.read_snapshot_file, request).await?;
        Ok(chunks.map_ok(|chunk| chunk.data).boxed())
    }

    /// Lists one directory of a snapshot from the object store, by name.
    pub fn list_snapshot_directory(&self, name: &str, path: impl AsRef<[u8]>) -> Items<FileInfo> {
        let path = Bytes::copy_from_slice(path.as_ref());
        let request =
            ListSnapshotDirectoryRequest { name: name.into(), path, ..Default::default() };
        list!(self, snapshots.list_snapshot_directory, request, entries)
    }

    pub async fn delete_snapshot(&self, name: &str) -> Result<()> {
        let request = DeleteSnapshotRequest { name: name.into(), request_id: self.request_id() };
        call!(self, snapshots.delete_snapshot, request).await
    }
}
