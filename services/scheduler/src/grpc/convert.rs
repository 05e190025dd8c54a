//! A sandbox's row as its message.

use berth_api::{
    Fault,
    common::v1::Attachment,
    name::Kind,
    scheduler::v1::{self as api, sandbox},
};
use berth_service::Tenant;
use berth_store::{etag, timestamp};

use crate::{
    sandbox::mounts,
    store::sandboxes::{Sandbox, State},
};

const STATES: [(State, sandbox::State); 11] = [
    (State::Creating, sandbox::State::Creating),
    (State::Starting, sandbox::State::Starting),
    (State::Running, sandbox::State::Running),
    (State::Stopping, sandbox::State::Stopping),
    (State::Stopped, sandbox::State::Stopped),
    (State::Restoring, sandbox::State::Restoring),
    (State::Deleting, sandbox::State::Deleting),
    (State::Pausing, sandbox::State::Pausing),
    (State::Paused, sandbox::State::Paused),
    (State::Resuming, sandbox::State::Resuming),
    (State::Moving, sandbox::State::Moving),
];

impl From<State> for sandbox::State {
    fn from(state: State) -> Self {
        STATES.iter().find(|(own, _)| *own == state).map_or(Self::Unspecified, |pair| pair.1)
    }
}

pub fn state(number: i32) -> Result<State, Fault> {
    let found = STATES.iter().find(|(_, public)| i32::from(*public) == number);
    found
        .map(|pair| pair.0)
        .ok_or_else(|| Fault::invalid("states", format!("{number} is no state")))
}

pub fn convert(tenant: &Tenant, sandbox: Sandbox) -> api::Sandbox {
    let machine = sandbox.machine.0;
    let lifecycle = machine.lifecycle.unwrap_or_default();
    let policy = Some(&machine.policy_id).filter(|id| !id.is_empty());
    api::Sandbox {
        name: tenant.name(Kind::Sandbox, &sandbox.id),
        uid: sandbox.uid.into(),
        labels: sandbox.labels.0,
        create_time: timestamp(sandbox.create_time),
        etag: etag(sandbox.update_time),
        state: sandbox::State::from(sandbox.state).into(),
        policy: policy.map(|id| tenant.name(Kind::Policy, id)).unwrap_or_default(),
        image: tenant.name(Kind::Image, &machine.image_id),
        volume: tenant.name(Kind::Volume, &sandbox.volume_id),
        runtime: machine.runtime,
        resources: machine.resources,
        env: machine.env,
        image_digest: machine.image_digest,
        volume_uid: sandbox.volume_uid.into(),
        host: sandbox.host,
        last_ending: sandbox.last_ending.map(|ending| ending.0),
        idle_timeout: lifecycle.idle_timeout,
        time_limit: lifecycle.time_limit,
        expire_time: sandbox.expire_time.and_then(timestamp),
        snapshot_schedule: lifecycle.snapshot_schedule,
        host_labels: machine.host_labels,
        mounts: machine.mounts.into_iter().map(|it| mount(tenant, it)).collect(),
        last_recovery: sandbox.last_recovery.map(|recovery| recovery.0),
    }
}

fn mount(
    tenant: &Tenant,
    Attachment { mount_id, path, pin, writable, .. }: Attachment,
) -> api::SandboxMount {
    api::SandboxMount { mount: tenant.name(Kind::Mount, &mount_id), path, pin, writable }
}

pub fn attachments(
    tenant: &Tenant,
    asked: Vec<api::SandboxMount>,
) -> Result<Vec<Attachment>, Fault> {
    let attachment = |api::SandboxMount { mount, path, pin, .. }| {
        let mount_id = tenant.id_in("mounts", &mount, Kind::Mount)?.into();
        Ok(Attachment { mount_id, path, pin, ..Default::default() })
    };
    mounts::check(asked.into_iter().map(attachment).collect::<Result<_, Fault>>()?)
}
