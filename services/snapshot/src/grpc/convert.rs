//! Rows as the API shows them. `name` makes a resource's name from its id.

use std::collections::HashMap;

use berth_api::{
    common::v1::{Durability, durability},
    name::Kind,
    scheduler::v1::Carried,
    snapshot::v1 as api,
};
use berth_service::Tenant;
use berth_store::{Result, timestamp};
use uuid::Uuid;

use crate::{
    Snapshots,
    store::{
        State,
        images::Image,
        snapshots::Snapshot,
        stored::{self, Progress, Stage},
    },
};

/// How far some rows are on their way to the store. `None` if there is no store.
pub struct Shown(Option<HashMap<Uuid, Progress>>);

impl Snapshots {
    /// With no `uids` this asks nothing, and shows what has only just been made.
    pub(super) async fn show(&self, uids: Vec<Uuid>) -> Result<Shown> {
        if self.durable.is_none() || uids.is_empty() {
            return Ok(Shown(self.durable.is_some().then(HashMap::new)));
        }
        let rows = stored::progress(&self.database.pool, &uids).await?;
        Ok(Shown(Some(rows.into_iter().map(|row| (row.uid, row)).collect())))
    }
}

impl Shown {
    pub fn image(&self, tenant: &Tenant, row: Image) -> api::Image {
        let durability = self.durability(row.uid.0);
        api::Image { durability, ..image(|kind, id| tenant.name(kind, id), row) }
    }

    pub fn snapshot(&self, tenant: &Tenant, row: Snapshot) -> api::Snapshot {
        let named = row.id.is_some() && matches!(row.state, State::Making | State::Ready);
        let durability = self.durability(row.uid.0).filter(|_| named);
        api::Snapshot { durability, ..snapshot(|kind, id| tenant.name(kind, id), row) }
    }

    fn durability(&self, uid: Uuid) -> Option<Durability> {
        let Some(row) = self.0.as_ref()?.get(&uid) else {
            return Some(Durability { state: durability::State::Pending.into(), ..<_>::default() });
        };
        let state = match row.state {
            Stage::Pending if row.uploading => durability::State::Uploading,
            Stage::Pending => durability::State::Pending,
            Stage::Durable => durability::State::Durable,
            Stage::Dropped | Stage::Marked => return None,
        };
        Some(Durability {
            state: state.into(),
            read_bytes: row.read_bytes,
            sent_bytes: row.sent_bytes,
            durable_time: row.durable_time.and_then(timestamp),
            error: row.error.clone(),
        })
    }
}

pub fn image(name: impl Fn(Kind, &str) -> String, image: Image) -> api::Image {
    let state = match image.state {
        State::Making => api::image::State::Importing,
        _ => api::image::State::Ready,
    };
    api::Image {
        name: name(Kind::Image, &image.id),
        uid: image.uid.into(),
        labels: image.labels.0,
        create_time: timestamp(image.create_time),
        state: state.into(),
        digest: image.digest,
        config: Some(image.config.0),
        size_bytes: image.size_bytes,
        host: image.host,
        durability: None,
    }
}

pub fn snapshot(name: impl Fn(Kind, &str) -> String, snapshot: Snapshot) -> api::Snapshot {
    let state = match snapshot.state {
        State::Making => api::snapshot::State::Capturing,
        State::Ready => api::snapshot::State::Captured,
        State::Deleted | State::Collecting | State::Collected => api::snapshot::State::Deleted,
    };
    let name = |kind, id: &str| if id.is_empty() { String::new() } else { name(kind, id) };
    let source = snapshot.source.0;
    api::Snapshot {
        name: name(Kind::Snapshot, snapshot.id.as_deref().unwrap_or_default()),
        uid: snapshot.uid.into(),
        labels: snapshot.labels.0,
        create_time: timestamp(snapshot.create_time),
        state: state.into(),
        automatic: snapshot.id.is_none(),
        periodic: snapshot.periodic_of.is_some(),
        carried: Some(Carried::all_of(&source)),
        volume: name(Kind::Volume, &source.volume_id),
        volume_uid: source.volume_uid,
        volume_size_bytes: source.volume_size_bytes,
        sandbox: name(Kind::Sandbox, &source.sandbox_id),
        machine: source.machine,
        parent_uid: source.parent_uid,
        host: source.host,
        memory: source.memory,
        durability: None,
    }
}
