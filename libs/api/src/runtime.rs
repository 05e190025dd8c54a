//! Runtimes as people name them, and the order of their versions.

use std::{fmt, str::FromStr, time::SystemTime};

use crate::{
    Fault,
    common::v1::{Engine, Machine, Runtime},
    limits::GIB,
};

impl Runtime {
    pub const ALL: [Self; 2] = [Self::Gvisor, Self::Firecracker];

    /// The `runtime` field of a request.
    pub fn asked(number: i32) -> Result<Self, Fault> {
        Self::try_from(number).map_err(|unknown| Fault::invalid("runtime", unknown))
    }

    /// For what was stored while there was one runtime.
    pub fn or_gvisor(self) -> Self {
        if self == Self::Unspecified { Self::Gvisor } else { self }
    }

    /// The program whose version counts.
    pub fn program(self) -> &'static str {
        match self.or_gvisor() {
            Self::Firecracker => "firecracker",
            _ => "runsc",
        }
    }

    /// The numbers by which a version compares with others. One that was built from source may have
    /// none, and then comes before every release.
    pub fn release(self, version: &str) -> Vec<u32> {
        let numbers = version.split(|c: char| !c.is_ascii_digit()).filter(|it| !it.is_empty());
        let counted: Vec<_> = match self.or_gvisor() {
            Self::Firecracker => numbers.take(3).collect(),
            _ => numbers.filter(|digits| digits.len() == "YYYYMMDD".len()).take(1).collect(),
        };
        counted.into_iter().map_while(|digits| digits.parse().ok()).collect()
    }
}

impl Machine {
    /// The bytes of a host's pool that its root may take. A microVM's disk bounds what the root holds,
    /// and the pool also counts what was overwritten in that disk and is not yet free.
    pub fn root_limit(&self) -> u64 {
        let bytes = self.resources.unwrap_or_default().disk_bytes;
        if self.runtime() == Runtime::Firecracker { bytes.saturating_mul(8) + GIB } else { bytes }
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unspecified => "any",
            Self::Gvisor => "gvisor",
            Self::Firecracker => "firecracker",
        })
    }
}

/// Such as `firecracker 1.16.1 (185 days old)`.
impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let age =
            self.release_time.and_then(|time| SystemTime::try_from(time).ok()?.elapsed().ok());
        let age =
            age.map_or("age unknown".into(), |age| format!("{} days old", age.as_secs() / 86_400));
        let verdict = if self.outdated { ", below the minimum" } else { "" };
        write!(f, "{} {} ({age}{verdict})", self.runtime(), self.version)
    }
}

impl FromStr for Runtime {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = |runtime: &Self| runtime.to_string().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(named).ok_or("the runtime must be gvisor or firecracker")
    }
}

#[cfg(test)]
mod tests {
    use super::Runtime::{self, Firecracker, Gvisor};

    #[test]
    fn versions_compare_by_number() {
        assert_eq!(Gvisor.release("0.0~20221219.0"), [20_221_219]);
        assert_eq!(Gvisor.release("release-20250113.0-12-gabc1"), [20_250_113]);
        assert!(Gvisor.release("VERSION_MISSING") < Gvisor.release("20240729"));
        assert_eq!(Firecracker.release("v1.17.0-dev2"), [1, 17, 0]);
        assert!(Firecracker.release("1.9.1") < Firecracker.release("1.16"));
    }

    #[test]
    fn a_name_is_read_in_any_case() {
        assert_eq!(" FireCracker".parse(), Ok(Firecracker));
        assert!("any".parse::<Runtime>().is_err());
    }
}
