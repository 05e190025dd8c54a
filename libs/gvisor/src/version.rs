use std::{path::Path, process::Command, time::SystemTime};

use berth_runtime::{Engine, Error, Kind, Result, cpu_features};
use time::{Date, Month};

/// The oldest release that Berth is tested with.
const OLDEST_RELEASE: u32 = 20_240_729;

/// Describes `runsc`, unless it is too old.
pub fn engine(runsc: &Path) -> Result<Engine> {
    let output = Command::new(runsc).arg("--version").output();
    let output = output.map_err(|source| Error::NoProgram { program: runsc.into(), source })?;
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text.lines().next().unwrap_or_default().trim_start_matches("runsc version ");
    if release(version).is_some_and(|date| date < OLDEST_RELEASE) {
        return Err(Error::Refused(format!(
            "runsc {version} is older than release {OLDEST_RELEASE}"
        )));
    }
    Ok(Engine {
        runtime: Kind::Gvisor.into(),
        version: version.into(),
        release_time: release(version).and_then(midnight).map(Into::into),
        cpu_features: cpu_features(),
        outdated: false,
    })
}

/// The date in a version. A build from source may have none.
pub(crate) fn release(version: &str) -> Option<u32> {
    Kind::Gvisor.release(version).pop()
}

fn midnight(date: u32) -> Option<SystemTime> {
    let month = Month::try_from((date / 100 % 100) as u8).ok()?;
    let day = Date::from_calendar_date((date / 10_000) as i32, month, (date % 100) as u8).ok()?;
    Some(day.midnight().assume_utc().into())
}
