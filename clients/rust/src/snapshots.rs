//! Snapshots.

use berth_api::{name::Kind, snapshot::v1::*};

use crate::{
    Client, Items, Labels, Result,
    call::{call, list},
};

impl Client {
    /// Captures a sandbox or a volume.
    pub async fn create_snapshot(
        &self,
        source: &str,
        id: &str,
        labels: Labels,
    ) -> Result<Snapshot> {
        let request = CreateSnapshotRequest {
            parent: String::new(),
            snapshot_id: id.into(),
            snapshot: Some(Snapshot { labels, ..Default::default() }),
            source: self.resolve(source, &[Kind::Sandbox, Kind::Volume]).await?,
            request_id: self.request_id(),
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

    pub async fn delete_snapshot(&self, name: &str) -> Result<()> {
        let request = DeleteSnapshotRequest { name: name.into(), request_id: self.request_id() };
        call!(self, snapshots.delete_snapshot, request).await
    }
}
