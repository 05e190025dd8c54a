//! Data mounts. Where a `pin` is asked for, it is a digest or its start, or empty for the current one.

use berth_api::mount::v1::*;
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    Client, Items, Labels, Result,
    call::{call, list, mask, open},
};

impl Client {
    /// Returns once a real read has succeeded, and a pinned mount has its first pin.
    pub async fn create_mount(&self, id: &str, mount: Mount) -> Result<Mount> {
        let request = CreateMountRequest {
            parent: String::new(),
            mount_id: id.into(),
            mount: Some(mount),
            request_id: self.request_id(),
        };
        call!(self, mounts.create_mount, request).await
    }

    pub async fn get_mount(&self, name: &str) -> Result<Mount> {
        let request = GetMountRequest { name: name.into() };
        call!(self, mounts.get_mount, request).await
    }

    pub fn list_mounts(&self, labels: Labels) -> Items<Mount> {
        let request = ListMountsRequest { labels, ..Default::default() };
        list!(self, mounts.list_mounts, request, mounts)
    }

    /// Changes the `fields` named, or with none, those that are set.
    pub async fn update_mount(&self, mount: Mount, fields: &[&str]) -> Result<Mount> {
        let request = UpdateMountRequest {
            mount: Some(mount),
            update_mask: mask(fields),
            request_id: self.request_id(),
        };
        call!(self, mounts.update_mount, request).await
    }

    pub async fn delete_mount(&self, name: &str) -> Result<()> {
        let request = DeleteMountRequest { name: name.into(), request_id: self.request_id() };
        call!(self, mounts.delete_mount, request).await
    }

    pub async fn probe_mount(&self, name: &str, budget: Budget) -> Result<Probe> {
        let request = ProbeMountRequest {
            name: name.into(),
            budget: Some(budget),
            request_id: self.request_id(),
        };
        call!(self, mounts.probe_mount, request).await
    }

    pub async fn repin_mount(&self, name: &str) -> Result<Mount> {
        let request = RepinMountRequest { name: name.into(), request_id: self.request_id() };
        call!(self, mounts.repin_mount, request).await
    }

    /// The current one comes first.
    pub async fn list_pins(&self, name: &str) -> Result<Vec<Pin>> {
        let request = ListPinsRequest { name: name.into() };
        Ok(call!(self, mounts.list_pins, request).await?.pins)
    }

    pub async fn verify_mount(&self, name: &str, pin: &str) -> Result<VerifyMountResponse> {
        let request = VerifyMountRequest { name: name.into(), pin: pin.into() };
        call!(self, mounts.verify_mount, request).await
    }

    pub async fn diff_mount(&self, name: &str, pin: &str) -> Result<Items<Change>> {
        let request = DiffMountRequest { name: name.into(), pin: pin.into() };
        let pages = open!(self, mounts.diff_mount, request).await?;
        Ok(pages.map_ok(|page| stream::iter(page.changes).map(Ok)).try_flatten().boxed())
    }
}
