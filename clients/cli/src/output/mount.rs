//! What people see of data mounts, their pins and their probes.

use anyhow::Result;
use berth_api::{
    mount::v1::{Change, Choice, Health, SizeClass, Trial, VerifyMountResponse, mount::Pinning},
    name::id_of,
};
use berth_client::{Mount, Pin, Probe, SandboxMount};

use super::{
    Printer, Resource, note,
    resources::{Fields, named},
    table,
    text::{duration, pairs, size, time, word},
};

impl Resource for Mount {
    const MESSAGE: &str = "mount.v1.Mount";
    const LIST: &str = "mount.v1.ListMountsResponse";
    const COLUMNS: &[&str] = &["name", "state", "address", "kind", "driver", "created", "labels"];

    fn fields(&self) -> Fields {
        let (source, choice) =
            (self.source.clone().unwrap_or_default(), self.choice.clone().unwrap_or_default());
        let kind = match self.pinning() {
            Pinning::Unspecified if self.writable => "writable",
            Pinning::Unspecified => "live",
            Pinning::Versions => "pinned",
            Pinning::Copies => "copied",
        };
        let mut fields = named! {
            self,
            "state": word(self.state().as_str_name()),
            "address": source.address,
            "endpoint": source.endpoint,
            "region": source.region,
            "secret": id_of(&self.secret),
            "kind": kind,
            "driver": choice.driver(),
            "why": choice.reason,
            "cache ttl": duration(self.cache_ttl),
            "pin": self.pin.as_ref().map(summary).unwrap_or_default(),
            "probed": time(self.last_probe.as_ref().and_then(|probe| probe.time)),
        };
        fields.extend(self.hosts.iter().map(|host| ("host", health(host))));
        fields
    }
}

impl Resource for Pin {
    const MESSAGE: &str = "mount.v1.Pin";
    const LIST: &str = "mount.v1.ListPinsResponse";
    const COLUMNS: &[&str] = &["digest", "objects", "size", "created"];

    fn fields(&self) -> Fields {
        vec![
            ("digest", self.digest.clone()),
            ("objects", self.objects.to_string()),
            ("size", size(self.size_bytes)),
            ("created", time(self.create_time)),
        ]
    }
}

fn summary(pin: &Pin) -> String {
    format!("{} ({} objects, {})", pin.digest, pin.objects, size(pin.size_bytes))
}

fn health(health: &Health) -> String {
    let Health { host, problem, restarts, requests, choice, .. } = health;
    let driver = choice.as_ref().map(Choice::driver).unwrap_or_default();
    format!("{host}, {driver}, {requests} requests, {restarts} restarts: {problem}")
        .trim_end_matches(": ")
        .into()
}

/// As `--mount` takes them.
pub(super) fn attachments(mounts: &[SandboxMount]) -> String {
    let one = |SandboxMount { mount, path, pin, .. }: &SandboxMount| {
        format!("{}{}{pin}:{path}", id_of(mount), if pin.is_empty() { "" } else { "@" })
    };
    Vec::from_iter(mounts.iter().map(one)).join(", ")
}

/// Reports a new mount or pin, and what is weak in it.
pub fn changed(out: Printer, verb: &str, mount: &Mount) -> Result<()> {
    let choice = mount.choice.clone().unwrap_or_default();
    let how = mount.pin.as_ref().map_or_else(
        || format!("with {}: {}", choice.driver(), choice.reason),
        |pin| format!("at {}", summary(pin)),
    );
    out.reply(Mount::MESSAGE, mount, [format!("{verb} mount {} {how}", id_of(&mount.name))])?;
    let Some(pin) = mount.pin.as_ref().filter(|_| !out.json) else { return Ok(()) };
    if pin.unversioned_objects > 0 && mount.pinning() == Pinning::Versions {
        let count = pin.unversioned_objects;
        note(&format!(
            "the store keeps no version of {count} objects, so one that is changed can no longer be read; --pin-copy keeps copies"
        ));
    }
    if pin.hidden_objects > 0 {
        note(&format!(
            "{} objects have keys that no path can name, and are not shown",
            pin.hidden_objects
        ));
    }
    Ok(())
}

pub fn change(change: &Change) -> String {
    format!("{:9} {}", word(change.kind().as_str_name()), change.key)
}

pub fn verdict(name: &str, found: &VerifyMountResponse) -> Vec<String> {
    let pin = summary(&found.pin.clone().unwrap_or_default());
    let verdict = match found.lost {
        0 => format!("mount {name} can be read in full at {pin}"),
        lost => format!("mount {name} has lost {lost} objects of {pin}"),
    };
    found
        .losses
        .iter()
        .map(|loss| format!("{}: {}", loss.key, loss.problem))
        .chain([verdict])
        .collect()
}

pub fn probe(probe: &Probe) -> Vec<String> {
    let header = |names: &[&str]| Vec::from_iter(names.iter().map(|&name| name.to_owned()));
    let class = |class: &SizeClass| {
        let bound = if class.under_bytes == 0 {
            "larger".into()
        } else {
            format!("under {}", size(class.under_bytes))
        };
        vec![bound, class.objects.to_string(), size(class.size_bytes)]
    };
    let trial = |trial: &Trial| {
        let whole = |rate: Option<f64>| rate.map_or("-".into(), |rate| format!("{rate:.0}"));
        let large = trial.large_bytes_per_second.map_or("-".into(), |rate| size(rate as u64));
        let (entries, small) =
            (whole(trial.entries_per_second), whole(trial.small_files_per_second));
        vec![
            trial.driver().to_string(),
            entries,
            small,
            large,
            trial.requests.to_string(),
            trial.problem.clone(),
        ]
    };
    let (spent, budget) = (probe.spent.unwrap_or_default(), probe.budget.unwrap_or_default());
    let mut lines = table(
        [header(&["SIZE", "OBJECTS", "TOTAL"])].into_iter().chain(probe.profile.iter().map(class)),
    );
    lines.extend(
        (!probe.complete).then(|| "That is only what could be listed within the budget.".into()),
    );
    lines.push(String::new());
    let columns = header(&["DRIVER", "LISTED/S", "SMALL FILES/S", "LARGE FILES/S", "REQUESTS", ""]);
    lines.extend(table([columns].into_iter().chain(probe.trials.iter().map(trial))));
    lines.push(String::new());
    lines.push(format!(
        "Spent {} of {}, and {} of {} requests.",
        duration(spent.time),
        duration(budget.time),
        spent.requests,
        budget.requests
    ));
    lines.push(match &probe.recommendation {
        Some(best) => format!("Recommended: {}, since {}.", best.driver(), best.reason),
        None => "No driver worked.".into(),
    });
    lines
}
