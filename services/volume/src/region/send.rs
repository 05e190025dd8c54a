//! Telling other regions of a volume, and handing one over.

use berth_api::{
    Fault, Reason, limits,
    mesh::v1::{
        CopyOfVolume, FlushLedgerRequest, OfferVolumeRequest, SendHeadRequest, SettleMergesRequest,
        TakePointRequest, WithdrawVolumeRequest,
        volume_peer_service_client::VolumePeerServiceClient,
    },
    name::Kind,
    scheduler::v1::{StopSandboxRequest, sandbox_service_client::SandboxServiceClient},
};
use berth_region::Parcel;
use berth_service::{Caller, Tenant, step, uid};
use berth_store::Result;
use uuid::Uuid;

use crate::{
    Volumes,
    error::Refusal,
    store::{State, Volume, copies, homes, logs},
};

const EVENTS_AT_ONCE: usize = 1000;

impl Volumes {
    pub async fn send(self, parcel: Parcel) -> Result<()> {
        let (tenant, region, copy) =
            (parcel.tenant_uid, &parcel.region, uid::parse(&parcel.subject)?);
        let found = homes::by_copy(&self.database.pool, tenant, copy).await?;
        let Some(volume) = found.filter(|volume| volume.state != State::Deleting) else {
            let copy =
                CopyOfVolume { sender: self.outbox.regions.sender(tenant), copy_uid: copy.into() };
            let mut peer = VolumePeerServiceClient::new(self.outbox.regions.dial(region)?);
            return Ok(peer
                .withdraw_volume(WithdrawVolumeRequest { copy: Some(copy) })
                .await
                .map(drop)?);
        };
        if volume.state == State::Creating {
            return Ok(());
        }
        let is_news = parcel.kind == "volume";
        if volume.promotion.is_some() {
            // Its old home is about to let go of it. One that was only taken back has none.
            self.head(&volume).await?.ok_or(Refusal::NotDurableYet)?;
            copies::supersede(&self.database.pool, volume.origin(), volume.term).await?;
        }
        let whole = self.is_replicated(&volume, region).await?;
        if self.offer(&volume, region, whole).await? && whole && is_news {
            self.send_head(&volume, region, false).await?;
        }
        Ok(())
    }

    /// Whether `region` is to have its files and its log.
    pub async fn is_replicated(&self, volume: &Volume, region: &str) -> Result<bool> {
        Ok(volume.leaving.as_deref() == Some(region)
            || self.outbox.replicates(volume.tenant_uid, region, &volume.labels).await?)
    }

    /// False if that region knows of a later home.
    pub(super) async fn offer(
        &self,
        volume: &Volume,
        region: &str,
        with_log: bool,
    ) -> Result<bool> {
        let (pool, regions) = (&self.database.pool, &self.outbox.regions);
        let mut peer = VolumePeerServiceClient::new(regions.dial(region)?);
        let log = logs::get(pool, volume.uid).await?;
        let mut offer = OfferVolumeRequest {
            copy: Some(CopyOfVolume {
                sender: regions.sender(volume.tenant_uid),
                copy_uid: volume.copy_uid.into(),
            }),
            origin_uid: volume.origin().into(),
            term: volume.term,
            handed_uid: uid::or_empty(volume.handed_uid),
            handed_events: volume.promotion.as_ref().map_or(0, |promotion| promotion.0.events),
            id: volume.id.clone(),
            labels: volume.labels.0.clone(),
            size_bytes: volume.size_bytes,
            lineage_uids: volume.source().lineages(),
            handoff: log.handoff,
            test_command: log.test_command,
            ..<_>::default()
        };
        while let Some(has) = peer.offer_volume(offer.clone()).await?.into_inner().events {
            if !with_log || has >= log.length {
                return Ok(true);
            }
            let (mut rows, mut bytes) =
                (logs::after(pool, volume.uid, has, EVENTS_AT_ONCE).await?, 0);
            rows.retain(|row| {
                bytes += row.body.len();
                bytes < limits::MESSAGE_BYTES / 2
            });
            let last = rows.last().ok_or(Refusal::Damaged(has + 1, "it is missing"))?;
            (offer.after, offer.hash) = (has, last.hash.clone().into());
            offer.events = rows.into_iter().map(|row| row.body.into()).collect();
        }
        Ok(false)
    }

    async fn send_head(&self, volume: &Volume, region: &str, wait: bool) -> Result<()> {
        let (tenant_uid, volume_uid) = (volume.tenant_uid.into(), volume.uid.into());
        let request = SendHeadRequest { tenant_uid, volume_uid, region: region.into(), wait };
        Ok(self.mesh.snapshots().send_head(request).await.map(drop)?)
    }

    pub(super) async fn take_point(&self, volume: &Volume) -> Result<()> {
        let (tenant_uid, volume_uid) = (volume.tenant_uid.into(), volume.uid.into());
        let request =
            TakePointRequest { tenant_uid, volume_uid, host: volume.host.clone(), source: None };
        Ok(self.mesh.snapshots().take_point(request).await.map(drop)?)
    }

    /// If this is cut off, or its answer is lost, the volume stays as it is until either region promotes it.
    pub async fn cede(&self, tenant: &Tenant, copy: Uuid, region: &str) -> Result<()> {
        let pool = &self.database.pool;
        let find = async || -> Result<Volume> {
            let found = homes::by_copy(pool, tenant.uid, copy).await?;
            Ok(found.ok_or_else(|| Fault::not_found(Kind::Volume, copy))?)
        };
        let mut volume = find().await?;
        let is_first = volume.leaving.is_none();
        if is_first {
            // Off a lost host, while it may still move.
            self.find_usable(tenant.uid, &volume.id).await?;
        }
        let lock = self.database.lock(volume.uid).await?;
        volume = find().await?;
        if volume.leaving.as_deref() != Some(region) {
            self.check_staying(&volume)?;
        }
        homes::set_leaving(pool, volume.uid, Some(region)).await?;
        // The scheduler may need it in order to end a start.
        drop(lock);
        step("handover.begun")?;
        let sent = self.send_all(tenant, &volume, region).await;
        if sent.is_err() && is_first {
            homes::set_leaving(pool, volume.uid, None).await?;
        }
        sent
    }

    async fn send_all(&self, tenant: &Tenant, volume: &Volume, region: &str) -> Result<()> {
        let ledger = FlushLedgerRequest {
            tenant_uid: tenant.uid.into(),
            region: region.into(),
            lineage_uids: volume.source().lineages(),
        };
        // Also first, so that no sandbox is stopped for a handover that the ledger refuses.
        self.mesh.policies().flush_ledger(ledger.clone()).await?;
        let merges = SettleMergesRequest { volume_uid: volume.uid.into() };
        self.mesh.snapshots().settle_merges(merges).await?;
        if let Some(sandbox) = &volume.writer_id {
            let scheduler = self.mesh.scheduler.acting_for(&Caller::Tenant(tenant.clone()));
            let request =
                StopSandboxRequest { name: tenant.name(Kind::Sandbox, sandbox), ..<_>::default() };
            SandboxServiceClient::new(scheduler).stop_sandbox(request).await?;
        }
        self.take_point(volume).await?;
        self.flush_calls(volume).await;
        self.mesh.policies().flush_ledger(ledger).await?;
        if !self.offer(volume, region, true).await? {
            return Err(Reason::Conflict.because("the volume has been promoted meanwhile").into());
        }
        self.send_head(volume, region, true).await
    }
}
