//! The `berth` command, as scripts use it.

mod accounts;
mod cp;
mod exec;
mod lifecycle;
mod memory;
mod policy;
mod ports;
mod resources;
mod storage;

use std::{env, fs, path::Path, process::Stdio};

use tempfile::TempDir;
use tokio::process::Command;

use crate::harness::{Tenant, busybox};

impl Tenant {
    /// A script in which `berth` is this tenant's. The first command that fails ends it.
    pub fn shell(&self, script: &str) -> Command {
        let berth = self.berth().into_std();
        let directory = Path::new(berth.get_program()).parent().unwrap();
        let path = format!("{}:{}", directory.display(), env::var("PATH").unwrap());
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", &format!("umask 022; {script}")]).kill_on_drop(true);
        bash.env_clear().env("PATH", path).stdin(Stdio::null());
        bash.envs(berth.get_envs().filter_map(|(name, value)| Some((name, value?))));
        bash
    }
}

/// Someone at a shell, in a home of their own that holds `root.tar`.
pub struct User {
    pub tenant: Tenant,
    home: TempDir,
}

impl User {
    pub async fn new() -> Self {
        Self::of(Tenant::new().await)
    }

    fn of(tenant: Tenant) -> Self {
        let home = TempDir::new().unwrap();
        fs::write(home.path().join("root.tar"), busybox()).unwrap();
        Self { tenant, home }
    }

    async fn with_box() -> Self {
        let user = Self::new().await;
        user.ok("berth sandbox create box --image busybox").await;
        user
    }

    /// The exit code, standard output and standard error of a script.
    async fn run(&self, script: &str) -> (i32, String, String) {
        let mut shell = self.tenant.shell(script);
        shell.current_dir(&self.home).env("HOME", self.home.path());
        let output = shell.output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    /// What a script that must succeed prints.
    pub async fn ok(&self, script: &str) -> String {
        let (code, stdout, stderr) = self.run(script).await;
        assert_eq!(code, 0, "{script}\n{stdout}{stderr}");
        stdout
    }

    /// Asserts that a script exits with `code`, prints nothing, and names `cause` on standard error.
    async fn fails(&self, script: &str, code: i32, cause: &str) {
        let (actual, stdout, stderr) = self.run(script).await;
        assert_eq!((actual, &*stdout), (code, ""), "{script}\n{stderr}");
        assert!(stderr.contains(cause), "{script}: {stderr:?} does not mention {cause:?}");
    }
}
