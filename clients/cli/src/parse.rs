//! Values on the command line. Zero is refused wherever the API would read it as "the default".

use berth_api::common::v1::Runtime;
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

pub fn duration(text: &str) -> Parsed<prost_types::Duration> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration.is_zero() => Err("a duration must be more than zero".into()),
        Ok(duration) => duration.try_into().map_err(|_| "that duration is too long".into()),
        Err(_) => Err("write a duration with its unit, such as 500ms, 30s or 1h30m".into()),
    }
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

pub fn runtime(text: &str) -> Parsed<Runtime> {
    match text.to_ascii_lowercase().as_str() {
        "gvisor" => Ok(Runtime::Gvisor),
        "firecracker" => Err("this version of Berth cannot run Firecracker: use gvisor".into()),
        _ => Err("the runtime must be gvisor".into()),
    }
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
