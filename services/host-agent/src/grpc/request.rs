//! From requests to what the host's operations take.

use berth_api::{
    Fault, Reason,
    limits::period,
    mesh::v1::{self as api, files},
};
use berth_mounts::Workload;
use berth_pool::Area;
use berth_service::uid::{self, ImageUid, SandboxUid, SnapshotUid, TenantUid, VolumeUid};
use tonic::Streaming;

use crate::{
    durable::Adoption,
    files::{Capture, Owner},
    merge::Order,
    sandbox::{Identity, Launch, Terms},
};

pub fn adoption(call: &api::AdoptVolumeRequest) -> Result<Adoption, Fault> {
    Ok(Adoption {
        tenant: TenantUid::parse(&call.tenant_uid)?,
        volume: VolumeUid::parse(&call.volume_uid)?,
        generation: call.generation,
        point: SnapshotUid::parse(&call.snapshot_uid)?,
        size_bytes: call.size_bytes,
        used_bytes: call.used_bytes,
        sandbox: SandboxUid::parse_optional(&call.sandbox_uid)?,
        disk_bytes: call.disk_bytes,
        recovering: call.recovering,
    })
}

pub fn capture(call: &api::EnsureSnapshotRequest) -> Result<Capture, Fault> {
    Ok(Capture {
        tenant: TenantUid::parse(&call.tenant_uid)?,
        snapshot: SnapshotUid::parse(&call.snapshot_uid)?,
        volume: VolumeUid::parse(&call.volume_uid)?,
        sandbox: SandboxUid::parse_optional(&call.sandbox_uid)?,
    })
}

pub fn launch(call: api::EnsureRunningRequest) -> Result<Launch, Fault> {
    let tenant = TenantUid::parse(&call.tenant_uid)?;
    let root_source = match call.root_source.map(|files| owner(Some(files))).transpose()? {
        Some(Owner::Image(uid)) => Some(Area::Images.tree(tenant, uid)),
        Some(Owner::Snapshot(uid)) => Some(Area::SavedRoots.tree(tenant, uid)),
        Some(Owner::Volume(_)) => return Err(Fault::invalid("root_source", "a volume is no root")),
        None => None,
    };
    let machine = call.machine.unwrap_or_default();
    let idle_timeout = period("idle_timeout", machine.lifecycle.unwrap_or_default().idle_timeout)?;
    Ok(Launch {
        identity: Identity {
            tenant,
            sandbox: SandboxUid::parse(&call.sandbox_uid)?,
            sandbox_id: call.sandbox_id,
            volume: VolumeUid::parse(&call.volume_uid)?,
        },
        terms: Terms { revision: call.revision, generation: call.generation, idle_timeout },
        tenant_id: call.tenant_id,
        volume_id: call.volume_id,
        machine,
        root_source,
        grant: Default::default(),
        gate: call.gate.unwrap_or_default().into(),
    })
}

pub async fn merge(mut parts: Streaming<api::ApplyMergeRequest>) -> Result<Order, Fault> {
    let cut = || Reason::Unavailable.because("the merge's edits were cut off");
    let mut call = parts.message().await?.ok_or_else(cut)?;
    while !call.finish {
        let part = parts.message().await?.ok_or_else(cut)?;
        call.edits.extend(part.edits);
        call.finish = part.finish;
    }
    Ok(Order {
        uid: uid::parse(&call.merge_uid)?,
        tenant: TenantUid::parse(&call.tenant_uid)?,
        volume: VolumeUid::parse(&call.volume_uid)?,
        generation: call.generation,
        sandbox: SandboxUid::parse_optional(&call.sandbox_uid)?,
        from: uid::parse(&call.from_uid)?,
        edits: call.edits,
    })
}

pub fn owner(files: Option<api::Files>) -> Result<Owner, Fault> {
    match files.and_then(|files| files.owner) {
        Some(files::Owner::ImageUid(uid)) => ImageUid::parse(&uid).map(Owner::Image),
        Some(files::Owner::VolumeUid(uid)) => VolumeUid::parse(&uid).map(Owner::Volume),
        Some(files::Owner::SnapshotUid(uid)) => SnapshotUid::parse(&uid).map(Owner::Snapshot),
        None => Err(Fault::invalid("files", "it is required")),
    }
}

pub fn workload(call: api::TryMountRequest) -> Result<Option<Workload>, Fault> {
    let api::TryMountRequest { budget, directories, small_files, large_files, .. } = call;
    let Some(budget) = budget else { return Ok(None) };
    let time = budget
        .time
        .unwrap_or_default()
        .try_into()
        .map_err(|error| Fault::invalid("budget", error))?;
    Ok(Some(Workload { time, requests: budget.requests, directories, small_files, large_files }))
}
