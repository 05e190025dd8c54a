//! A tenant's lifecycle events. They go by cursor, so a broken connection neither loses nor repeats
//! one.

use std::time::Duration;

use berth_api::scheduler::v1::{SandboxEvent, WatchSandboxesRequest, sandbox_event::Kind};
use futures::{StreamExt, stream};
use tokio::time::Instant;

use crate::{
    Client, Items, Reason, Result,
    call::{Patience, open},
};

/// A stream that lasted this long had worked, so its break begins a new outage.
pub(crate) const STEADY: Duration = Duration::from_secs(1);

/// Where a watch begins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Since {
    #[default]
    Now,
    /// At the oldest event that is kept.
    Start,
    /// After the event with this cursor.
    Cursor(String),
}

impl Client {
    /// Streams what happens to the tenant's sandboxes, in order, and ends only with a fault. No
    /// event after this returns is missed. One of the kind `CaughtUp` parts the past from the
    /// present.
    pub async fn watch_sandboxes(&self, since: Since) -> Result<Items<SandboxEvent>> {
        let watcher = Watcher {
            client: self.clone(),
            events: self.sandbox_events(&since).await?,
            since,
            caught_up: false,
            opened: Instant::now(),
            patience: Patience::new(),
        };
        let events = stream::try_unfold(watcher, |mut watcher| async {
            Ok(Some((watcher.next().await?, watcher)))
        });
        Ok(events.boxed())
    }

    /// The first event has arrived when this returns, so there is always a cursor to go on from.
    async fn sandbox_events(&self, since: &Since) -> Result<Items<SandboxEvent>> {
        let mut request = WatchSandboxesRequest::default();
        match since {
            Since::Now => {}
            Since::Start => request.from_start = true,
            Since::Cursor(cursor) => request.cursor.clone_from(cursor),
        }
        open!(self, sandboxes.watch_sandboxes, request).await
    }
}

struct Watcher {
    client: Client,
    events: Items<SandboxEvent>,
    since: Since,
    caught_up: bool,
    opened: Instant,
    patience: Patience,
}

impl Watcher {
    async fn next(&mut self) -> Result<SandboxEvent> {
        loop {
            let fault = match self.events.next().await {
                Some(Ok(event)) => {
                    self.since = Since::Cursor(event.cursor.clone());
                    // Each connection catches up, and the caller sees one stream.
                    if event.kind() == Kind::CaughtUp
                        && std::mem::replace(&mut self.caught_up, true)
                    {
                        continue;
                    }
                    self.patience = Patience::new();
                    return Ok(event);
                }
                Some(Err(fault)) => fault,
                None => Reason::Unavailable.because("the events ended"),
            };
            if self.opened.elapsed() > STEADY {
                self.patience = Patience::new();
            }
            self.patience.wait(&self.client, fault).await?;
            self.events = self.client.sandbox_events(&self.since).await?;
            self.opened = Instant::now();
        }
    }
}
