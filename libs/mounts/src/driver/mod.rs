//! The programs that show a bucket as a directory, and how each is started.

mod gcsfuse;
mod rclone;
mod s3files;
mod s3fs;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use berth_api::common::v1::MountDriver;
use serde::{Deserialize, Serialize};

pub(crate) use self::rclone::Queue;

const DRIVERS: [&dyn Driver; 4] =
    [&s3files::S3Files, &gcsfuse::Gcsfuse, &rclone::Rclone, &s3fs::S3fs];

pub trait Driver: Sync {
    fn kind(&self) -> MountDriver;

    fn invocation(&self, job: &Job) -> Invocation;

    /// The first version that understands that.
    fn oldest(&self) -> (u32, u32);

    /// It serves FUSE, confined and behind a helper. Otherwise it has the kernel mount, and ends.
    fn is_fuse(&self) -> bool {
        true
    }

    /// A file is uploaded after it is closed, from a cache that the next driver takes over.
    /// Otherwise it is uploaded while it is closed.
    fn writes_back(&self) -> bool {
        false
    }
}

/// What a driver is to mount.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub endpoint: String,
    /// For S3 Files, the file system.
    pub bucket: String,
    /// With no `/` at either end.
    pub prefix: String,
    pub access_point: String,
    pub point: String,
    pub writable: bool,
    pub cache: String,
    pub cache_bytes: u64,
    pub cache_seconds: u64,
}

#[derive(Debug, Default)]
pub struct Invocation {
    pub arguments: Vec<String>,
    pub environment: Vec<(&'static str, String)>,
}

impl Invocation {
    /// Each word is an argument.
    fn words(mut self, words: &str) -> Self {
        self.arguments.extend(words.split_whitespace().map(String::from));
        self
    }

    fn argument(mut self, argument: impl Into<String>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    fn variable(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.environment.push((name, value.into()));
        self
    }
}

pub fn driver(kind: MountDriver) -> Option<&'static dyn Driver> {
    DRIVERS.into_iter().find(|driver| driver.kind() == kind)
}

/// What a host has.
pub struct Programs {
    pub(crate) helper: PathBuf,
    drivers: Vec<(MountDriver, PathBuf)>,
}

impl Programs {
    /// Looks in `PATH` for the drivers that are `wanted`, and recent enough. That of S3 Files is never looked for.
    pub fn find(helper: PathBuf, wanted: &[MountDriver], s3files: Option<PathBuf>) -> Self {
        let has_fuse = Path::new("/dev/fuse").exists();
        let locate = |&kind: &MountDriver| {
            let program = match kind {
                MountDriver::S3files => s3files.clone(),
                _ if !has_fuse => None,
                MountDriver::Pin => Some(helper.clone()),
                _ => which::which_all(kind.to_string()).ok()?.find(|it| is_recent(kind, it)),
            };
            Some((kind, std::path::absolute(program?).ok()?))
        };
        let drivers = wanted.iter().filter(|_| helper.is_file()).filter_map(locate).collect();
        Self { helper, drivers }
    }

    pub fn kinds(&self) -> Vec<i32> {
        self.drivers.iter().map(|(kind, _)| *kind as i32).collect()
    }

    pub fn of(&self, kind: MountDriver) -> Option<&Path> {
        self.drivers.iter().find(|(found, _)| *found == kind).map(|(_, program)| &**program)
    }
}

fn is_recent(kind: MountDriver, program: &Path) -> bool {
    let said = Command::new(program).arg("--version").env_clear().output();
    said.is_ok_and(|said| {
        version(&String::from_utf8_lossy(&said.stdout)) >= driver(kind).map(Driver::oldest)
    })
}

/// The first two numbers that have a dot between them.
fn version(text: &str) -> Option<(u32, u32)> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| {
        let mut numbers = word.split('.').map(|digits| digits.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_version_is_found_among_other_digits() {
        let said = [
            "rclone v1.60.1-DEV",
            "Amazon Simple Storage Service S3 V1.90 (commit:unknown)",
            "none",
        ];
        assert_eq!(said.map(super::version), [Some((1, 60)), Some((1, 90)), None]);
    }
}
