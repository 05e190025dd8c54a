//! The audit log. A watch goes by cursor, so a broken connection neither loses nor repeats an event.

use berth_api::policy::v1::{AuditEvent, ListAuditEventsRequest, WatchAuditEventsRequest};

use crate::{Client, Items, call::list};

impl Client {
    /// Lists a sandbox's events, oldest first. An empty name lists the tenant's changes.
    pub fn audit(&self, sandbox: &str) -> Items<AuditEvent> {
        let request = ListAuditEventsRequest { sandbox: sandbox.into(), ..Default::default() };
        list!(self, audit.list_audit_events, request, events)
    }

    /// Streams what [`Self::audit`] lists and then new events, and ends only with a fault.
    pub fn watch_audit(&self, sandbox: &str) -> Items<AuditEvent> {
        let request = WatchAuditEventsRequest { sandbox: sandbox.into(), ..Default::default() };
        self.resuming(
            request,
            |request, event: &AuditEvent| request.cursor.clone_from(&event.cursor),
            |raw, request| async move { raw.audit().watch_audit_events(request).await },
        )
    }
}
