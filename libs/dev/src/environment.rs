//! Which variables reach which process. Each inherits those of `berth dev`, so any setting can be
//! given that way, but a secret goes only to the processes that need it.

use std::{
    env,
    ffi::{OsStr, OsString},
    path::Path,
};

use tokio::process::Command;

use crate::Manifest;

const STORE: &str = "BERTH_OBJECT_STORE";
const MASTER_KEY: &str = "BERTH_MASTER_KEY";
const OLD_MASTER_KEYS: &str = "BERTH_OLD_MASTER_KEYS";
pub(crate) const REGION_TOKEN: &str = "BERTH_REGION_TOKEN";
const PREVIEW_URL: &str = "BERTH_PREVIEW_URL";
const MESH_LISTENERS: &str = "BERTH_MESH_LISTENERS";
const HOST_LABELS: &str = "BERTH_HOST_LABELS";

/// The variables that say where the object store is, and the clouds' credentials.
fn of_the_store() -> impl Iterator<Item = (OsString, OsString)> {
    let begins =
        |name: &OsStr, prefix: &str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
    env::vars_os().filter(move |(name, _)| {
        [STORE, "AWS_", "GOOGLE_", "GCE_"].iter().any(|prefix| begins(name, prefix))
    })
}

fn not_empty(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

pub(crate) fn withhold_secrets(command: &mut Command) {
    // The shell may have another mesh's tokens.
    for name in ["BERTH_TOKEN", "BERTH_ADMIN_TOKEN", MASTER_KEY, OLD_MASTER_KEYS, REGION_TOKEN] {
        command.env_remove(name);
    }
    // Or its certificates. The gateway of a `berth dev` is plain.
    for name in ["BERTH_MESH_TOKEN", "BERTH_TLS_DIR", "BERTH_PUBLIC_TLS_DIR"] {
        command.env_remove(name);
    }
    for (name, _) in of_the_store() {
        command.env_remove(name);
    }
}

/// An empty `BERTH_OBJECT_STORE` asks for a mesh with no store. Each further region has a `part` of it.
pub(crate) fn give_store(command: &mut Command, directory: &Path, part: Option<&str>) {
    let store = match (env::var_os(STORE), part) {
        (None, _) => directory.join("objects").into(),
        (Some(store), Some(part)) if !store.is_empty() => Path::new(&store).join(part).into(),
        (Some(store), _) => store,
    };
    if !store.is_empty() {
        command.envs(of_the_store()).env(STORE, store);
    }
}

pub(crate) fn give_master_keys(command: &mut Command, manifest: &Manifest) {
    command.env(MASTER_KEY, not_empty(MASTER_KEY).unwrap_or_else(|| (&manifest.master_key).into()));
    command.envs(not_empty(OLD_MASTER_KEYS).map(|keys| (OLD_MASTER_KEYS, keys)));
}

pub(crate) fn give_region_token(command: &mut Command) {
    command.envs(not_empty(REGION_TOKEN).map(|token| (REGION_TOKEN, token)));
}

pub(crate) fn give_preview_url(command: &mut Command, manifest: &Manifest) {
    let url = not_empty(PREVIEW_URL).unwrap_or_else(|| manifest.preview_url().into());
    command.env(PREVIEW_URL, url);
}

/// In the variable, since a `--label` would replace the labels that are there.
pub(crate) fn give_labels(command: &mut Command, host: &str) {
    add_to_list(command, HOST_LABELS, [format!("name={host}")]);
}

/// So that no policy reaches them, even where loopback is allowed.
pub(crate) fn give_listeners(command: &mut Command, manifest: &Manifest) {
    let ports =
        manifest.processes.values().flat_map(|at| at.metrics.into_iter().chain([at.address]));
    let all = ports.chain(manifest.previews.values().copied());
    add_to_list(command, MESH_LISTENERS, all.map(|address| address.to_string()));
}

fn add_to_list(command: &mut Command, name: &str, more: impl IntoIterator<Item = String>) {
    let all: Vec<_> = not_empty(name).into_iter().chain(more.into_iter().map(Into::into)).collect();
    command.env(name, all.join(OsStr::new(",")));
}
