//! What a sandbox reads about itself in /run/berth. Fields are added and never changed.

use std::{fs, io, path::Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_api::{common::v1::Attachment, policy::v1::EgressRule};
use berth_network::GATEWAY;
use serde_json::{Value, json};
use uuid::Uuid;

use super::Launch;
use crate::{disk::replace, session::EVENTS};

const CONTRACT: &str = "contract.json";
const AUTHORITY: &str = "ca.pem";
const PUBLIC_ROOTS: &str = "public-ca.pem";
const README: &str = "\
This sandbox is run by Berth. contract.json, beside this file, says the same for programs.

/workspace         Keep your work here. It outlives this sandbox, and is in every snapshot and fork.
the rest of /      Installed packages last across stops, and go when the sandbox is deleted.
/scratch and /tmp  Temporary. Emptied at every stop, and only in snapshots and forks with memory.

Processes end when the sandbox stops.

`mounts` in contract.json lists the directories that show a bucket. They are in no snapshot. One with
a `pin` never changes. In one that is `writable`, a file is stored when it is closed, or soon after.

Nothing goes out but what `egress` in contract.json lists, and that needs no proxy settings. Where a
rule has `inject`, a credential is added to that header on the way: you do not need it, and cannot
read it. `scope` lists the paths of /workspace that are read-only or hidden. Both can change.

Work in sessions: `berth session begin` prints the handoff, and /workspace is read-only until you give
its digest to `berth session ack`. `berth session step TITLE` commits and snapshots, `berth note TEXT`
adds to the event log, and `berth session end` shows what you have left undocumented. The command is
bin/berth beside this file. Once it has been used, events.jsonl has the end of the log.

A request under a rule with an `effect` is sent once, even after a restore: a repeat gets the recorded
answer. Status 428 means that it waits for a person's approval: send the very same request again later.

A pause, or a snapshot with memory, saves processes, and they may then run on in several copies.
The file `incarnation` changes each time that they are brought back, before any of them runs. When
it has, seed your random number generators again, and read `name` again.
";

/// How a run came to be.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Incarnation {
    Started,
    Forked,
    Restored,
    Resumed,
}

/// For a guest that reads none of this yet, so no file needs to be replaced whole. `agent` is the
/// guest agent that it runs, which is also its `berth` command.
pub fn write(
    directory: &Path,
    launch: &Launch,
    cause: Incarnation,
    agent: &Path,
    public_roots: &[u8],
) -> io::Result<()> {
    let (resources, id, cause) = (launch.resources(), Uuid::new_v4(), json!(cause));
    let mut contract = json!({
        "version": 1,
        "name": launch.identity.sandbox_id,
        "tenant": launch.tenant_id,
        "incarnation": { "id": id, "cause": cause },
        "runtime": launch.runtime().to_string(),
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
        "policy": null,
        "scope": {},
        "mounts": Vec::from_iter(launch.machine.mounts.iter().map(describe_mount)),
        "egress": [],
    });
    show_grant(&mut contract, launch);
    let (cause, authority) = (cause.as_str().unwrap_or_default(), &launch.grant.root_certificate);
    let public_roots: &[u8] = if authority.is_empty() { &[] } else { public_roots };
    fs::write(directory.join("incarnation"), format!("{id} {cause}\n"))?;
    fs::write(directory.join("README"), README)?;
    fs::write(directory.join("name"), format!("{}\n", launch.identity.sandbox_id))?;
    fs::write(directory.join("resolv.conf"), format!("nameserver {GATEWAY}\n"))?;
    // Saved memory may have these open, and loads only where they exist.
    fs::write(directory.join(AUTHORITY), pem(authority))?;
    fs::write(directory.join(PUBLIC_ROOTS), public_roots)?;
    fs::write(directory.join(EVENTS), "")?;
    fs::create_dir_all(directory.join("bin"))?;
    fs::hard_link(agent, directory.join("bin/berth"))?;
    fs::write(directory.join(CONTRACT), format!("{contract:#}\n"))
}

/// Shows a later grant. The guest agent makes its bundle of roots from the two files of certificates.
pub fn update(directory: &Path, launch: &Launch, public_roots: &[u8]) -> io::Result<()> {
    let grant = &launch.grant;
    if !grant.root_certificate.is_empty() {
        replace(&directory.join(PUBLIC_ROOTS), public_roots)?;
    }
    replace(&directory.join(AUTHORITY), pem(&grant.root_certificate).as_bytes())?;

    let path = directory.join(CONTRACT);
    let mut contract: Value = serde_json::from_slice(&fs::read(&path)?)?;
    show_grant(&mut contract, launch);
    replace(&path, format!("{contract:#}\n").as_bytes())
}

/// With none of its secrets.
fn show_grant(contract: &mut Value, launch: &Launch) {
    let (grant, scope) = (&launch.grant, launch.scope());
    contract["policy"] = match grant.policy_id.as_str() {
        "" => Value::Null,
        name => json!({ "name": name, "version": grant.policy_version }),
    };
    contract["scope"] = without_blanks(
        json!({ "readOnly": scope.read_only, "hidden": scope.hidden, "writable": scope.writable }),
    );
    contract["egress"] = grant.egress.iter().map(describe).collect();
}

fn describe_mount(mount: &Attachment) -> Value {
    let Attachment { mount_id, path, writable, pin, .. } = mount;
    without_blanks(json!({ "name": mount_id, "path": path, "writable": writable, "pin": pin }))
}

fn describe(rule: &EgressRule) -> Value {
    // A value may have a credential written out in it, so only the header is named.
    let inject = rule.inject.as_ref().map_or("", |inject| match inject.header.as_str() {
        "" => "Authorization",
        header => header,
    });
    without_blanks(json!({
        "preset": rule.preset, "host": rule.host, "cidr": rule.cidr, "ports": rule.ports,
        "methods": rule.methods, "paths": rule.paths, "inject": inject, "model": rule.model,
        "effect": rule.effect.as_ref().map_or("", |it| if it.approval { "approval" } else { "once" }),
    }))
}

fn without_blanks(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| *value != json!("") && *value != json!([]));
    }
    object
}

fn pem(certificate: &[u8]) -> String {
    if certificate.is_empty() {
        return String::new();
    }
    let lines = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n");
    format!("-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n", String::from_iter(lines))
}
