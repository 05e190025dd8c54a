use std::{path::Path, process::Command};

use crate::Error;

/// The oldest release that Berth is tested with.
pub const OLDEST_RELEASE: u32 = 20_240_729;

/// The version of `runsc`, unless it is too old.
pub fn version(runsc: &Path) -> Result<String, Error> {
    let output = Command::new(runsc).arg("--version").output();
    let output = output.map_err(|source| Error::NoRunsc { runsc: runsc.into(), source })?;
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text.lines().next().unwrap_or_default().trim_start_matches("runsc version ");
    match release(version) {
        Some(date) if date < OLDEST_RELEASE => Err(Error::TooOld(version.into())),
        _ => Ok(version.into()),
    }
}

/// The date in a version. A build from source may have none.
pub(crate) fn release(version: &str) -> Option<u32> {
    version.split(|c: char| !c.is_ascii_digit()).find(|digits| digits.len() == 8)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::release;

    #[test]
    fn finds_the_date_in_debians_versions_and_upstreams() {
        assert_eq!(release("0.0~20221219.0"), Some(20_221_219));
        assert_eq!(release("release-20250113.0-12-gabc1"), Some(20_250_113));
        assert_eq!(release("VERSION_MISSING"), None);
    }
}
