use std::time::SystemTime;

use berth_api::{
    Fault,
    name::Kind,
    scheduler::v1::{SandboxEvent, WatchSandboxesRequest, sandbox, sandbox_event},
};
use berth_service::Tenant;
use berth_store::timestamp;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tonic::Status;

use crate::{
    Scheduler,
    store::events,
    watch::{Sighting, Since},
};

pub async fn watch(
    scheduler: &Scheduler,
    tenant: Tenant,
    request: WatchSandboxesRequest,
) -> Result<BoxStream<'static, Result<SandboxEvent, Status>>, Status> {
    tenant.check_parent(&request.parent)?;
    let since = match request.cursor.as_str() {
        "" if request.from_start => Since::Start,
        "" => Since::Now,
        text => Since::After(position(&tenant, text)?),
    };
    let watch = scheduler.watch(tenant.uid, since).await?;
    let sightings = stream::try_unfold(watch, |mut watch| async move {
        watch.next().await.map(|sighting| Some((sighting, watch)))
    });
    Ok(sightings.map(move |sighting| Ok(convert(&tenant, sighting?))).boxed())
}

/// It has the tenant's uid so that another's is refused, where a bare number would be taken.
fn cursor(tenant: &Tenant, number: i64) -> String {
    format!("{}-{number}", tenant.uid.0.simple())
}

fn position(tenant: &Tenant, text: &str) -> Result<i64, Fault> {
    let number = text.rsplit_once('-').and_then(|(_, number)| number.parse().ok());
    let number = number.filter(|&number| cursor(tenant, number) == text);
    number.ok_or_else(|| Fault::invalid("cursor", "no watch of this tenant gave it"))
}

fn convert(tenant: &Tenant, sighting: Sighting) -> SandboxEvent {
    let event = match sighting {
        Sighting::Event(event) => event,
        Sighting::CaughtUp(number) => {
            return SandboxEvent {
                cursor: cursor(tenant, number),
                kind: sandbox_event::Kind::CaughtUp.into(),
                time: Some(SystemTime::now().into()),
                ..Default::default()
            };
        }
    };
    let (kind, state) = match event.kind {
        events::Kind::StateChanged => (sandbox_event::Kind::StateChanged, event.state.into()),
        events::Kind::Deleted => (sandbox_event::Kind::Deleted, sandbox::State::Unspecified),
        events::Kind::SnapshotTaken => (sandbox_event::Kind::SnapshotTaken, event.state.into()),
        events::Kind::SaveFailed => (sandbox_event::Kind::SaveFailed, event.state.into()),
    };
    SandboxEvent {
        cursor: cursor(tenant, event.number),
        kind: kind.into(),
        time: timestamp(event.time),
        sandbox: tenant.name(Kind::Sandbox, &event.sandbox_id),
        sandbox_uid: event.sandbox_uid.into(),
        state: state.into(),
        ending: event.ending.map(|ending| ending.0),
        snapshot: event.snapshot_id.map(|id| tenant.name(Kind::Snapshot, &id)).unwrap_or_default(),
        message: event.message,
    }
}
