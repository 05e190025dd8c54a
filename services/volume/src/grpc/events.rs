use berth_api::{
    Fault, limits,
    name::Kind,
    volume::v1::{self as api, event_service_server::EventService},
};
use berth_service::{Call, Reply, Tenant, reply};
use berth_store::{Request, Result};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tonic::Status;

use crate::{
    Volumes,
    store::{Volume, logs},
};

impl Volumes {
    async fn named(&self, tenant: &Tenant, name: &str) -> Result<Volume> {
        self.find(tenant.uid, tenant.id_in("volume", name, Kind::Volume)?).await
    }
}

#[tonic::async_trait]
impl EventService for Volumes {
    type WatchEventsStream = BoxStream<'static, Result<api::Event, Status>>;

    async fn list_events(
        &self,
        call: Call<api::ListEventsRequest>,
    ) -> Reply<api::ListEventsResponse> {
        let (tenant, call) = Tenant::of(call)?;
        let (volume, size) =
            (self.named(&tenant, &call.volume).await?, limits::page_size(call.page_size)?);
        let after = match call.page_token.as_str() {
            "" => {
                self.flush_calls(&volume).await;
                self.start_of_last(volume.uid, call.last).await?
            }
            token => {
                token.parse().map_err(|_| Fault::invalid("page_token", "no list call gave it"))?
            }
        };
        let length = logs::get(&self.database.pool, volume.uid).await?.length;
        let events = self.events(volume.uid, after, size).await?;
        let last = events.last().map(|event| event.sequence).filter(|&last| last < length);
        let next_page_token = last.map(|last| last.to_string()).unwrap_or_default();
        reply(api::ListEventsResponse { events, next_page_token })
    }

    async fn watch_events(
        &self,
        call: Call<api::WatchEventsRequest>,
    ) -> Reply<Self::WatchEventsStream> {
        let (tenant, call) = Tenant::of(call)?;
        let volume = self.named(&tenant, &call.volume).await?;
        let subscription = self.notices.watch_one(tenant.uid, volume.uid.into())?;
        let after = match call.after {
            0 => self.start_of_last(volume.uid, call.last).await?,
            after => after,
        };
        let batches = self.follow(volume, after, subscription).await?.map_err(Status::from);
        reply(batches.map_ok(|events| stream::iter(events).map(Ok)).try_flatten().boxed())
    }

    async fn verify_events(
        &self,
        call: Call<api::VerifyEventsRequest>,
    ) -> Reply<api::VerifyEventsResponse> {
        let (tenant, call) = Tenant::of(call)?;
        let kept = hex::decode(call.hash.trim()).map_err(|error| Fault::invalid("hash", error))?;
        let volume = self.named(&tenant, &call.volume).await?;
        self.flush_calls(&volume).await;
        reply(self.verify(volume.uid, &kept).await?)
    }

    async fn add_note(&self, call: Call<api::AddNoteRequest>) -> Reply<api::Event> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "AddNote", &call)?;
        let volume = self.named(&tenant, &call.volume).await?;
        reply(self.add_note(&volume, &call.text, &tenant.actor(), &request).await?)
    }
}
