//! Values as people read them.

use std::{fmt::Write, time::Duration};

use berth_api::{
    common::v1::durability::State,
    name::id_of,
    scheduler::v1::{Carried, Part},
};
use berth_client::{Durability, DurablePoint, Labels, Recovery};
pub use berth_show::text::{escape, time, word};
use bytesize::ByteSize;

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string().replace(' ', "").replace(".0", "")
}

/// Such as "1h30m", to the millisecond. Empty for none.
pub fn duration(duration: Option<prost_types::Duration>) -> String {
    const UNITS: [(&str, u128); 5] =
        [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
    let duration = duration.and_then(|duration| Duration::try_from(duration).ok());
    let mut left = duration.unwrap_or_default().as_nanos().div_ceil(1_000_000);
    let mut text = String::new();
    for (unit, length) in UNITS {
        if left >= length {
            let _ = write!(text, "{}{unit}", left / length);
            left %= length;
        }
    }
    text
}

pub fn pairs(pairs: &Labels) -> String {
    pairs.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// Such as "uploading: 1GiB read, 300MiB sent". Empty where nothing is to be uploaded.
pub fn durability(durability: Option<&Durability>) -> String {
    let Some(now) = durability else { return String::new() };
    match now.state() {
        State::Unspecified => String::new(),
        State::Uploading => {
            format!("uploading: {} read, {} sent", size(now.read_bytes), size(now.sent_bytes))
        }
        state => word(state.as_str_name()),
    }
}

/// Its instant, and what it has beside the volume.
pub fn point(point: Option<&DurablePoint>) -> String {
    let Some(point) = point else { return String::new() };
    let mut text = time(point.time);
    if !point.snapshot_id.is_empty() {
        let _ = write!(text, ", snapshot {}", point.snapshot_id);
    }
    if !point.sandbox_uid.is_empty() {
        text += if point.memory { ", with root and memory" } else { ", with root" };
    }
    text
}

pub fn recovery(recovery: Option<&Recovery>) -> String {
    let Some(Recovery { host, point: to, time: at }) = recovery else { return String::new() };
    format!("{}: lost {}, and went back to {}", time(*at), id_of(host), point(to.as_ref()))
}

/// What a snapshot, fork or restore did with each part.
pub fn carried(carried: &Carried) -> String {
    let clause = |what, parts: Vec<Part>| {
        let parts: Vec<_> = parts.iter().map(|part| word(part.as_str_name())).collect();
        (!parts.is_empty()).then(|| format!("{what} {}", parts.join(", ")))
    };
    let clauses = [
        clause("copied", carried.copied().collect()),
        clause("shared", carried.shared().collect()),
        clause("left out", carried.left_out().collect()),
    ];
    clauses.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_steer_a_terminal_is_escaped() {
        assert_eq!(escape("naïve 'x' 日本"), "naïve 'x' 日本");
        assert_eq!(escape("\x1b]0;\x07\r\u{9b}\u{202e}"), r"\u{1b}]0;\u{7}\r\u{9b}\u{202e}");
        assert_eq!(escape(b"a\xffb"), r"a\xffb");
    }

    #[test]
    fn a_printed_duration_can_be_typed_back() {
        for text in ["365d", "1h30m", "5m", "1s250ms"] {
            assert_eq!(duration(crate::parse::duration(text).ok()), text);
        }
    }

    #[test]
    fn a_printed_size_can_be_typed_back() {
        for (bytes, text) in [(10 << 30, "10GiB"), (3 << 19, "1.5MiB"), (100, "100B")] {
            assert_eq!((size(bytes).as_str(), crate::parse::size(text)), (text, Ok(bytes)));
        }
    }
}
