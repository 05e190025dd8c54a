//! What runsc is told: its flags, and the OCI spec.

use std::io;

use berth_runtime::{AGENT, Instance, Limits, Sources};
use serde_json::{Value, json};

use crate::{layout, network};

#[rustfmt::skip]
pub const FLAGS: [&str; 8] = [
    // Short wherever the instance's directory is, since runsc puts a socket here.
    "--root=/proc/self/cwd/state",
    "--network=none",
    // Writes go straight to the pool, where a snapshot finds them.
    "--overlay2=none",
    "--file-access=exclusive",
    "--file-access-mounts=shared",
    // The only host socket that a guest can see is its own agent's.
    "--host-uds=open",
    "--cpu-num-from-quota",
    // A connection that cannot be saved is reset, and does not fail the save.
    "--net-disconnect-ok",
];

/// Docker's defaults, and three that the guest agent keeps from its commands: to mount, to set their
/// limits, and to hold them. All are capabilities within gVisor's kernel, never the host's.
#[rustfmt::skip]
const CAPABILITIES: [&str; 17] = [
    "CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL",
    "CAP_MKNOD", "CAP_NET_BIND_SERVICE", "CAP_NET_RAW", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP",
    "CAP_SETUID", "CAP_SYS_CHROOT",
    "CAP_SYS_ADMIN", "CAP_SYS_RESOURCE", "CAP_SYS_PTRACE",
];

const CPU_PERIOD_MICROSECONDS: u32 = 100_000;

/// As the `resources` of an OCI spec.
pub fn resources(limits: Limits) -> Value {
    json!({
        // `swap` counts memory too, so this allows none.
        "memory": { "limit": limits.memory_bytes, "swap": limits.memory_bytes },
        "cpu": {
            "period": CPU_PERIOD_MICROSECONDS,
            "quota": (limits.cpus * f64::from(CPU_PERIOD_MICROSECONDS)) as u64,
        },
        // The guest enforces the exact limit. This one protects the host, where gVisor needs
        // a few tasks for each of the guest's.
        "pids": { "limit": u64::from(limits.max_processes) * 8 + 1024 },
    })
}

pub(crate) fn oci(
    instance: &Instance,
    sources: &Sources,
    limits: Limits,
    networked: bool,
) -> io::Result<Value> {
    let (mounts, annotations) =
        layout::describe(&instance.contract(), &sources.scratch, limits.scratch_bytes)?;
    let namespaces = ["pid", "network", "ipc", "uts", "mount"].map(|kind| match kind {
        "network" if networked => json!({ "type": kind, "path": network::NAMESPACE }),
        _ => json!({ "type": kind }),
    });
    Ok(json!({
        "ociVersion": "1.0.2",
        "root": { "path": sources.agent.to_string_lossy() },
        "process": {
            "args": [format!("/{AGENT}")],
            "cwd": "/",
            "user": { "uid": 0, "gid": 0 },
            "capabilities": { "bounding": CAPABILITIES, "effective": CAPABILITIES, "permitted": CAPABILITIES },
            "rlimits": [{ "type": "RLIMIT_NOFILE", "soft": 65_536, "hard": 1_048_576 }],
        },
        "mounts": mounts,
        "annotations": annotations,
        "linux": {
            "cgroupsPath": format!("/{}", instance.name()),
            "namespaces": namespaces,
            "rootfsPropagation": "rslave",
            "resources": resources(limits),
        },
    }))
}
