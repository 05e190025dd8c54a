//! Making this region a volume's home. The new volume is a fork of the copy's head, and that copy is
//! kept until the volume is durable here. Only then do the other regions hear of it.

use std::time::Duration;

use berth_api::{
    Fault, Reason,
    mesh::v1::{
        CopyOfVolume, DescribeHeadsRequest, DescribeRegionRequest, HandOverVolumeRequest,
        volume_peer_service_client::VolumePeerServiceClient,
    },
    name::Kind,
    volume::v1::{Event, Promotion, event},
};
use berth_service::{
    Tenant, step,
    uid::{SnapshotUid, VolumeUid},
};
use berth_store::{Request, Result};
use uuid::Uuid;

use crate::{
    Volumes,
    error::Refusal,
    store::{
        self, Kin, NewVolume, Volume,
        copies::{self, Copy},
        homes, logs,
    },
};

/// For telling the old home at once, which the outbox otherwise does.
const TELLING: Duration = Duration::from_secs(5);

impl Volumes {
    pub async fn promote(
        &self,
        tenant: &Tenant,
        id: &str,
        force: bool,
        request: &Request,
    ) -> Result<Volume> {
        let commit = async {
            match store::find(&self.database.pool, tenant.uid, id).await {
                Err(error) if error.reason() == Reason::NotFound => {
                    self.fetch(tenant, id, force, request).await
                }
                own => self.keep(own?, force, request).await,
            }
        };
        let uid = request.once(&self.database, commit).await?.target();
        let volume = self.settle(uid, &self.database.lock(uid).await?).await?;
        let volume = volume.ok_or_else(|| Fault::not_found(Kind::Volume, id))?;
        let Some(promotion) = &volume.promotion else { return Ok(volume) };
        if self.head(&volume).await?.is_none() {
            self.take_point(&volume).await?;
        }
        copies::supersede(&self.database.pool, volume.origin(), volume.term).await?;
        if !promotion.0.forced {
            tokio::time::timeout(TELLING, self.offer(&volume, &promotion.0.from_region, false))
                .await
                .ok();
        }
        Ok(volume)
    }

    /// For one that is here already.
    async fn keep(&self, volume: Volume, force: bool, request: &Request) -> Result<VolumeUid> {
        if !force {
            self.check_staying(&volume)?;
        }
        let _lock = self.database.lock(volume.uid).await?;
        let mut transaction = self.database.begin(request, volume.uid).await?;
        if force {
            homes::take_back(&mut transaction, volume.uid).await?;
        }
        Ok(transaction.commit().await.map(|()| volume.uid)?)
    }

    async fn fetch(
        &self,
        tenant: &Tenant,
        id: &str,
        force: bool,
        request: &Request,
    ) -> Result<VolumeUid> {
        let known = async || -> Result<Vec<Copy>> {
            let mut all = copies::named(&self.database.pool, tenant.uid, id).await?;
            let origin = all.first().ok_or_else(|| Fault::not_found(Kind::Volume, id))?.origin_uid;
            all.retain(|copy| copy.origin_uid == origin);
            Ok(all)
        };
        let latest = known().await?.remove(0);
        // First, so that its home is not stopped for a region that has no room.
        let host = self.mesh.place_near(tenant.uid, "").await?;
        if !force {
            self.ask_for(tenant, &latest).await?;
            step("promote.handed")?;
        }
        let mut all = known().await?;
        all.retain(|copy| force || copy.uid == latest.uid);
        let (copy, mut promotion) =
            self.best_of(all, force).await?.ok_or_else(|| Refusal::NoCopy(id.into()))?;

        let point =
            promotion.point.as_ref().map(|point| SnapshotUid::parse(&point.uid)).transpose()?;
        let new = NewVolume {
            uid: VolumeUid::generate(),
            tenant: tenant.uid,
            id,
            labels: &copy.labels,
            size_bytes: copy.size_bytes,
            host,
            writer: None,
            source_snapshot: point,
            capture: None,
            kin: Kin { volume: None, lineages: copy.lineage_uids.clone() },
        };
        let mut transaction = self.database.begin(request, new.uid).await?;
        promotion.events = logs::get(&mut *transaction, copy.uid.into()).await?.length;
        let uid = store::insert(&mut *transaction, new).await?.uid;
        let events = self.account_of(uid, &promotion, &tenant.actor());
        homes::arrive(&mut transaction, uid, (&copy, latest.term + 1), &promotion, &events).await?;
        Ok(transaction.commit().await.map(|()| uid)?)
    }

    async fn ask_for(&self, tenant: &Tenant, Copy { uid, home, .. }: &Copy) -> Result<()> {
        let regions = &self.outbox.regions;
        let copy =
            Some(CopyOfVolume { sender: regions.sender(tenant.uid), copy_uid: (*uid).into() });
        let request = HandOverVolumeRequest { copy, tenant_id: tenant.id.clone() };
        let asked =
            VolumePeerServiceClient::new(regions.dial(home)?).hand_over_volume(request).await;
        match asked.map_err(Fault::from) {
            Err(fault) if fault.reason.is_transient() => {
                Err(Refusal::HomeSilent(home.clone(), fault).into())
            }
            asked => Ok(asked.map(drop)?),
        }
    }

    /// The first of them that has a head here.
    async fn best_of(&self, copies: Vec<Copy>, forced: bool) -> Result<Option<(Copy, Promotion)>> {
        let request =
            DescribeHeadsRequest { volume_uids: copies.iter().map(|it| it.uid.into()).collect() };
        let mut heads = self.mesh.snapshots().describe_heads(request).await?.into_inner().heads;
        let found =
            copies.into_iter().find_map(|it| Some((heads.remove(&it.uid.to_string())?.point, it)));
        let Some((point, copy)) = found else { return Ok(None) };
        let from_region = copy.home.clone();
        let home = self
            .mesh
            .policies()
            .describe_region(DescribeRegionRequest { region: copy.home.clone() })
            .await?;
        let ledger_time = home.into_inner().complete_time.filter(|_| forced);
        Ok(Some((copy, Promotion { from_region, forced, point, events: 0, ledger_time })))
    }

    /// The last has the volume's uid, and so stands for the event that a fork gets.
    fn account_of(&self, uid: VolumeUid, promotion: &Promotion, actor: &str) -> Vec<Event> {
        let (from, own) = (&promotion.from_region, &self.outbox.regions.own);
        let point = promotion.point.as_ref().and_then(|point| point.time).unwrap_or_default();
        let gap = Event::new(
            Uuid::now_v7(),
            event::Kind::Gap,
            format!("{from} was not asked for what it had"),
        );
        let gap =
            gap.with("point", point).with("ledger", promotion.ledger_time.unwrap_or_default());
        let moved =
            Event::new(uid, event::Kind::Promotion, format!("promoted from {from} to {own}"));
        promotion
            .forced
            .then_some(gap)
            .into_iter()
            .chain([moved.by(actor).with("region", own)])
            .collect()
    }
}
