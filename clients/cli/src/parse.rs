//! Values on the command line. Zero is refused wherever the API would read it as "the default".

use std::time::SystemTime;

use berth_api::{common::v1::Runtime, scheduler::v1::sandbox::State};
use bytesize::ByteSize;

type Parsed<T> = Result<T, String>;

/// Linux's signals, from number 1.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
    STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

pub fn size(text: &str) -> Parsed<u64> {
    let text = text.trim();
    // A lone letter is a power of 1,024, as in Docker and coreutils.
    let lone = text.ends_with(|letter| "kmgtpKMGTP".contains(letter));
    match format!("{text}{}", if lone { "iB" } else { "" }).parse() {
        Ok(ByteSize(0)) => Err("a size must be more than zero".into()),
        Ok(ByteSize(bytes)) if bytes > i64::MAX as u64 => Err("that size is too large".into()),
        Ok(ByteSize(bytes)) => Ok(bytes),
        Err(_) => Err("write a size such as 10GiB, 512M or 1.5g, or a number of bytes".into()),
    }
}

pub fn moment(text: &str) -> Parsed<prost_types::Timestamp> {
    let hint = "write a day such as 2027-01-31, or a time such as 2027-01-31T09:00:00Z";
    text.trim().parse().map_err(|_| hint.into())
}

pub fn duration(text: &str) -> Parsed<prost_types::Duration> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration.is_zero() => Err("a duration must be more than zero".into()),
        Ok(duration) => duration.try_into().map_err(|_| "that duration is too long".into()),
        Err(_) => Err("write a duration with its unit, such as 500ms, 30s or 1h30m".into()),
    }
}

/// A duration, or never.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period(pub Option<prost_types::Duration>);

pub fn period(text: &str) -> Parsed<Period> {
    let zero = humantime::parse_duration(text).is_ok_and(|duration| duration.is_zero());
    if zero || text == "0" || text.eq_ignore_ascii_case("never") {
        return Ok(Period(None));
    }
    duration(text).map(|duration| Period(Some(duration))).map_err(|advice| advice + ", or `never`")
}

/// An instant in UTC, or a duration from now.
pub fn instant(text: &str) -> Parsed<prost_types::Timestamp> {
    let from_now = || SystemTime::now().checked_add(duration(text).ok()?.try_into().ok()?);
    let instant = humantime::parse_rfc3339(text).ok().or_else(from_now);
    let advice = "write a duration such as 30d, or a time such as 2030-01-31T12:00:00Z";
    instant.map(Into::into).ok_or_else(|| advice.into())
}

/// Lets `none` lift a limit, which the API writes as zero.
pub fn or_none<T: Default>(limit: fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<T> + Clone {
    move |text| match text.eq_ignore_ascii_case("none") {
        true => Ok(T::default()),
        false => limit(text).map_err(|advice| advice + ", or `none`"),
    }
}

pub fn port(text: &str) -> Parsed<u16> {
    let port = text.parse().ok().filter(|&port| port > 0);
    port.ok_or_else(|| "write a port from 1 to 65535".into())
}

/// A local port, where zero means any, and a sandbox's.
pub fn forward(text: &str) -> Parsed<(u16, u16)> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    let ports = local.parse().ok().zip(port(remote).ok());
    ports.ok_or_else(|| "write PORT or LOCAL:PORT, such as 8080 or 9000:80".into())
}

pub fn state(text: &str) -> Parsed<State> {
    let state = State::from_str_name(&format!("STATE_{}", text.to_ascii_uppercase()));
    let state = state.filter(|&state| state != State::Unspecified);
    state.ok_or_else(|| "write a state such as running, paused or stopped".into())
}

pub fn cpus(text: &str) -> Parsed<f64> {
    let cpus = text.parse().ok().filter(|cpus: &f64| cpus.is_finite() && *cpus > 0.0);
    cpus.ok_or_else(|| "write a number of cores above zero, such as 2 or 0.5".into())
}

pub fn count(text: &str) -> Parsed<u32> {
    let count = text.parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| "write a whole number above zero".into())
}

pub fn pair(text: &str) -> Parsed<(String, String)> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or_else(|| "write KEY=VALUE".into())
}

pub fn mode(text: &str) -> Parsed<u32> {
    let mode = u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o7777);
    mode.ok_or_else(|| "write a mode in octal, such as 644".into())
}

pub fn signal(text: &str) -> Parsed<i32> {
    let name = text.to_ascii_uppercase();
    let name = name.strip_prefix("SIG").unwrap_or(&name);
    let named = SIGNALS.split(' ').zip(1..).find_map(|(known, n)| (known == name).then_some(n));
    let signal = named.or_else(|| text.parse().ok().filter(|number| (1..=64).contains(number)));
    signal.ok_or_else(|| "write a signal such as TERM, SIGINT or 9".into())
}

pub fn mount(text: &str) -> Parsed<berth_client::SandboxMount> {
    let colon =
        text.find(":/").ok_or("write MOUNT:PATH with an absolute path, such as data:/data")?;
    let (mount, pin) = text[..colon].split_once('@').unwrap_or((&text[..colon], ""));
    Ok(berth_client::SandboxMount {
        mount: mount.into(),
        path: text[colon + 1..].into(),
        pin: pin.into(),
        writable: false,
    })
}

pub fn driver(text: &str) -> Parsed<berth_client::MountDriver> {
    use berth_client::MountDriver::*;
    let found =
        berth_client::MountDriver::named(text, &[Unspecified, S3files, Gcsfuse, Rclone, S3fs]);
    Ok(found.ok_or("write auto, s3files, gcsfuse, rclone or s3fs")?)
}

/// A runtime, or `any`.
pub fn restriction(text: &str) -> Parsed<Runtime> {
    if text.trim().eq_ignore_ascii_case("any") {
        return Ok(Runtime::Unspecified);
    }
    Ok(text.parse().or(Err("write gvisor, firecracker or any"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_unless_they_say_otherwise() {
        let sizes = [
            ("10GiB", 10 << 30),
            ("2 gib", 2 << 30),
            ("4Gi", 4 << 30),
            ("512M", 512 << 20),
            ("1.5g", 3 << 29),
            ("2GB", 2_000_000_000),
            ("4096", 4096),
        ];
        for (text, bytes) in sizes {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn a_doubtful_size_is_refused() {
        for text in ["", "0", "0GiB", "0.1b", "-1G", "1,5G", "1.5", "G", "10 gigs", "99999999P"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_needs_a_unit_and_a_length() {
        assert_eq!(duration("1m30s").unwrap().seconds, 90);
        assert_eq!(duration("1.5s").unwrap().nanos, 500_000_000);
        for text in ["30", "0", "0s", "-5s", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_period_is_cleared_by_never_or_zero() {
        for text in ["never", "0", "0s"] {
            assert_eq!(period(text), Ok(Period(None)), "{text}");
        }
        assert_eq!(period("5m"), Ok(Period(duration("300s").ok())));
        assert!(period("5").is_err() && period("").is_err());
    }

    #[test]
    fn signals_have_their_linux_numbers() {
        for (text, number) in [("hup", 1), ("SIGTERM", 15), ("STKFLT", 16), ("SYS", 31), ("9", 9)] {
            assert_eq!(signal(text), Ok(number));
        }
        assert!(signal("0").is_err() && signal("SIG").is_err());
    }

    #[test]
    fn a_value_may_hold_an_equals_sign() {
        assert_eq!(pair("a=b=c"), Ok(("a".into(), "b=c".into())));
        assert!(pair("a").is_err() && pair("=b").is_err());
    }
}
