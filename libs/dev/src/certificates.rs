//! The certificates of a `berth dev`. Nothing that is stored depends on them, so each start makes a
//! new authority, and they are issued again long before their end.

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};

use crate::{Authority, Manifest};

const MESH: &str = "spiffe://berth.localhost";
pub(crate) const LIFETIME: Duration = Duration::from_secs(90 * 24 * 60 * 60);

/// Returns the directory for them, or `None` if `BERTH_DEV_TLS` asks for the mesh token.
pub(crate) fn begin(directory: &Path) -> Result<Option<PathBuf>> {
    let tls = directory.join("tls");
    if tls.join("authority").exists() {
        fs::remove_dir_all(tls.join("authority"))?;
    }
    match env::var("BERTH_DEV_TLS").unwrap_or_default().as_str() {
        "" | "true" => Authority::create(&tls.join("authority"), MESH).map(|_| Some(tls)),
        "false" => Ok(None),
        other => bail!("BERTH_DEV_TLS is true or false, and not {other:?}"),
    }
}

pub(crate) fn issue(manifest: &Manifest) -> Result<()> {
    let Some(tls) = &manifest.tls else { return Ok(()) };
    let authority = Authority::open(&tls.join("authority"))?;
    manifest
        .members()
        .try_for_each(|(name, member)| authority.issue(&member, LIFETIME)?.write(&tls.join(name)))
}
