//! The baseline for uploads and restores: restic, with its defaults, on the mesh's own S3 server.

use std::{
    env,
    ffi::OsStr,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use berth_minio::BUCKET;
use tokio::process::Command;

use crate::rig::Rig;

pub struct Repository<'a> {
    rig: &'a Rig,
    url: String,
    /// What any command takes to start and derive its key, which is slow on purpose.
    opening: Duration,
}

impl<'a> Repository<'a> {
    pub async fn new(rig: &'a Rig) -> Result<Self> {
        let url = format!("s3:{}/{BUCKET}/restic/{}", rig.minio()?.endpoint(), rig.name());
        let (mut repository, here) = (Self { rig, url, opening: Duration::ZERO }, Path::new("/"));
        repository.run(here, &["init"]).await?;
        repository.opening = repository.run(here, &["cat", "config", "--no-lock"]).await?.0;
        Ok(repository)
    }

    pub async fn back_up(&self, tree: &Path) -> Result<Duration> {
        Ok(self.run(tree, &["backup", "--no-scan", "."]).await?.0)
    }

    pub async fn restore(&self, target: &Path) -> Result<Duration> {
        Ok(self.run(target, &["restore", "latest", "--target", "."]).await?.0)
    }

    pub async fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let path = Path::new("/").join(path);
        let arguments = ["dump".as_ref(), "latest".as_ref(), path.as_os_str()];
        Ok(self.run(Path::new("/"), &arguments).await?.1)
    }

    /// Gives its time, less that of opening the repository, and its output. Like an empty host, it
    /// begins with an empty cache.
    async fn run(
        &self,
        directory: &Path,
        arguments: &[impl AsRef<OsStr>],
    ) -> Result<(Duration, Vec<u8>)> {
        let (mut restic, scratch) =
            (Command::new("restic"), tempfile::tempdir_in(&self.rig.directory)?);
        restic.arg("--quiet").args(arguments).current_dir(directory);
        restic.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        restic.envs(self.rig.minio()?.variables()).env("RESTIC_CACHE_DIR", scratch.path());
        restic.env("RESTIC_REPOSITORY", &self.url).env("RESTIC_PASSWORD", "benchmark");
        restic.process_group(0).stdin(Stdio::null()).kill_on_drop(true);
        let start = Instant::now();
        let output =
            restic.output().await.context("cannot run restic, which `make setup` installs")?;
        let time = start.elapsed().saturating_sub(self.opening);
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "restic failed: {}", said.trim());
        Ok((time, output.stdout))
    }
}
