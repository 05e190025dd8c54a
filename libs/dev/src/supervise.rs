//! Runs one process of the mesh, and starts it again whenever it ends, unless it is to stay
//! down. Its pid file goes only once it has ended and is not about to start again.

use std::{
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::{Child, Command},
    sync::oneshot,
    task::JoinHandle,
};

use crate::{environment, outage, postgres};

const DOWN_POLL: Duration = Duration::from_millis(100);
const RESTART_DELAY: Duration = Duration::from_millis(100);
const STOP_WAIT: Duration = Duration::from_secs(20);
/// A process that ends this often in a row, each time soon after its start, is broken.
const QUICK_ENDS: u32 = 200;
const QUICK: Duration = Duration::from_secs(1);

/// A command that is told to stop if `berth dev` is killed, and that a terminal's Ctrl-C does not
/// reach. `privileges` are more options for setpriv.
pub(crate) fn command(program: impl AsRef<OsStr>, privileges: &[&str]) -> Command {
    let mut command = Command::new("setpriv");
    command.args(privileges).args(["--pdeathsig", "INT", "--"]).arg(program);
    command.process_group(0).stdin(Stdio::null());
    environment::withhold_secrets(&mut command);
    command
}

pub(crate) struct Supervised {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Supervised {
    /// Sends to `broken` if the process cannot be kept running.
    pub fn start(
        directory: &Path,
        name: &str,
        command: Command,
        broken: tokio::sync::mpsc::Sender<anyhow::Error>,
    ) -> Self {
        let process = Process {
            name: name.into(),
            directory: directory.into(),
            log: directory.join("logs").join(format!("{name}.log")),
            pid_file: outage::pid_file(directory, name),
            down_file: outage::down_file(directory, name),
            command,
        };
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            if let Err(error) = process.keep_running(stopped).await {
                broken.try_send(error).ok();
            }
        });
        Self { stop, task }
    }

    pub async fn stop(self) {
        drop(self.stop);
        self.task.await.ok();
    }
}

struct Process {
    name: String,
    directory: PathBuf,
    log: PathBuf,
    pid_file: PathBuf,
    down_file: PathBuf,
    command: Command,
}

impl Process {
    async fn keep_running(mut self, mut stopped: oneshot::Receiver<()>) -> Result<()> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        self.command.stdout(log.try_clone()?).stderr(log);
        let mut quick_ends = 0;
        loop {
            if self.down_file.exists() {
                self.unlist()?;
                eprintln!("{} is down until {} is removed", self.name, self.down_file.display());
                tokio::select! {
                    () = self.until_down(false) => quick_ends = 0,
                    _ = &mut stopped => return Ok(()),
                }
            }
            let start = Instant::now();
            let mut child =
                self.command.spawn().with_context(|| format!("cannot start {}", self.name))?;
            crate::manifest::write_private(
                &self.pid_file,
                &format!("{}\n", child.id().unwrap_or_default()),
            )?;
            let status = tokio::select! {
                status = child.wait() => Some(status?),
                () = self.until_down(true) => {
                    // As abruptly as a machine fails. Only this way does Postgres end its children.
                    let signal = if self.name == "postgres" { Signal::QUIT } else { Signal::KILL };
                    end(child, signal).await?;
                    continue;
                }
                _ = &mut stopped => None,
            };
            let Some(status) = status else {
                // A prompt and clean shutdown for Postgres, Redis and Berth alike.
                end(child, Signal::INT).await?;
                return self.unlist();
            };
            if self.name == "postgres" {
                postgres::end_orphans(&self.directory)?;
            }
            quick_ends = if start.elapsed() < QUICK { quick_ends + 1 } else { 1 };
            if quick_ends == QUICK_ENDS {
                let log = fs::read(&self.log)?;
                let last = String::from_utf8_lossy(&log).lines().next_back().map(str::to_owned);
                bail!(
                    "{} keeps ending; {} says: {}",
                    self.name,
                    self.log.display(),
                    last.unwrap_or_default()
                );
            }
            if quick_ends == 1 {
                eprintln!("{} ended ({status}); starting it again", self.name);
            }
            tokio::time::sleep(RESTART_DELAY).await;
        }
    }

    async fn until_down(&self, down: bool) {
        while self.down_file.exists() != down {
            tokio::time::sleep(DOWN_POLL).await;
        }
    }

    fn unlist(&self) -> Result<()> {
        outage::remove_if_there(&self.pid_file)
    }
}

async fn end(mut child: Child, signal: Signal) -> Result<()> {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        kill_process(pid, signal)?;
    }
    if tokio::time::timeout(STOP_WAIT, child.wait()).await.is_err() {
        child.kill().await?;
    }
    Ok(())
}
