//! Volumes.

use berth_api::{
    name::{Kind, Name},
    snapshot::v1::ExportSnapshotRequest,
    volume::v1::*,
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use crate::{
    Client, Items, Labels, Result,
    call::{call, list, mask, open},
};

const SOURCES: &[Kind] = &[Kind::Volume, Kind::Snapshot];

impl Client {
    /// Makes an empty volume with the size and labels of `volume`.
    pub async fn create_volume(&self, id: &str, volume: Volume) -> Result<Volume> {
        self.make_volume(String::new(), id, volume).await
    }

    /// Makes a volume that starts with the files of a volume or snapshot.
    pub async fn fork_volume(&self, source: &str, id: &str, volume: Volume) -> Result<Volume> {
        self.make_volume(self.resolve(source, SOURCES).await?, id, volume).await
    }

    async fn make_volume(&self, source: String, id: &str, volume: Volume) -> Result<Volume> {
        let request = CreateVolumeRequest {
            parent: String::new(),
            volume_id: id.into(),
            volume: Some(volume),
            source,
            request_id: self.request_id(),
        };
        call!(self, volumes.create_volume, request).await
    }

    pub async fn get_volume(&self, name: &str) -> Result<Volume> {
        let request = GetVolumeRequest { name: name.into() };
        call!(self, volumes.get_volume, request).await
    }

    pub fn list_volumes(&self, labels: Labels) -> Items<Volume> {
        let request = ListVolumesRequest { labels, ..Default::default() };
        list!(self, volumes.list_volumes, request, volumes)
    }

    /// Changes the `fields` named, or with none, those that are set.
    pub async fn update_volume(&self, volume: Volume, fields: &[&str]) -> Result<Volume> {
        let (update_mask, request_id) = (mask(fields), self.request_id());
        let request = UpdateVolumeRequest { volume: Some(volume), update_mask, request_id };
        call!(self, volumes.update_volume, request).await
    }

    pub async fn resize_volume(&self, name: &str, size_bytes: u64) -> Result<Volume> {
        let volume = Volume { name: name.into(), size_bytes, ..Default::default() };
        self.update_volume(volume, &["size_bytes"]).await
    }

    pub async fn delete_volume(&self, name: &str) -> Result<()> {
        let request = DeleteVolumeRequest { name: name.into(), request_id: self.request_id() };
        call!(self, volumes.delete_volume, request).await
    }

    /// Streams the files of a volume or snapshot as a tar.
    pub async fn export(&self, source: &str) -> Result<Items<Bytes>> {
        let name = self.resolve(source, SOURCES).await?;
        let chunks = if Name::parse("name", &name, SOURCES)?.kind == Kind::Volume {
            let request = ExportVolumeRequest { name };
            open!(self, volumes.export_volume, request).await?
        } else {
            let request = ExportSnapshotRequest { name };
            open!(self, snapshots.export_snapshot, request).await?
        };
        Ok(chunks.map_ok(|chunk| chunk.data).boxed())
    }
}
