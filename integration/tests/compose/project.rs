//! One Compose project, with a name and secrets of its own, and hosts that have no way out.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use tempfile::TempDir;
use tokio::sync::{Mutex, MutexGuard};

use crate::harness::programs;

/// Each project has twelve containers or more, and short leases that a busy machine would miss.
static TURN: Mutex<()> = Mutex::const_new(());

fn top() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// The variables that name images of the programs that were built beside this test.
fn images() -> &'static str {
    static IMAGES: OnceLock<String> = OnceLock::new();
    IMAGES.get_or_init(|| {
        let mut script = Command::new(top().join("scripts/compose-images"));
        output(script.arg(programs().berth().parent().unwrap()))
    })
}

/// Removed when dropped, with its volumes.
pub struct Project {
    pub name: String,
    pub admin_token: String,
    overrides: &'static [&'static str],
    directory: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Project {
    /// `overrides` are more Compose files. Nothing is started.
    pub async fn new(overrides: &'static [&'static str], settings: &[(&str, &str)]) -> Self {
        let (_turn, directory) = (TURN.lock().await, TempDir::new().unwrap());
        let file = directory.path().join("env");
        output(Command::new(top().join("scripts/compose-secrets")).arg(&file));
        let secrets = fs::read_to_string(&file).unwrap();
        let usual = [
            ("BERTH_PORT", "0"),
            ("BERTH_PREVIEW_PORT", "0"),
            ("BERTH_POOL_SIZE", "4GiB"),
            ("BERTH_WARM_SANDBOXES", "0"),
        ];
        let lines = usual.iter().chain(settings).map(|(name, value)| format!("{name}={value}\n"));
        fs::write(&file, format!("{secrets}{}\n{}", images(), String::from_iter(lines))).unwrap();
        let token = secrets.lines().find_map(|line| line.strip_prefix("BERTH_ADMIN_TOKEN="));
        let name = format!("berth-test-{:08x}", rand::random::<u32>());
        Self { name, admin_token: token.unwrap().into(), overrides, directory, _turn }
    }

    /// Turns on the profile `regions`.
    pub fn add_region(&self) {
        let mut script = Command::new(top().join("scripts/compose-secrets"));
        output(script.arg("--regions").arg(self.directory.path().join("env")));
    }

    /// The id of a service's container.
    pub fn container(&self, service: &str) -> String {
        let project = format!("--filter=label=com.docker.compose.project={}", self.name);
        let service = format!("--filter=label=com.docker.compose.service={service}");
        output(Command::new("docker").args([
            "ps",
            "--all",
            "--quiet",
            "--no-trunc",
            &project,
            &service,
        ]))
    }

    pub fn compose(&self) -> Command {
        let plugin = Command::new("docker").args(["compose", "version"]).output();
        let plugin = plugin.is_ok_and(|output| output.status.success());
        let mut compose = Command::new(if plugin { "docker" } else { "docker-compose" });
        compose.args(plugin.then_some("compose")).args(["--project-name", &self.name]);
        compose.args(["--file", "docker-compose.yml", "--file", "deploy/sealed.yml"]);
        compose.args(self.overrides.iter().flat_map(|file| ["--file", file]));
        compose.arg("--env-file").arg(self.directory.path().join("env")).current_dir(top());
        // They would win over the file.
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("BERTH_")) {
            compose.env_remove(name);
        }
        compose.env("COMPOSE_HTTP_TIMEOUT", "300");
        compose
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(logs) = self.compose().args(["logs", "--no-color", "--tail=15"]).output()
        {
            eprintln!("{}", String::from_utf8_lossy(&logs.stdout));
        }
        self.compose().args(["down", "--volumes"]).output().ok();
    }
}
