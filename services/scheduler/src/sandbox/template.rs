//! What new sandboxes are made from, and which hosts they go to. Nothing here changes anything.

use std::collections::BTreeMap;

use berth_api::{
    Fault,
    common::v1::{Attachment, Lifecycle, Machine, Resources, Runtime},
    limits::Labels,
    mesh::v1::{DescribeImageRequest, Source},
};
use berth_service::{
    Captured,
    uid::{ImageUid, SnapshotUid, TenantUid, VolumeUid},
};
use berth_store::Result;

use super::need_of;
use crate::{
    Scheduler,
    error::Refusal,
    fleet::{Chosen, Reservation},
    placement::{self, Need},
    resources, runtimes,
    store::sandboxes::{Binding, Plan, Template},
};

pub struct Blueprint<'a> {
    pub image: &'a str,
    pub runtime: Runtime,
    pub volume: Option<&'a str>,
    pub resources: Resources,
    pub env: BTreeMap<String, String>,
    pub lifecycle: Option<Lifecycle>,
    pub host_labels: Labels,
    pub policy: Option<&'a str>,
    pub mounts: Vec<Attachment>,
}

/// Whether a fork's children get the processes of its source.
#[derive(Clone, Copy, PartialEq)]
pub enum Processes {
    /// From a snapshot that has them.
    IfSaved,
    Required,
    LeftOut,
}

/// How a fork's children differ from its source.
#[derive(Clone, Copy)]
pub struct Forking<'a> {
    pub processes: Processes,
    pub policy: Option<&'a str>,
    pub without_mounts: bool,
    /// For a strict replay: the uid of the policy that they must get, and the runtime's version.
    pub exactly: Option<(&'a str, &'a str)>,
}

pub enum Origin<'a> {
    Image(Box<Blueprint<'a>>),
    /// As it was described a moment ago. What could not be fails no repeat.
    Sandbox(Box<Result<Source, Fault>>, Forking<'a>),
    Snapshot(&'a str, Box<Result<Captured, Fault>>, Forking<'a>),
}

type Placed = (Template, Vec<Chosen>, Reservation);

impl Scheduler {
    pub(super) async fn template(
        &self,
        tenant: TenantUid,
        origin: &Origin<'_>,
        count: usize,
    ) -> Result<Placed> {
        let (snapshot, source, capture, binding) = match *origin {
            Origin::Image(ref asked) => return self.template_from_image(tenant, asked).await,
            Origin::Sandbox(ref found, Forking { processes, policy, .. }) => {
                let with_memory = processes == Processes::Required;
                let source = Source { with_memory, ..found.as_ref().clone()? };
                let binding = match policy {
                    Some(_) => self.binding_to(tenant, policy).await?,
                    None => source.machine.as_ref().map(Binding::of).unwrap_or_default(),
                };
                (SnapshotUid::generate(), source, true, binding)
            }
            Origin::Snapshot(id, ref found, Forking { processes, policy, .. }) => {
                let Captured { uid: snapshot, mut source, .. } = found.as_ref().clone()?;
                if source.machine.is_none() {
                    return Err(Refusal::NoRoot(id.into()).into());
                } else if processes == Processes::Required && !source.with_memory {
                    let problem = format!("snapshot \"{id}\" has files and no memory");
                    return Err(Fault::invalid("memory", problem).into());
                }
                source.with_memory &= processes != Processes::LeftOut;
                let binding = match policy {
                    Some(_) => self.binding_to(tenant, policy).await?,
                    None => self.inherited_binding(tenant, &source).await?,
                };
                (snapshot, source, false, binding)
            }
        };
        let mut machine = binding.onto(source.machine.clone().unwrap_or_default());
        let runtime = machine.runtime().or_gvisor();
        runtimes::allowed(&self.database.pool, tenant, runtime).await?;
        machine.mounts = match origin {
            Origin::Sandbox(_, how) | Origin::Snapshot(.., how) if how.without_mounts => Vec::new(),
            _ => self.describe_mounts(tenant, machine.mounts).await?,
        };
        let saved = match (source.with_memory, capture) {
            (false, _) => None,
            (true, false) => source.memory.clone(),
            (true, true) => {
                self.catch_up().await?;
                self.fleet.peek(&source.host, |host| placement::saved_on(&host.traits, runtime))
            }
        };
        // A snapshot that is yet to be taken would have to be uploaded whole before a child could
        // start anywhere else.
        let need =
            Need { saved, data: vec![source.host.clone()], sticks: capture, ..need_of(&machine) };
        let (hosts, reservation) = self.place_all(&need, count).await?;
        if let Origin::Snapshot(.., Forking { exactly: Some((policy, version)), .. }) = *origin {
            let mut versions = hosts.iter().map(|host| self.runtime_version(&host.id, runtime));
            if machine.policy_uid != policy {
                return Err(Refusal::Differs("policy", machine.policy_id).into());
            } else if let Some(other) = versions.find(|it| !version.is_empty() && it != version) {
                return Err(Refusal::Differs("runtime", other).into());
            }
        }
        let plan = Plan::Fork { snapshot, capture };
        Ok((Template { machine, plan, source: Some(source), volume: None }, hosts, reservation))
    }

    async fn template_from_image(
        &self,
        tenant: TenantUid,
        asked: &Blueprint<'_>,
    ) -> Result<Placed> {
        let request =
            DescribeImageRequest { tenant_uid: tenant.into(), image_id: asked.image.into() };
        let image = async { Ok(self.mesh.snapshots().describe_image(request).await?.into_inner()) };
        let (image, runtime) = tokio::try_join!(image, self.runtime_for(tenant, asked.runtime))?;
        let (mut data, mut volume) = (vec![image.host], None);
        if let Some(id) = asked.volume {
            let found = self.mesh.describe_volume(tenant, id).await?;
            volume = Some((VolumeUid::parse(&found.volume_uid)?, id.into()));
            data.insert(0, found.host);
        }
        let binding = self.binding_to(tenant, asked.policy).await?;
        let mut machine = Machine {
            image_id: asked.image.into(),
            image_digest: image.digest,
            image_config: image.config,
            runtime: runtime.into(),
            // The default for cores depends on the host, and is one that any host has.
            resources: Some(resources::complete(asked.resources, 1)?),
            env: asked.env.clone(),
            lifecycle: asked.lifecycle,
            host_labels: asked.host_labels.clone(),
            policy_id: binding.id,
            policy_uid: binding.uid,
            mounts: self.describe_mounts(tenant, asked.mounts.clone()).await?,
        };
        runtimes::check_size(&machine)?;
        let need = Need { data, sticks: volume.is_some(), ..need_of(&machine) };
        let (host, reservation) = self.place(&need).await?;
        machine.resources = Some(resources::complete(asked.resources, host.cpus)?);
        let image = ImageUid::parse(&image.image_uid)?;
        let plan = Plan::Create { image, new_volume: volume.is_none() };
        Ok((Template { machine, plan, source: None, volume }, vec![host], reservation))
    }
}
