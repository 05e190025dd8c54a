//! Saved endpoints and tokens. The file is private, is replaced all at once, and is never quoted in
//! a message.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, DirBuilder},
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use berth_api::{Fault, Reason, limits::quote};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

#[derive(Default, Deserialize, Serialize)]
pub struct Profiles {
    pub current: Option<String>,
    #[serde(default)]
    pub profiles: BTreeMap<String, Profile>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Profile {
    pub endpoint: String,
    pub token: String,
}

pub fn path() -> Result<PathBuf> {
    let chosen =
        env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = chosen.or_else(|| Some(env::home_dir()?.join(".config")));
    Ok(base.context("set XDG_CONFIG_HOME or HOME to use profiles")?.join("berth/profiles.toml"))
}

impl Profiles {
    pub fn load(path: &Path) -> Result<Self> {
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            read => read.with_context(|| path.display().to_string())?,
        };
        toml::from_str(&text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            let line = text.bytes().take(start).filter(|&byte| byte == b'\n').count() + 1;
            // Whatever the parser quotes could be a token.
            let problem = error.message().split('"').next().unwrap_or_default().trim_end();
            Fault::invalid("profiles", format!("{}, line {line}: {problem}", path.display())).into()
        })
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let write = || -> Result<()> {
            let directory = path.parent().context("it has no directory")?;
            DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
            // A temporary file has mode 0600 from the start.
            let mut file = NamedTempFile::new_in(directory)?;
            file.write_all(toml::to_string(self)?.as_bytes())?;
            file.as_file().sync_all()?;
            Ok(file.persist(path).map(drop)?)
        };
        write().with_context(|| path.display().to_string())
    }

    pub fn get(&self, name: &str) -> Result<&Profile, Fault> {
        let missing =
            || Reason::NotFound.because(format!("profile {} does not exist", quote(name)));
        self.profiles.get(name).ok_or_else(missing)
    }

    /// The profile that is named, or else the current one, if there is one.
    pub fn select(&self, name: Option<&str>) -> Result<Option<&Profile>, Fault> {
        name.or(self.current.as_deref()).map(|name| self.get(name)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const TWO: &str = "current = 'a'\n\
        [profiles.a]\nendpoint = 'a:1'\ntoken = 'first'\n\
        [profiles.b]\nendpoint = 'b:1'\ntoken = 'second'\n";

    fn load(text: &str) -> Result<Profiles> {
        let file = NamedTempFile::new()?;
        fs::write(&file, text)?;
        Profiles::load(file.path())
    }

    #[test]
    fn a_name_wins_over_the_current_profile() {
        let profiles = load(TWO).unwrap();
        assert_eq!(profiles.select(None).unwrap().unwrap().token, "first");
        assert_eq!(profiles.select(Some("b")).unwrap().unwrap().token, "second");
        assert!(profiles.select(Some("c")).is_err());
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let profiles = load(&format!("\u{feff}{}", TWO.replace('\n', "\r\n"))).unwrap();
        assert_eq!(profiles.select(None).unwrap().unwrap().endpoint, "a:1");
    }

    #[test]
    fn a_mistake_is_placed_without_showing_the_token() {
        for line in ["a = { token = hunter2 }", "a = 'hunter2'"] {
            let message = load(&format!("[profiles]\n{line}")).err().unwrap().to_string();
            assert!(message.contains("line 2") && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn the_file_is_private_and_reads_back() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("berth/profiles.toml");
        assert!(Profiles::load(&path).unwrap().select(None).unwrap().is_none());
        load(TWO).unwrap().save(&path).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(Profiles::load(&path).unwrap().get("b").unwrap().token, "second");
    }
}
