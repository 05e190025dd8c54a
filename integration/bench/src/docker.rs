//! Berth beside Docker with runsc, which a user would otherwise pick.
//!
//! The daemon is the benchmark's own, in a network and a `/run` that nothing else sees. Its runsc
//! writes straight to the container's layer, or a commit would find nothing there. Containers have no
//! network, which saves them time: runsc 20240729 refuses Docker's on recent kernels.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use berth_client::Labels;
use berth_dev::Programs;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::{
    files::file_path,
    program::{first_output, output},
    report::{Row, Target},
    rig::{IMAGE, Rig, WRITE_MARK},
    sample::{Samples, sized},
    sandbox::{ECHO, create_to_output},
};

const PATIENCE: Duration = Duration::from_mins(1);
const ISOLATE: &str =
    r#"mount -t tmpfs tmpfs /run && ip link set lo up && exec dockerd --config-file "$0""#;
/// Writes `$0` files in directories of a thousand.
const WRITE_FILES: &str = "cd /workspace && n=0 && while [ $n -lt $0 ]; do \
    [ $((n % 1000)) = 0 ] && busybox mkdir $((n / 1000)); echo $n > $((n / 1000))/$n || exit; n=$((n + 1)); done";

pub fn check() -> Result<()> {
    ["docker", "dockerd"]
        .into_iter()
        .try_for_each(|program| output(Command::new(program).arg("--version")).map(drop))
        .context("its baseline needs docker and dockerd on the PATH")
}

pub async fn create(rig: &Rig) -> Result<Vec<Row>> {
    let docker = Docker::start(rig).await?;
    let baseline = async || {
        rig.rest().await?;
        docker.first_output(Instant::now(), IMAGE, &ECHO, "!\n")
    };
    let mut samples = Samples::default();
    samples.take(sized(15, 1), async || create_to_output(rig).await, baseline).await?;
    let (kind, least) = if rig.setup.spares == 0 { ("Cold", 2.0) } else { ("Warm", 10.0) };
    let work = format!("{kind} create, against docker run");
    Ok(vec![Row::time(&work, &samples, Some(Target::SpeedAtLeast(least)))?])
}

/// Until the copy has printed the last file, and one that was changed just before.
pub async fn fork(rig: &Rig) -> Result<Vec<Row>> {
    let (docker, sandbox, files) =
        (Docker::start(rig).await?, rig.sandbox().await?, sized(50_000, 100));
    let source =
        docker.run(&["run", "--detach", "--workdir=/workspace", IMAGE, "sleep", "86400"])?;
    rig.exec(&sandbox, &["sh", "-c", WRITE_FILES, &files.to_string()]).await?;
    docker.run(&["exec", &source, "sh", "-c", WRITE_FILES, &files.to_string()])?;
    let last = format!("/workspace/{}", file_path(files - 1));
    let (read, expected) =
        (["cat", "/workspace/mark", &last], |mark| format!("{mark}{}\n", files - 1));

    let berth = async || {
        let mark = rig.mark(&sandbox).await?;
        rig.rest().await?;
        let start = Instant::now();
        let forked = rig.client.fork_sandbox(&sandbox.name, &rig.name(), 0, Labels::new()).await?;
        let child = forked.sandboxes.first().context("the fork made no child")?;
        let time = rig.first_output(start, child, &read, &expected(mark)).await?;
        Ok(rig.client.stop_sandbox(&child.name).await.map(|_| time)?)
    };
    let baseline = async || {
        let mark = rig.name();
        docker.run(&["exec", &source, "sh", "-c", WRITE_MARK, &mark])?;
        rig.rest().await?;
        let start = Instant::now();
        let image = docker.run(&["commit", &source])?;
        docker.first_output(start, &image, &read, &expected(mark))
    };
    let mut samples = Samples::default();
    samples.take_uneven(sized(3, 1), sized(5, 1), berth, baseline).await?;
    let work = format!("Fork {files} written files, against docker commit and run");
    Ok(vec![Row::time(&work, &samples, Some(Target::SpeedAtLeast(20.0)))?])
}

/// Has the rig's image. Dropping it ends the daemon, which ends its containers.
struct Docker {
    daemon: Child,
    home: PathBuf,
}

impl Docker {
    async fn start(rig: &Rig) -> Result<Self> {
        let home = rig.directory.path().join(rig.name());
        let (file, log, archive) =
            (home.join("daemon.json"), home.join("log"), home.join("image.tar"));
        let settings = json!({
            "data-root": home.join("data"),
            "hosts": [format!("unix://{}/socket", home.display())],
            "runtimes": { "runsc": { "path": Programs::runsc(), "runtimeArgs": ["--overlay2=none", "--network=none"] } },
            "default-runtime": "runsc",
            "bridge": "none",
            "iptables": false,
        });
        fs::create_dir(&home)?;
        fs::write(&file, settings.to_string())?;
        let (said, mut unshare) = (File::create(&log)?, Command::new("unshare"));
        unshare.args(["--net", "--mount", "sh", "-c", ISOLATE]).arg(file).process_group(0);
        let daemon = unshare.stdin(Stdio::null()).stdout(said.try_clone()?).stderr(said).spawn()?;
        let (mut docker, start) = (Self { daemon, home }, Instant::now());
        while docker.run(&["version"]).is_err() {
            if docker.daemon.try_wait()?.is_some() || start.elapsed() > PATIENCE {
                bail!("dockerd did not start: {}", fs::read_to_string(log)?.trim());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        output(
            Command::new("tar").arg("-cf").arg(&archive).arg("-C").arg(rig.image_root()).arg("."),
        )?;
        output(
            docker.command().args(["import", "--change=ENV PATH=/bin"]).arg(archive).arg(IMAGE),
        )?;
        Ok(docker)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("docker");
        command
            .arg("--config")
            .arg(&self.home)
            .env_remove("DOCKER_CONTEXT")
            .env_remove("DOCKER_TLS_VERIFY");
        command.arg(format!("--host=unix://{}/socket", self.home.display()));
        command
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        Ok(output(self.command().args(arguments))?.trim().into())
    }

    fn first_output(
        &self,
        start: Instant,
        image: &str,
        program: &[&str],
        expected: &str,
    ) -> Result<Duration> {
        let mut run = self.command();
        first_output(
            start,
            run.args(["run", "--rm", "--pull=never", image]).args(program),
            expected,
        )
    }
}

impl Drop for Docker {
    fn drop(&mut self) {
        for container in self.run(&["ps", "--all", "--quiet"]).unwrap_or_default().lines() {
            self.run(&["rm", "--force", container]).ok();
        }
        if self.daemon.try_wait().is_ok_and(|status| status.is_none()) {
            kill_process(Pid::from_child(&self.daemon), Signal::TERM).ok();
            self.daemon.wait().ok();
        }
    }
}
