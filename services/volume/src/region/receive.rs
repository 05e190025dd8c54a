//! What another region says of a volume whose home it is.

use berth_api::{
    Fault,
    mesh::v1::{OfferVolumeRequest, RenameVolumeRequest},
    name::check_id,
    volume::v1::{Event, event::Kind},
};
use berth_service::uid::{self, TenantUid, made_up_id};
use berth_store::Result;
use prost::Message;
use uuid::Uuid;

use crate::{
    Volumes,
    error::Refusal,
    store::{self, State, copies, homes, logs},
};

impl Volumes {
    /// How many events the copy has now. Nothing if the volume has a later home.
    pub async fn receive(
        &self,
        (tenant, home, copy): (TenantUid, &str, Uuid),
        offer: OfferVolumeRequest,
    ) -> Result<Option<u64>> {
        check_id("id", &offer.id)?;
        if !self.give_way(tenant, home, &offer).await? {
            return Ok(None);
        }
        let mut transaction = self.database.pool.begin().await?;
        if !copies::put(&mut transaction, (tenant, home, copy), &offer).await? {
            return Ok(None);
        }
        let mut log = logs::get(&mut *transaction, copy.into()).await?;
        if log.length == offer.after && !offer.events.is_empty() {
            let events = offer.events.iter().map(|body| Event::decode(body.clone()));
            let events: Vec<_> =
                events.collect::<Result<_, _>>().map_err(|e| Fault::invalid("events", e))?;
            let bodies = offer.events.into_iter().map(Into::into).collect();
            logs::append_stored(&mut *transaction, copy.into(), &events, bodies).await?;
            log = logs::get(&mut *transaction, copy.into()).await?;
            if log.hash != offer.hash {
                return Err(Refusal::Damaged(log.length, "its copy has another hash").into());
            }
        }
        transaction.commit().await?;
        Ok(Some(log.length))
    }

    /// Gives up this region's volume of that origin, if it has one. False if that is the later.
    async fn give_way(
        &self,
        tenant: TenantUid,
        home: &str,
        offer: &OfferVolumeRequest,
    ) -> Result<bool> {
        let (pool, origin) = (&self.database.pool, uid::parse(&offer.origin_uid)?);
        let Some(own) = homes::by_origin(pool, tenant, origin).await? else { return Ok(true) };
        let lock = self.database.lock(own.uid).await?;
        let Some(own) = homes::by_origin(pool, tenant, origin).await? else { return Ok(true) };
        if (own.term, &*self.outbox.regions.own) > (offer.term, home) {
            return Ok(false);
        }
        let is_handed = own.leaving.is_some()
            && offer.handed_uid == own.copy_uid.to_string()
            && offer.handed_events == logs::get(pool, own.uid).await?.length;
        if is_handed && own.writer_uid.is_none() {
            let deleting = store::set_state(pool, &own, State::Deleting).await?;
            return self.advance(deleting, &lock).await.map(|_| true);
        }
        let id = made_up_id(&format!("{:.40}-branch", own.id), own.copy_uid);
        if let Some(sandbox) = own.writer_uid {
            let request =
                RenameVolumeRequest { sandbox_uid: sandbox.into(), volume_id: id.clone() };
            self.mesh.scheduler().rename_volume(request).await?;
        }
        let text = format!("{} now has its home in {home}; what was here is kept as {id}", own.id);
        let event = Event::new(Uuid::now_v7(), Kind::Promotion, text).with("region", home);
        homes::branch(pool, own.uid, &id, event.with("volume", &id)).await?;
        tracing::info!(uid = %own.uid, home, branch = id, "a volume has a new home");
        Ok(true)
    }
}
