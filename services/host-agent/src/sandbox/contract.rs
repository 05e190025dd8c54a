//! What a sandbox reads about itself in /run/berth. Fields are added and never changed.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use berth_gvisor::Instance;
use serde_json::json;

use super::Launch;

const README: &str = "\
This sandbox is run by Berth. contract.json, beside this file, says the same for programs.

/workspace         Keep your work here. It outlives this sandbox, and is in every snapshot and fork.
the rest of /      Installed packages last across stops, and go when the sandbox is deleted.
/scratch and /tmp  Temporary. Emptied at every stop, and never in a snapshot or fork.

Processes end when the sandbox stops. There is no network beyond loopback.
";

pub fn directory(instance: &Instance) -> PathBuf {
    instance.directory.join("contract")
}

pub fn write(directory: &Path, launch: &Launch) -> io::Result<()> {
    let resources = launch.resources();
    let contract = json!({
        "version": 1,
        "name": launch.identity.sandbox_id,
        "tenant": launch.tenant_id,
        "runtime": "gvisor",
        "image": { "name": launch.machine.image_id, "digest": launch.machine.image_digest },
        "volume": launch.volume_id,
        "durableRoot": "/workspace",
        "temporary": ["/scratch", "/tmp"],
        "limits": {
            "cpus": resources.cpus,
            "memoryBytes": resources.memory_bytes,
            "maxProcesses": resources.max_processes,
            "diskBytes": resources.disk_bytes,
            "scratchBytes": resources.scratch_bytes,
        },
        "scope": {},
        "mounts": [],
        "egress": [],
    });
    fs::create_dir_all(directory)?;
    fs::write(directory.join("README"), README)?;
    fs::write(directory.join("name"), format!("{}\n", launch.identity.sandbox_id))?;
    fs::write(directory.join("contract.json"), format!("{contract:#}\n"))
}
