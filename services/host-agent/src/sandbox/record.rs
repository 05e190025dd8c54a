//! What the next agent must know to adopt a run. It is written once the guest answers, and an
//! instance without one is never adopted. Fields are added, with defaults, and never changed.

use std::{io, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_api::{common::v1::Machine, mesh::v1::Gate};
use berth_pool::{Area, Tree};
use berth_runtime::{Instance, Shape};
use berth_service::uid::{SandboxUid, TenantUid, VolumeUid};
use prost::Message;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Launch, Spare};
use crate::disk;

const FILE: &str = "run.v1.json";

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub identity: Identity,
    #[serde(flatten)]
    pub terms: Terms,
    #[serde(default)]
    pub origin: Origin,
    /// Unknown for a run of a release that had no policies.
    #[serde(default)]
    pub settings: Option<Settings>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub tenant: TenantUid,
    pub sandbox: SandboxUid,
    pub sandbox_id: String,
    pub volume: VolumeUid,
}

/// What the scheduler last said of a run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub revision: u64,
    pub generation: u64,
    pub idle_timeout: Option<Duration>,
}

/// How a run began.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    pub revision: u64,
    /// Unknown for a run of the first release, whose guest agent cannot be held either.
    pub shape: Option<Shape>,
    /// The instance whose processes it has taken over, while that one may still exist.
    pub replaces: Option<Uuid>,
}

/// The rest of its launch: enough to ask for its grant, and to load its memory into a new run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Settings {
    tenant_id: String,
    volume_id: String,
    /// As protobuf in base 64, without its variables.
    machine: String,
    /// Likewise.
    #[serde(default)]
    gate: String,
}

impl Settings {
    pub fn of(launch: &Launch) -> Self {
        let machine =
            Machine { env: Default::default(), image_config: None, ..launch.machine.clone() };
        Self {
            tenant_id: launch.tenant_id.clone(),
            volume_id: launch.volume_id.clone(),
            machine: BASE64_STANDARD.encode(machine.encode_to_vec()),
            gate: BASE64_STANDARD.encode(launch.gate.encode_to_vec()),
        }
    }
}

impl Record {
    pub fn of(launch: &Launch, spare: &Spare, replaces: Option<Uuid>) -> Self {
        let (identity, terms) = (launch.identity.clone(), launch.terms);
        let shape = Some(spare.shape.clone());
        let origin = Origin { revision: terms.revision, shape, replaces };
        Self { identity, terms, origin, settings: Some(Settings::of(launch)) }
    }

    /// It has no grant yet.
    pub fn launch(&self) -> Option<Launch> {
        let Settings { tenant_id, volume_id, machine, gate } = self.settings.as_ref()?;
        Some(Launch {
            identity: self.identity.clone(),
            terms: self.terms,
            tenant_id: tenant_id.clone(),
            volume_id: volume_id.clone(),
            machine: Machine::decode(&*BASE64_STANDARD.decode(machine).ok()?).ok()?,
            root_source: None,
            grant: Default::default(),
            gate: Gate::decode(&*BASE64_STANDARD.decode(gate).ok()?).ok()?.into(),
        })
    }

    pub fn load(instance: &Instance) -> Option<Self> {
        disk::load(&instance.directory.join(FILE))
    }

    pub fn save(&self, instance: &Instance) -> io::Result<()> {
        disk::save(&instance.directory.join(FILE), self)
    }
}

impl Identity {
    pub fn root(&self) -> Tree {
        Area::Roots.tree(self.tenant, self.sandbox)
    }

    pub fn workspace(&self) -> Tree {
        Area::Volumes.tree(self.tenant, self.volume)
    }

    pub fn paused(&self) -> Tree {
        Area::Paused.tree(self.tenant, self.sandbox)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_the_first_release_is_read() {
        let uid = "0193f000-0000-7000-8000-000000000001";
        let old = serde_json::json!({
            "tenant": uid, "sandbox": uid, "sandbox_id": "box", "volume": uid,
            "revision": 3, "generation": 4,
        });
        let Record { identity, terms, origin, settings } = serde_json::from_value(old).unwrap();
        assert_eq!((identity.sandbox_id.as_str(), terms.revision, terms.generation), ("box", 3, 4));
        assert_eq!((terms.idle_timeout, origin.shape), (None, None));
        assert!(settings.is_none());
    }
}
