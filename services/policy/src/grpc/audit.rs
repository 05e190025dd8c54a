use berth_api::{
    limits,
    policy::v1::{self as api, audit_service_server::AuditService},
};
use berth_service::{Call, Caller, Reply, reply};
use berth_store::Result;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tonic::Status;

use super::sandbox_in;
use crate::{
    Policy,
    audit::{Cursor, Reading},
};

#[tonic::async_trait]
impl AuditService for Policy {
    type WatchAuditEventsStream = BoxStream<'static, Result<api::AuditEvent, Status>>;

    async fn list_audit_events(
        &self,
        call: Call<api::ListAuditEventsRequest>,
    ) -> Reply<api::ListAuditEventsResponse> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let size = limits::page_size(call.page_size)?;
        let cursor = Cursor::parse("page_token", &call.page_token)?;
        let mut reading = self.reading(&caller, &call.parent, &call.sandbox, cursor).await?;
        let (events, more) = reading.next(size).await?;
        let last = events.last().filter(|_| more);
        let next_page_token = last.map(|event| event.cursor.clone()).unwrap_or_default();
        reply(api::ListAuditEventsResponse { events, next_page_token })
    }

    async fn watch_audit_events(
        &self,
        call: Call<api::WatchAuditEventsRequest>,
    ) -> Reply<Self::WatchAuditEventsStream> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let cursor = Cursor::parse("cursor", &call.cursor)?;
        let reading = self.reading(&caller, &call.parent, &call.sandbox, cursor).await?;
        let events = stream::try_unfold(self.watch_audit(reading).await?, |mut watch| async move {
            Ok(Some((watch.next().await?, watch)))
        });
        reply(events.boxed())
    }
}

impl Policy {
    async fn reading(
        &self,
        caller: &Caller,
        parent: &str,
        sandbox: &str,
        cursor: Option<Cursor>,
    ) -> Result<Reading> {
        let tenant = self.tenant_for(caller, "parent", parent).await?;
        let sandbox = sandbox_in(&tenant, "sandbox", sandbox)?;
        self.open_audit(tenant, sandbox, cursor).await
    }
}
