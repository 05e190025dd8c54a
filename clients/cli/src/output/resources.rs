//! What people see of each resource.

use berth_api::{name::id_of, process::v1::exit::Cause};
use berth_client::{
    FileInfo, Host, Image, Key, Preview, Process, Sandbox, Secret, Snapshot, Tenant, Volume,
};
use prost::Message;

use super::text::{durability, duration, escape, pairs, point, recovery, size, time, word};

pub type Fields = Vec<(&'static str, String)>;

pub trait Resource: Message {
    /// Its message and that of its List response, without `berth.`.
    const MESSAGE: &str;
    const LIST: &str;
    /// The fields that a list shows. Scripts count them, so new ones go last.
    const COLUMNS: &[&str];

    /// All that `get` shows. The first names the resource.
    fn fields(&self) -> Fields;
}

/// Puts the fields that every named resource has around its own.
macro_rules! named {
    ($resource:expr, $($name:literal: $value:expr),* $(,)?) => {
        vec![
            ("name", id_of(&$resource.name).into()),
            $(($name, $value.to_string()),)*
            ("created", time($resource.create_time)),
            ("labels", pairs(&$resource.labels)),
            ("uid", $resource.uid.clone()),
        ]
    };
}

pub(super) use named;

/// Shown only when it is set.
fn flag(set: bool) -> &'static str {
    if set { "true" } else { "" }
}

impl Resource for Tenant {
    const MESSAGE: &str = "policy.v1.Tenant";
    const LIST: &str = "policy.v1.ListTenantsResponse";
    const COLUMNS: &[&str] = &["name", "storage limit", "created", "labels"];

    fn fields(&self) -> Fields {
        let quota = self.quota.unwrap_or_default();
        let limit = |set: bool, text: String| if set { text } else { String::new() };
        let residency = self.residency.clone().unwrap_or_default();
        let rules = residency.replicate.iter().map(|rule| {
            let what = if rule.labels.is_empty() { "all".into() } else { pairs(&rule.labels) };
            what + &limit(!rule.regions.is_empty(), format!("@{}", rule.regions.join(",")))
        });
        named! {
            self,
            "regions": residency.regions.join(","),
            "replicates": Vec::from_iter(rules).join("; "),
            "storage limit": size(self.storage_limit_bytes),
            "only runtime": limit(self.runtime != 0, self.runtime().to_string()),
            "max sandboxes": limit(quota.sandboxes > 0, quota.sandboxes.to_string()),
            "max cpus": limit(quota.cpus > 0.0, quota.cpus.to_string()),
            "max memory": limit(quota.memory_bytes > 0, size(quota.memory_bytes)),
            "max rate": limit(quota.requests_per_second > 0, quota.requests_per_second.to_string()),
        }
    }
}

impl Resource for Key {
    const MESSAGE: &str = "policy.v1.Key";
    const LIST: &str = "policy.v1.ListKeysResponse";
    const COLUMNS: &[&str] = &["name", "created", "labels", "read only", "expires", "sandbox"];

    fn fields(&self) -> Fields {
        named! {
            self,
            "read only": flag(self.read_only),
            "expires": time(self.expire_time),
            "sandbox": id_of(&self.sandbox),
        }
    }
}

impl Resource for Secret {
    const MESSAGE: &str = "policy.v1.Secret";
    const LIST: &str = "policy.v1.ListSecretsResponse";
    const COLUMNS: &[&str] = &["name", "version", "updated", "labels"];

    fn fields(&self) -> Fields {
        named!(self, "version": self.version, "updated": time(self.update_time))
    }
}

impl Resource for Preview {
    const MESSAGE: &str = "policy.v1.Preview";
    const LIST: &str = "policy.v1.ListPreviewsResponse";
    const COLUMNS: &[&str] = &["name", "sandbox", "port", "expires", "labels"];

    fn fields(&self) -> Fields {
        named! {
            self,
            "sandbox": id_of(&self.sandbox),
            "port": self.port,
            "expires": time(self.expire_time),
        }
    }
}

impl Resource for Host {
    const MESSAGE: &str = "scheduler.v1.Host";
    const LIST: &str = "scheduler.v1.ListHostsResponse";
    const COLUMNS: &[&str] = &[
        "name",
        "state",
        "address",
        "cpus",
        "memory",
        "labels",
        "placement",
        "sandboxes",
        "runtimes",
    ];

    fn fields(&self) -> Fields {
        let placement = match (self.draining, self.cordoned) {
            (true, _) => "draining",
            (false, true) => "cordoned",
            (false, false) => "open",
        };
        named! {
            self,
            "state": word(self.state().as_str_name()),
            "placement": placement,
            "sandboxes": self.sandboxes,
            "address": self.address,
            "cpus": self.cpus,
            "memory": size(self.memory_bytes),
            "runtime": self.runtime_version,
            "runtimes": Vec::from_iter(self.engines.iter().map(|it| it.to_string())).join(", "),
            "mount drivers": Vec::from_iter(self.mount_drivers().map(|it| it.to_string())).join(","),
        }
    }
}

impl Resource for Image {
    const MESSAGE: &str = "snapshot.v1.Image";
    const LIST: &str = "snapshot.v1.ListImagesResponse";
    const COLUMNS: &[&str] = &["name", "state", "size", "created", "labels", "durability"];

    fn fields(&self) -> Fields {
        let config = self.config.clone().unwrap_or_default();
        let upload = self.durability.clone().unwrap_or_default();
        named! {
            self,
            "state": word(self.state().as_str_name()),
            "size": size(self.size_bytes),
            "durability": durability(self.durability.as_ref()),
            "durable since": time(upload.durable_time),
            "upload error": upload.error,
            "digest": self.digest,
            "user": config.user,
            "env": config.env.join(","),
            "host": id_of(&self.host),
        }
    }
}

impl Resource for Volume {
    const MESSAGE: &str = "volume.v1.Volume";
    const LIST: &str = "volume.v1.ListVolumesResponse";
    const COLUMNS: &[&str] =
        &["name", "state", "size", "sandbox", "created", "labels", "host", "durable at"];

    fn fields(&self) -> Fields {
        named! {
            self,
            "state": word(self.state().as_str_name()),
            "size": size(self.size_bytes),
            "used": self.used_bytes.map(size).unwrap_or_default(),
            "sandbox": id_of(&self.writer),
            "generation": self.generation,
            "host": id_of(&self.host),
            "durable at": point(self.durable_point.as_ref()),
            "last recovery": recovery(self.last_recovery.as_ref()),
        }
    }
}

impl Resource for Sandbox {
    const MESSAGE: &str = "scheduler.v1.Sandbox";
    const LIST: &str = "scheduler.v1.ListSandboxesResponse";
    const COLUMNS: &[&str] = &[
        "name",
        "state",
        "image",
        "volume",
        "created",
        "labels",
        "idle",
        "expires",
        "snapshot every",
        "host",
        "policy",
    ];

    fn fields(&self) -> Fields {
        let resources = self.resources.unwrap_or_default();
        let schedule = self.snapshot_schedule.unwrap_or_default();
        let keep = Some(schedule.keep_count).filter(|&count| count > 0);
        let ending = self.last_ending.as_ref().map(|ending| {
            let cause = word(ending.cause().as_str_name());
            format!("{cause} at {}: {}", time(ending.time), ending.message)
        });
        named! {
            self,
            "state": word(self.state().as_str_name()),
            "last ending": ending.unwrap_or_default().trim_end_matches(": "),
            "image": id_of(&self.image),
            "volume": id_of(&self.volume),
            "policy": id_of(&self.policy),
            "mounts": super::mount::attachments(&self.mounts),
            "runtime": word(self.runtime().as_str_name()),
            "cpus": resources.cpus,
            "memory": size(resources.memory_bytes),
            "disk": size(resources.disk_bytes),
            "scratch": size(resources.scratch_bytes),
            "max processes": resources.max_processes,
            "env": pairs(&self.env),
            "idle": duration(self.idle_timeout),
            "time limit": duration(self.time_limit),
            "expires": time(self.expire_time),
            "snapshot every": duration(schedule.interval),
            "snapshot keep": keep.map(|count| count.to_string()).unwrap_or_default(),
            "snapshot keep for": duration(schedule.keep_age),
            "snapshot memory": flag(schedule.memory),
            "host": id_of(&self.host),
            "host labels": pairs(&self.host_labels),
            "last recovery": recovery(self.last_recovery.as_ref()),
        }
    }
}

impl Resource for Snapshot {
    const MESSAGE: &str = "snapshot.v1.Snapshot";
    const LIST: &str = "snapshot.v1.ListSnapshotsResponse";
    const COLUMNS: &[&str] = &[
        "name",
        "state",
        "sandbox",
        "volume",
        "created",
        "labels",
        "memory",
        "frozen",
        "durability",
    ];

    fn fields(&self) -> Fields {
        let memory = self.memory.as_ref();
        let upload = self.durability.clone().unwrap_or_default();
        named! {
            self,
            "state": word(self.state().as_str_name()),
            "sandbox": id_of(&self.sandbox),
            "volume": id_of(&self.volume),
            "volume size": size(self.volume_size_bytes),
            "memory": memory.map(|memory| size(memory.size_bytes)).unwrap_or_default(),
            "frozen": duration(memory.and_then(|memory| memory.frozen)),
            "periodic": flag(self.periodic),
            "durability": durability(self.durability.as_ref()),
            "durable since": time(upload.durable_time),
            "upload error": upload.error,
            "host": id_of(&self.host),
        }
    }
}

impl Resource for Process {
    const MESSAGE: &str = "process.v1.Process";
    const LIST: &str = "process.v1.ListProcessesResponse";
    const COLUMNS: &[&str] = &["id", "pid", "state", "started", "labels", "command"];

    fn fields(&self) -> Fields {
        let state = self.exit.map_or("running".into(), |exit| match exit.cause() {
            Cause::Exited => format!("exited {}", exit.code),
            Cause::Signaled => format!("signal {}", exit.signal),
            cause => word(cause.as_str_name()),
        });
        vec![
            ("id", self.id.clone()),
            ("pid", self.pid.to_string()),
            ("state", state),
            ("command", escape(self.argv.join(&b' '))),
            ("detached", self.detached.to_string()),
            ("terminal", self.terminal.to_string()),
            ("output kept", format!("offset {} to {}", self.output_start, self.output_end)),
            ("started", time(self.start_time)),
            ("labels", pairs(&self.labels)),
        ]
    }
}

impl Resource for FileInfo {
    const MESSAGE: &str = "file.v1.FileInfo";
    const LIST: &str = "file.v1.ListDirectoryResponse";
    const COLUMNS: &[&str] = &["kind", "mode", "owner", "size", "modified", "name"];

    fn fields(&self) -> Fields {
        let path = escape(&self.path);
        let mut name = id_of(&path).to_owned();
        if !self.link_target.is_empty() {
            name = format!("{name} -> {}", escape(&self.link_target));
        }
        vec![
            ("path", path),
            ("name", name),
            ("kind", word(self.kind().as_str_name())),
            ("size", self.size_bytes.to_string()),
            ("mode", format!("{:04o}", self.mode)),
            ("owner", format!("{}:{}", self.uid, self.gid)),
            ("modified", time(self.modify_time)),
        ]
    }
}

#[cfg(test)]
mod tests {
    use berth_client::{Effect, Manifest};

    use super::*;
    use crate::output::json;

    fn check<R: Resource + Default>() {
        let items = json::descriptor(R::LIST).unwrap().get_field(1).unwrap();
        assert!(items.is_list());
        assert_eq!(items.kind().as_message().unwrap().full_name(), format!("berth.{}", R::MESSAGE));
        let fields = R::default().fields();
        assert!(R::COLUMNS.iter().all(|column| fields.iter().any(|(name, _)| name == column)));
    }

    #[test]
    fn every_resource_agrees_with_its_contract() {
        check::<Tenant>();
        check::<Key>();
        check::<Host>();
        check::<Image>();
        check::<Volume>();
        check::<Sandbox>();
        check::<Snapshot>();
        check::<Process>();
        check::<FileInfo>();
        check::<Effect>();
        check::<Manifest>();
    }
}
