//! Containers run by bare `runsc` commands, with a host's flags and limits.
//!
//! Commands block and are out of Ctrl-C's reach, so that none is cut short with a container half
//! made.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use berth_dev::Programs;
use berth_gvisor::FLAGS;
use berth_runtime::Limits;
use rustix::mount::{UnmountFlags, unmount};
use serde_json::json;

use crate::program::{first_output, output};

/// A sandbox's workspace is cached as its root is. A container's is a mount, and needs this to be.
const CACHE_WORKSPACE: &str = "--file-access-mounts=exclusive";
/// A file in the bundle of a container that does without that.
const UNCACHED: &str = "uncached";

/// Keeps a bundle for each container, and deletes them all when dropped.
pub struct Runsc {
    bundles: PathBuf,
}

#[derive(Clone)]
pub struct Container {
    /// Also the name of its cgroup.
    pub id: String,
    pub root: PathBuf,
    pub workspace: PathBuf,
    pub limits: Limits,
    /// Its process 1.
    pub program: Vec<String>,
    bundle: PathBuf,
}

impl Runsc {
    pub fn new(bundles: PathBuf) -> Self {
        Self { bundles }
    }

    /// Writes a bundle. Nothing runs yet, and its files need not exist yet.
    pub fn prepare(
        &self,
        name: &str,
        root: PathBuf,
        workspace: PathBuf,
        limits: Limits,
        program: Vec<String>,
    ) -> Result<Container> {
        let id = format!("berth-bench-{}-{name}", std::process::id());
        let namespaces = ["pid", "network", "ipc", "uts", "mount"];
        let spec = json!({
            "ociVersion": "1.0.2",
            "root": { "path": root },
            "process": {
                "args": program,
                "env": ["PATH=/bin"],
                "cwd": "/workspace",
                "user": { "uid": 0, "gid": 0 },
            },
            "mounts": [{ "destination": "/workspace", "type": "bind", "source": workspace }],
            "linux": {
                "cgroupsPath": format!("/{id}"),
                "namespaces": namespaces.map(|kind| json!({ "type": kind })),
                "resources": berth_gvisor::resources(limits),
            },
        });
        let bundle = self.bundles.join(&id);
        fs::create_dir_all(&bundle)?;
        fs::write(bundle.join("config.json"), spec.to_string())?;
        Ok(Container { id, root, workspace, limits, program, bundle })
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
    pub fn uncached(self) -> Result<Self> {
        Ok(fs::write(self.bundle.join(UNCACHED), "").map(|()| self)?)
    }

    /// `runsc create`, then `runsc start`.
    pub fn start(&self) -> Result<()> {
        self.launch(&mut self.command("create"))?;
        output(&mut self.command("start")).map(drop)
    }

    /// The same in one command, which is quicker.
    pub fn run(&self) -> Result<()> {
        self.launch(runsc(&self.bundle).args(["run", "--detach", &self.id]))
    }

    /// Saves its memory in the new directory `image`. Unless `options` say otherwise, it ends.
    pub fn checkpoint(&self, image: &Path, options: &[&str]) -> Result<()> {
        let mut checkpoint = runsc(&self.bundle);
        checkpoint.args(["checkpoint", "--compression=none", "--image-path"]).arg(image);
        output(checkpoint.args(options).arg(&self.id)).map(drop)
    }

    /// Creates it with the processes in `image`.
    pub fn restore(&self, image: &Path) -> Result<()> {
        let mut restore = runsc(&self.bundle);
        self.launch(restore.args(["restore", "--detach", "--image-path"]).arg(image).arg(&self.id))
    }

    /// Ends its processes. `runsc delete` would too, and then wait for up to seconds.
    pub fn kill(&self) -> Result<()> {
        output(self.command("kill").arg("KILL")).map(drop)
    }

    /// Makes its root and workspace, with `btrfs subvolume snapshot`.
    pub fn take_files(&self, root: &Path, workspace: &Path) -> Result<()> {
        [(root, &self.root), (workspace, &self.workspace)].into_iter().try_for_each(|(from, to)| {
            output(Command::new("btrfs").args(["subvolume", "snapshot"]).arg(from).arg(to))
                .map(drop)
        })
    }

    fn launch(&self, command: &mut Command) -> Result<()> {
        // The container inherits this command's output, so a pipe would never end.
        let log = self.bundle.join("launch.log");
        let status = command.stdout(Stdio::null()).stderr(fs::File::create(&log)?).status()?;
        ensure!(status.success(), "runsc failed: {}", fs::read_to_string(log)?.trim());
        Ok(())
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

    /// Runs a program that must print `expected`. Gives the time from `start` to its first byte.
    pub fn first_output(
        &self,
        start: Instant,
        program: &[&str],
        expected: &str,
    ) -> Result<Duration> {
        first_output(start, self.command("exec").args(program), expected)
    }
}

fn runsc(bundle: &Path) -> Command {
    let mut command = Command::new(Programs::runsc());
    command.args(FLAGS).args((!bundle.join(UNCACHED).exists()).then_some(CACHE_WORKSPACE));
    command.arg("--root").arg(bundle.join("state"));
    command.current_dir(bundle).process_group(0).stdin(Stdio::null());
    command
}
