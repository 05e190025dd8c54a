//! A tenant's lifecycle events. They go by cursor, so a broken connection neither loses nor repeats
//! one.

use std::mem;

use berth_api::scheduler::v1::{SandboxEvent, WatchSandboxesRequest, sandbox_event::Kind};
use futures::{StreamExt, TryStreamExt, future::ready, stream};

use crate::{Client, Items, Result};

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
        let mut request = WatchSandboxesRequest::default();
        match since {
            Since::Now => {}
            Since::Start => request.from_start = true,
            Since::Cursor(cursor) => request.cursor = cursor,
        }
        let mut events = self.resuming(
            request,
            |request, event: &SandboxEvent| {
                request.cursor.clone_from(&event.cursor);
                request.from_start = false;
            },
            |raw, request| async move { raw.sandboxes().watch_sandboxes(request).await },
        );
        // Only once an event has arrived is there a cursor to go on from.
        let first = events.try_next().await?;

        // Each connection catches up, and the caller sees one stream.
        let mut caught_up = false;
        let is_news = move |event: &SandboxEvent| {
            ready(event.kind() != Kind::CaughtUp || !mem::replace(&mut caught_up, true))
        };
        Ok(stream::iter(first.map(Ok)).chain(events).try_filter(is_news).boxed())
    }
}
