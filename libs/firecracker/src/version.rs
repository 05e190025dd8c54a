use std::{
    fs,
    path::Path,
    process::Command,
    time::{Duration, SystemTime},
};

use berth_runtime::{Engine, Error, Kind, Result, cpu_features, cpu_model};

/// The oldest release that Berth is tested with.
const OLDEST: &str = "1.16.1";
/// When releases were tagged, in days since 1970. A version does not say.
const RELEASED: [(&str, u64); 1] = [("1.16.1", 20_633)];

/// Describes `firecracker`, unless it is too old or `jailer` is of another release.
pub fn engine(firecracker: &Path, jailer: &Path) -> Result<Engine> {
    let (version, of_jailer) = (version(firecracker)?, version(jailer)?);
    if Kind::Firecracker.release(&version) < Kind::Firecracker.release(OLDEST) {
        return Err(Error::Refused(format!("firecracker {version:?} is older than {OLDEST}")));
    } else if of_jailer != version {
        return Err(Error::Refused(format!(
            "firecracker is {version}, and its jailer is {of_jailer:?}"
        )));
    }
    let tagged = RELEASED.iter().find(|(known, _)| *known == version);
    let tagged =
        tagged.map(|(_, days)| SystemTime::UNIX_EPOCH + Duration::from_secs(days * 86_400));
    let written = || fs::metadata(firecracker).and_then(|file| file.modified()).ok();
    let mut cpu_features = [cpu_features(), vec![cpu_model()]].concat();
    cpu_features.sort();
    let release_time = tagged.or_else(written).map(Into::into);
    Ok(Engine {
        runtime: Kind::Firecracker.into(),
        version,
        release_time,
        cpu_features,
        outdated: false,
    })
}

/// Both begin with a line such as `Firecracker v1.16.1`.
fn version(program: &Path) -> Result<String> {
    let output = Command::new(program).arg("--version").output();
    let output = output.map_err(|source| Error::NoProgram { program: program.into(), source })?;
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text.split_whitespace().nth(1).unwrap_or_default().trim_start_matches('v').into())
}
