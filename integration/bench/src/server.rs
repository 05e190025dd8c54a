//! The workload whose processes are saved: a web server, the same on both sides.
//!
//! Nothing starts it but [`Servers::start`], so an answer from a child or after a wake can come
//! only from a process that was brought back, through its listening socket. It serves a file of the
//! workspace, which shows that the files are of the same instant.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_client::{Sandbox, command};
use tokio::time::sleep;

use crate::{rig::Rig, runsc::Container};

const SERVE: &str = "exec httpd -f -p 127.0.0.1:8080 -h /workspace";
/// Prints the mark.
pub const ASK: [&str; 3] = ["wget", "-qO-", "http://127.0.0.1:8080/mark"];
const PATIENCE: Duration = Duration::from_mins(1);

pub struct Servers {
    pub sandbox: Sandbox,
    /// Runs it as process 1 or its child, since runsc restores nothing that `runsc exec` started.
    pub container: Container,
}

impl Servers {
    /// Returns once both answer, each with `mib` of random bytes in a process's memory.
    pub async fn start(rig: &Rig, mib: u64) -> Result<Self> {
        // `dd` writes nothing until its one block is full, and then waits on the pipe for ever.
        let fill = format!("dd if=/dev/urandom bs={mib}M count=1 iflag=fullblock");
        let script = match mib {
            0 => SERVE.into(),
            _ => format!("{fill} | {{ read -r line; {SERVE}; }}"),
        };
        let (program, sandbox) = (["sh", "-c", &script], rig.sandbox().await?);
        rig.client.start_process(&sandbox.name, command(program)).await?;
        let container = rig.container_of(&sandbox, &program)?;
        container.start()?;

        let start = Instant::now();
        rig.mark(&sandbox).await?;
        rig.mark_container(&container)?;
        while rig.exec(&sandbox, &ASK).await.is_err() || container.exec(&ASK).is_err() {
            ensure!(start.elapsed() < PATIENCE, "the servers did not begin to answer");
            sleep(Duration::from_millis(100)).await;
        }
        Ok(Self { sandbox, container })
    }
}
