//! A `berth dev` as a child process, for tests and benchmarks.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use berth_client::Client;
use rustix::process::{Pid, Signal, kill_process};

use crate::{Manifest, Member, Peer, Programs, outage};

/// Stops its mesh when dropped. The directory stays.
pub struct DevMesh {
    pub directory: PathBuf,
    pub manifest: Manifest,
    child: Child,
}

impl DevMesh {
    /// Blocks until the mesh is ready. `adjust` may add arguments and variables.
    pub fn start(
        programs: &Programs,
        directory: &Path,
        adjust: impl FnOnce(&mut Command),
    ) -> Result<Self> {
        let mut command = Command::new(programs.berth());
        command.arg("dev").arg("--dir").arg(directory).stdin(Stdio::null());
        adjust(&mut command);
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot run {}", programs.berth().display()))?;
        // `berth dev` gives up by itself if it cannot start.
        while !directory.join("env").exists() {
            if let Some(status) = child.try_wait()? {
                bail!("berth dev ended before it was ready ({status})");
            }
            thread::sleep(Duration::from_millis(20));
        }
        let manifest = Manifest::load(directory)?.context("berth dev wrote no manifest")?;
        Ok(Self { directory: directory.into(), manifest, child })
    }

    /// A client of the gateway, as the tenant `dev`.
    pub fn client(&self) -> Result<Client> {
        Ok(Client::new(self.manifest.url("gateway"), &self.manifest.token)?)
    }

    /// See [`Manifest::dial`].
    pub fn dial(&self, name: &str, caller: &Member) -> Result<Peer> {
        self.manifest.dial(name, caller)
    }

    /// The current process of one of the manifest's names.
    pub fn pid(&self, name: &str) -> Result<Pid> {
        let text = fs::read_to_string(outage::pid_file(&self.directory, name))?;
        Pid::from_raw(text.trim().parse()?).context("no process has that id")
    }

    /// See [`crate::take_down`].
    pub fn take_down(&self, name: &str) -> Result<()> {
        outage::take_down(&self.directory, name)
    }

    /// See [`crate::bring_up`].
    pub fn bring_up(&self, name: &str) -> Result<()> {
        outage::bring_up(&self.directory, name)
    }

    /// See [`crate::destroy_host`].
    pub fn destroy_host(&self, name: &str) -> Result<()> {
        outage::destroy_host(&self.directory, name)
    }

    /// Like dropping it, but says whether all was taken down.
    pub fn stop(&mut self) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        }
        let status = self.child.wait()?;
        ensure!(status.success(), "berth dev did not stop cleanly ({status})");
        Ok(())
    }
}

impl Drop for DevMesh {
    fn drop(&mut self) {
        self.stop().ok();
    }
}
