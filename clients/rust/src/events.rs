//! The event log of a volume.

use berth_api::volume::v1::{
    AddNoteRequest, ListEventsRequest, VerifyEventsRequest, VerifyEventsResponse,
    WatchEventsRequest,
};

use crate::{
    Client, Items, LogEvent, Result,
    call::{call, list},
};

impl Client {
    /// Lists the `last` events, or with zero all, oldest first.
    pub fn events(&self, volume: &str, last: u32) -> Items<LogEvent> {
        let request = ListEventsRequest { volume: volume.into(), last, ..Default::default() };
        list!(self, events.list_events, request, events)
    }

    /// Streams what [`Self::events`] lists and then new events, and ends only with a fault.
    pub fn watch_events(&self, volume: &str, last: u32) -> Items<LogEvent> {
        let request = WatchEventsRequest { volume: volume.into(), last, after: 0 };
        self.resuming(
            request,
            |request, event: &LogEvent| request.after = event.sequence,
            |raw, request| async move { raw.events().watch_events(request).await },
        )
    }

    /// Checks the whole log. It must have `hash`, from an earlier check, unless that is empty.
    pub async fn verify_events(&self, volume: &str, hash: &str) -> Result<VerifyEventsResponse> {
        let request = VerifyEventsRequest { volume: volume.into(), hash: hash.into() };
        call!(self, events.verify_events, request).await
    }

    pub async fn add_note(&self, volume: &str, text: &str) -> Result<LogEvent> {
        let request = AddNoteRequest {
            volume: volume.into(),
            text: text.into(),
            request_id: self.request_id(),
        };
        call!(self, events.add_note, request).await
    }
}
