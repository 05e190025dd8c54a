//! Containers run by bare `runsc` commands, with `sleep` as process 1.
//!
//! Commands block and are out of Ctrl-C's reach, so that none is cut short with a container half
//! made.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Result, ensure};
use berth_client::Resources;
use berth_dev::Programs;
use rustix::mount::{UnmountFlags, unmount};
use serde_json::json;

use crate::rig::output;

const FLAGS: [&str; 4] =
    ["--network=none", "--overlay2=none", "--file-access-mounts=exclusive", "--cpu-num-from-quota"];
const CPU_PERIOD_MICROSECONDS: u32 = 100_000;

/// Keeps a bundle for each container, and deletes them all when dropped.
pub struct Runsc {
    bundles: PathBuf,
}

pub struct Container {
    /// Also the name of its cgroup.
    pub id: String,
    pub root: PathBuf,
    pub workspace: PathBuf,
    bundle: PathBuf,
}

impl Runsc {
    pub fn new(bundles: PathBuf) -> Self {
        Self { bundles }
    }

    /// Writes a bundle. Nothing runs yet.
    pub fn prepare(
        &self,
        name: &str,
        root: PathBuf,
        workspace: PathBuf,
        limits: Resources,
    ) -> Result<Container> {
        let id = format!("berth-bench-{}-{name}", std::process::id());
        let namespaces = ["pid", "network", "ipc", "uts", "mount"];
        let spec = json!({
            "ociVersion": "1.0.2",
            "root": { "path": root },
            "process": {
                "args": ["sleep", "86400"],
                "env": ["PATH=/bin"],
                "cwd": "/workspace",
                "user": { "uid": 0, "gid": 0 },
            },
            "mounts": [{ "destination": "/workspace", "type": "bind", "source": workspace }],
            "linux": {
                "cgroupsPath": format!("/{id}"),
                "namespaces": namespaces.map(|kind| json!({ "type": kind })),
                // As a host sets them for a sandbox.
                "resources": {
                    "memory": { "limit": limits.memory_bytes, "swap": limits.memory_bytes },
                    "cpu": {
                        "period": CPU_PERIOD_MICROSECONDS,
                        "quota": (limits.cpus * f64::from(CPU_PERIOD_MICROSECONDS)) as u64,
                    },
                    "pids": { "limit": u64::from(limits.max_processes) * 8 + 1024 },
                },
            },
        });
        let bundle = self.bundles.join(&id);
        fs::create_dir_all(root.join("workspace"))?;
        fs::create_dir_all(&bundle)?;
        fs::write(bundle.join("config.json"), spec.to_string())?;
        Ok(Container { id, root, workspace, bundle })
    }

    /// All at once, since each may take seconds.
    pub fn delete_all(&self) -> Result<()> {
        let delete = |entry: fs::DirEntry| {
            let bundle = entry.path();
            output(runsc(&bundle).args(["delete", "--force"]).arg(entry.file_name()))?;
            // Later releases keep a network namespace mounted here.
            unmount(bundle.join("state/null-netns"), UnmountFlags::DETACH).ok();
            Ok(fs::remove_dir_all(bundle)?)
        };
        thread::scope(|scope| {
            let entries = fs::read_dir(&self.bundles).into_iter().flatten().flatten();
            let threads: Vec<_> = entries.map(|entry| scope.spawn(move || delete(entry))).collect();
            threads.into_iter().try_for_each(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }
}

impl Drop for Runsc {
    fn drop(&mut self) {
        self.delete_all().ok();
    }
}

impl Container {
    /// `runsc create`, then `runsc start`.
    pub fn start(&self) -> Result<()> {
        // The container inherits the output of `create`, so a pipe would never end.
        let log = self.bundle.join("create.log");
        let mut create = self.command("create");
        let status = create.stdout(Stdio::null()).stderr(fs::File::create(&log)?).status()?;
        ensure!(status.success(), "runsc create failed: {}", fs::read_to_string(log)?.trim());
        output(&mut self.command("start")).map(drop)
    }

    /// `runsc VERB ID`
    pub fn command(&self, verb: &str) -> Command {
        let mut command = runsc(&self.bundle);
        command.args([verb, &self.id]);
        command
    }

    /// Runs a program that must succeed, and returns its output.
    pub fn exec(&self, program: &[&str]) -> Result<String> {
        output(self.command("exec").args(program))
    }
}

fn runsc(bundle: &Path) -> Command {
    let mut command = Command::new(Programs::runsc());
    command.arg("--root").arg(bundle.join("state")).args(FLAGS);
    command.current_dir(bundle).process_group(0).stdin(Stdio::null());
    command
}
