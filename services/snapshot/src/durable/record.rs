//! The bucket's record of an image, snapshot or point. Its details are an encoded
//! `berth.snapshot.v1.Image` or `Snapshot`, with names that leave out the tenant. The latter is
//! followed by a `berth.mesh.v1.RecordedSource`.

use std::collections::BTreeMap;

use berth_api::{Fault, Reason, mesh::v1 as mesh, name};
use berth_store::Result;
use berth_tree::{Record, Root};
use prost::Message;

use super::fault;
use crate::{
    Snapshots,
    error::Refusal,
    grpc::convert,
    store::{
        State, images,
        snapshots::{self, Snapshot},
        stored::{Kind, Stored},
    },
};

pub const VOLUME: &str = "volume";
pub const ROOT: &str = "root";
const MEMORY: &str = "memory";
const GUEST_AGENT: &str = "guest_agent";

/// The trees that it has, by their names in a record.
pub fn trees(stored: &mesh::Stored) -> Result<BTreeMap<String, Root>, Fault> {
    let all = [
        (VOLUME, &stored.volume),
        (ROOT, &stored.root),
        (MEMORY, &stored.memory),
        (GUEST_AGENT, &stored.guest_agent),
    ];
    let present = all.into_iter().filter(|(_, root)| !root.is_empty());
    present.map(|(name, root)| Ok((name.into(), Root::from_bytes(root).map_err(fault)?))).collect()
}

/// The reverse, with no uid.
pub fn as_stored(trees: &BTreeMap<String, Root>) -> mesh::Stored {
    let [volume, root, memory, guest_agent] = [VOLUME, ROOT, MEMORY, GUEST_AGENT]
        .map(|name| trees.get(name).map(Root::to_bytes).unwrap_or_default().into());
    mesh::Stored { uid: String::new(), volume, root, memory, guest_agent }
}

/// A resource's name without its tenant.
fn name(kind: name::Kind, id: &str) -> String {
    format!("{}/{id}", kind.collection())
}

impl Stored {
    /// Nothing for a point, an automatic snapshot, or what is deleted.
    pub fn name(&self) -> Option<String> {
        let kind = if self.kind == Kind::Image { name::Kind::Image } else { name::Kind::Snapshot };
        self.id.as_ref().filter(|_| !self.retired).map(|id| name(kind, id))
    }

    pub fn volume_name(&self) -> String {
        name(name::Kind::Volume, &self.source.0.volume_id)
    }

    pub fn workspace(&self) -> Result<Root, Fault> {
        self.roots()?.remove(VOLUME).ok_or_else(|| Reason::Internal.because("it has no workspace"))
    }

    pub fn roots(&self) -> Result<BTreeMap<String, Root>, Fault> {
        self.trees.as_ref().map_or_else(|| Ok(BTreeMap::new()), |stored| trees(&stored.0))
    }
}

impl Snapshots {
    pub(super) async fn record(&self, stored: &Stored) -> Result<Record> {
        let pool = &self.database.pool;
        let (kind, mut details) = match stored.kind {
            Kind::Image => {
                let image =
                    images::get(pool, stored.uid.into()).await?.ok_or(Refusal::Collected)?;
                ("image", convert::image(name, image).encode_to_vec())
            }
            Kind::Snapshot => {
                let snapshot = snapshots::get(pool, stored.uid.into()).await?;
                let snapshot = snapshot.ok_or(Refusal::Collected)?;
                ("snapshot", convert::snapshot(name, snapshot).encode_to_vec())
            }
            Kind::Point => ("point", convert::snapshot(name, as_snapshot(stored)).encode_to_vec()),
        };
        let source = (stored.kind != Kind::Image).then(|| stored.source.0.clone());
        details.extend(mesh::RecordedSource { source }.encode_to_vec());
        Ok(Record {
            uid: stored.uid,
            kind: kind.into(),
            name: stored.id.clone().unwrap_or_default(),
            time: stored.start_time.into(),
            trees: stored.roots()?,
            details,
        })
    }
}

fn as_snapshot(point: &Stored) -> Snapshot {
    Snapshot {
        uid: point.uid.into(),
        tenant_uid: point.tenant_uid,
        id: None,
        labels: Default::default(),
        state: State::Ready,
        source: point.source.clone(),
        periodic_of: None,
        mark: None,
        create_time: point.start_time,
        end_time: point.end_time,
        fresh: false,
    }
}
