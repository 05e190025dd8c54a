//! The filter on a real mount, used by root with no guest in between.

mod changes;
mod plain;
mod process;
mod rules;

use std::{
    fs,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    process::Command,
};

use berth_api::policy::v1::Scope;
use berth_scope::{Filter, Stale};
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_berth-scope");

struct Rig {
    mount: OwnedFd,
    filter: Filter,
    directory: TempDir,
}

/// Reads words such as `read_only=tests`.
fn scope(words: &str) -> Scope {
    let list = |key| words.split(' ').filter_map(|it| Some(it.strip_prefix(key)?.into())).collect();
    Scope { read_only: list("read_only="), hidden: list("hidden="), writable: list("writable=") }
}

/// A script's output without the last newline, or its errors.
fn sh(directory: &Path, script: &str) -> Result<String, String> {
    let output = Command::new("sh").args(["-ec", script]).current_dir(directory).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

impl Rig {
    /// Mounts the tree that the script `setup` makes.
    fn new(setup: &str, words: &str) -> Self {
        // Like btrfs, and unlike ext4, tmpfs does not reuse inode numbers.
        let directory = TempDir::new_in("/dev/shm").unwrap();
        let (own, tree) = (directory.path(), directory.path().join("tree"));
        fs::create_dir(&tree).unwrap();
        sh(&tree, setup).unwrap();
        let mount = Filter::start(PROGRAM.as_ref(), own, &tree, &scope(words)).unwrap();
        Self { mount, filter: Filter::find(own).unwrap().unwrap(), directory }
    }

    fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/fd/{}/{path}", std::process::id(), self.mount.as_raw_fd()).into()
    }

    fn try_sh(&self, script: &str) -> Result<String, String> {
        sh(&self.path(""), script)
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.try_sh(script).unwrap_or_else(|errors| panic!("{script}: {errors}"))
    }

    /// Runs a script on the tree itself.
    fn behind(&self, script: &str) -> String {
        sh(&self.directory.path().join("tree"), script).unwrap()
    }

    /// Asserts that each script fails with `error`, and changes nothing.
    #[track_caller]
    fn refuses(&self, error: &str, scripts: &[&str]) {
        let state = "find . -printf '%p %y %m %U %s %n %T@ %l\n' -type f -exec cat {} ';'";
        let before = self.behind(state);
        for script in scripts {
            let errors = self.try_sh(script).expect_err(script);
            assert!(errors.contains(error), "{script}: {errors}");
        }
        assert_eq!(self.behind(state), before);
    }

    fn enforce(&self, words: &str) -> Stale {
        self.filter.enforce(&scope(words)).unwrap()
    }
}

const READ_ONLY: &str = "Read-only file system";
const DENIED: &str = "Permission denied";
const ABSENT: &str = "No such file";
