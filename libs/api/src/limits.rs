//! Limits that both ends of a call must know, and the checks for them. `docs/limits.md` lists all.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use crate::{Fault, common::v1::Resources};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const TIB: u64 = 1 << 40;

/// The data that Berth's own senders put in one message of a stream.
pub const CHUNK_BYTES: usize = 256 << 10;
/// The largest message: gRPC's usual limit.
pub const MESSAGE_BYTES: usize = 4 << 20;
/// HTTP/2 flow control. Each stalled stream keeps up to a stream's window in memory, and the
/// connection's is the largest there is so that stalled streams never hold up the others.
pub const STREAM_WINDOW: u32 = 2 << 20;
pub const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
/// The window of a connection that one tenant has to itself, and can only stall for itself.
pub const TENANT_WINDOW: u32 = 256 << 20;
/// Large enough for a whole chunk.
pub const FRAME_BYTES: u32 = 1 << 20;
/// Calls at once on one connection.
pub const STREAMS: u32 = 10_000;

const REQUEST_ID_BYTES: usize = 128;
const LABELS: usize = 64;
const LABEL_KEY_BYTES: usize = 128;
const LABEL_VALUE_BYTES: usize = 256;
const ENV_BYTES: usize = 128 << 10;
const PERIODS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(365 * 24);
const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;

/// In the answer to a recovery.
pub const FINDINGS: usize = 10_000;
/// In one reading of the meters.
pub const METERS: usize = 10_000;

/// The usual name of a workspace's handoff.
pub const HANDOFF: &str = "PROGRESS.md";

pub type Labels = BTreeMap<String, String>;

/// What a sandbox gets on a host with `cores`, unless it asks for something else.
pub fn default_resources(cores: u32) -> Resources {
    Resources {
        cpus: cores.min(2).into(),
        memory_bytes: 2 * GIB,
        max_processes: 1024,
        disk_bytes: 10 * GIB,
        scratch_bytes: 4 * GIB,
    }
}

pub fn check_labels(labels: &Labels) -> Result<(), Fault> {
    let refuse = |problem: String| Err(Fault::invalid("labels", problem));
    if labels.len() > LABELS {
        return refuse(format!("there are {}, and the limit is {LABELS}", labels.len()));
    }
    for (key, value) in labels {
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        if key.is_empty() || key.len() > LABEL_KEY_BYTES || !key.chars().all(plain) {
            return refuse(format!(
                "the key {} must be 1 to {LABEL_KEY_BYTES} letters, digits or any of - _ . /",
                quote(key)
            ));
        }
        if value.len() > LABEL_VALUE_BYTES || value.chars().any(char::is_control) {
            return refuse(format!(
                "the value of {key:?} must be at most {LABEL_VALUE_BYTES} bytes, \
                 with no control characters"
            ));
        }
    }
    Ok(())
}

pub fn check_env(env: &BTreeMap<String, String>) -> Result<(), Fault> {
    if env.iter().map(|(name, value)| name.len() + value.len() + 2).sum::<usize>() > ENV_BYTES {
        return Err(Fault::invalid("env", format!("more than {ENV_BYTES} bytes in all")));
    }
    let unusable = |(name, value): &(&String, &String)| {
        name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
    };
    match env.iter().find(unusable) {
        Some((name, _)) => Err(Fault::invalid(
            "env",
            format!("{} needs a name with no \"=\", and no NUL anywhere", quote(name)),
        )),
        None => Ok(()),
    }
}

pub fn check_request_id(request_id: &str) -> Result<(), Fault> {
    if request_id.len() > REQUEST_ID_BYTES || request_id.contains('\0') {
        let problem = format!("must be at most {REQUEST_ID_BYTES} bytes, with no NUL");
        return Err(Fault::invalid("request_id", problem));
    }
    Ok(())
}

/// A size within `allowed`, where zero asks for `default`.
pub fn size(
    field: &str,
    bytes: u64,
    default: u64,
    allowed: RangeInclusive<u64>,
) -> Result<u64, Fault> {
    let bytes = if bytes == 0 { default } else { bytes };
    if allowed.contains(&bytes) {
        return Ok(bytes);
    }
    let (least, most) = (allowed.start() / MIB, allowed.end() / TIB);
    Err(Fault::invalid(field, format!("{bytes} bytes is not between {least} MiB and {most} TiB")))
}

/// A length of time from a second to a year, where zero means none.
pub fn period(
    field: &str,
    asked: Option<prost_types::Duration>,
) -> Result<Option<Duration>, Fault> {
    match asked.map(Duration::try_from) {
        None | Some(Ok(Duration::ZERO)) => Ok(None),
        Some(Ok(period)) if PERIODS.contains(&period) => Ok(Some(period)),
        Some(_) => Err(Fault::invalid(field, "must be from 1 second to 365 days")),
    }
}

/// How many items a page holds when the caller asked for `requested`.
pub fn page_size(requested: i32) -> Result<usize, Fault> {
    match usize::try_from(requested) {
        Ok(0) => Ok(DEFAULT_PAGE),
        Ok(size) => Ok(size.min(LARGEST_PAGE)),
        Err(_) => Err(Fault::invalid("page_size", "must not be negative")),
    }
}

/// A caller's text for an error message: escaped, and short enough for a header.
pub fn quote(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(200)];
    format!("{shown:?}{}", if shown.len() < text.len() { "…" } else { "" })
}
