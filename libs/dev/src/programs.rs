//! Where the programs of a mesh are.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

pub(crate) const CONTROL_SERVICES: [&str; 6] =
    ["policy", "scheduler", "volume", "snapshot", "data-mount", "gateway"];

/// Berth's own programs stand side by side, in a build directory or an installed `bin`.
#[derive(Clone, Debug)]
pub struct Programs {
    directory: PathBuf,
}

impl Programs {
    pub fn beside_this_one() -> io::Result<Self> {
        Ok(Self::in_directory(env::current_exe()?.parent().unwrap_or(Path::new("/"))))
    }

    pub fn in_directory(directory: &Path) -> Self {
        Self { directory: directory.into() }
    }

    pub fn berth(&self) -> PathBuf {
        self.directory.join("berth")
    }

    pub fn service(&self, name: &str) -> PathBuf {
        self.directory.join(format!("berth-{name}"))
    }

    pub fn guest_agent(&self) -> PathBuf {
        let usual = || self.directory.with_file_name("libexec").join("berth-guest-agent");
        env::var_os("BERTH_GUEST_AGENT").map_or_else(usual, PathBuf::from)
    }

    pub fn egress_proxy(&self) -> PathBuf {
        env::var_os("BERTH_EGRESS_PROXY").map_or_else(|| self.service("egress"), PathBuf::from)
    }

    pub fn scope_filter(&self) -> PathBuf {
        env::var_os("BERTH_SCOPE_FILTER").map_or_else(|| self.service("scope"), PathBuf::from)
    }

    pub fn file_server(&self) -> PathBuf {
        env::var_os("BERTH_FILE_SERVER").map_or_else(|| self.service("share"), PathBuf::from)
    }

    pub fn mount_helper(&self) -> PathBuf {
        env::var_os("BERTH_MOUNT_HELPER").map_or_else(|| self.service("mount"), PathBuf::from)
    }

    pub fn runsc() -> PathBuf {
        env::var_os("BERTH_RUNSC").map_or_else(|| "runsc".into(), PathBuf::from)
    }
}

/// The directory of Postgres's programs: those of `major`, or else the newest. Debian keeps them
/// off the PATH.
pub(crate) fn postgres_directory(major: Option<u32>) -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let usable = versions.filter_map(|entry| {
        let version: u32 = entry.file_name().to_str()?.parse().ok()?;
        let directory = entry.path().join("bin");
        let wanted = major.is_none_or(|major| major == version);
        (wanted && directory.join("initdb").exists()).then_some((version, directory))
    });
    usable
        .max()
        .map(|(_, directory)| directory)
        .or_else(|| Some(which::which("initdb").ok()?.parent()?.into()))
}
