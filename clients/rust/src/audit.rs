//! The audit log. A watch goes by cursor, so a broken connection neither loses nor repeats an event.

use berth_api::policy::v1::{AuditEvent, ListAuditEventsRequest, WatchAuditEventsRequest};
use futures::{StreamExt, stream};
use tokio::time::Instant;
use tonic::Streaming;

use crate::{
    Client, Items, Reason, Result,
    call::{Patience, list},
    watch::STEADY,
};

impl Client {
    /// Lists a sandbox's events, oldest first. An empty name lists the tenant's changes.
    pub fn audit(&self, sandbox: &str) -> Items<AuditEvent> {
        let request = ListAuditEventsRequest { sandbox: sandbox.into(), ..Default::default() };
        list!(self, audit.list_audit_events, request, events)
    }

    /// Streams what [`Self::audit`] lists and then new events, and ends only with a fault.
    pub fn watch_audit(&self, sandbox: &str) -> Items<AuditEvent> {
        let request = WatchAuditEventsRequest { sandbox: sandbox.into(), ..Default::default() };
        let watcher = Watcher { client: self.clone(), request, events: None };
        let events = stream::try_unfold(watcher, |mut watcher| async {
            Ok(Some((watcher.next().await?, watcher)))
        });
        events.boxed()
    }
}

struct Watcher {
    client: Client,
    request: WatchAuditEventsRequest,
    events: Option<Streaming<AuditEvent>>,
}

impl Watcher {
    async fn next(&mut self) -> Result<AuditEvent> {
        let mut patience = Patience::new();
        loop {
            let fault = match self.open().await {
                Ok(mut events) => {
                    let opened = Instant::now();
                    let fault = match events.message().await {
                        Ok(Some(event)) => {
                            self.request.cursor.clone_from(&event.cursor);
                            self.events = Some(events);
                            return Ok(event);
                        }
                        Ok(None) => Reason::Unavailable.because("the events ended"),
                        Err(status) => status.into(),
                    };
                    if opened.elapsed() > STEADY {
                        patience = Patience::new();
                    }
                    fault
                }
                Err(fault) => fault,
            };
            patience.wait(&self.client, fault).await?;
        }
    }

    async fn open(&mut self) -> Result<Streaming<AuditEvent>> {
        if let Some(events) = self.events.take() {
            return Ok(events);
        }
        let client = &self.client;
        client.answer(client.raw().audit().watch_audit_events(self.request.clone()).await)
    }
}
