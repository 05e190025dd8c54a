//! Why two runs differ.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use berth_api::snapshot::v1::{Difference, Manifest};
use prost::Message;
use serde_json::Value;

use crate::json::Json;

pub const MESSAGE: &str = "snapshot.v1.Manifest";
/// They say which record it is, and nothing about the run.
const BOOKKEEPING: [&str; 6] = ["name", "uid", "labels", "createTime", "sandbox", "snapshotUid"];

/// Each field that differs, by its name in JSON.
pub fn differences(was: &Manifest, now: &Manifest) -> Result<Vec<Difference>> {
    let (was, now) = (fields(was)?, fields(now)?);
    let names = BTreeSet::from_iter(was.keys().chain(now.keys()));
    let changed = names.into_iter().filter(|&name| was.get(name) != now.get(name));
    let describe = |field: &String| {
        let [was, now] = [&was, &now].map(|side| side.get(field).cloned().unwrap_or_default());
        Difference { field: field.clone(), was, now }
    };
    Ok(changed.map(describe).collect())
}

pub fn difference(Difference { field, was, now }: &Difference) -> String {
    let [was, now] = [was, now].map(|value| if value.is_empty() { "(none)" } else { value });
    format!("{field}: {was} -> {now}")
}

fn fields(manifest: &Manifest) -> Result<BTreeMap<String, String>> {
    let text = |value| match value {
        Value::String(text) => text,
        other => other.to_string(),
    };
    let json = serde_json::to_value(Json::decode(MESSAGE, &manifest.encode_to_vec())?)?;
    let mut fields = BTreeMap::new();
    for (name, value) in serde_json::from_value::<BTreeMap<String, Value>>(json)? {
        match value {
            _ if BOOKKEEPING.contains(&name.as_str()) => {}
            Value::Object(parts) => {
                fields.extend(
                    parts.into_iter().map(|(part, it)| (format!("{name}.{part}"), text(it))),
                );
            }
            value => drop(fields.insert(name, text(value))),
        }
    }
    Ok(fields)
}
