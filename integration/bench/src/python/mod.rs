//! The Python SDK beside the Rust client. Each script is a process that does one piece of work for
//! each line that it reads, and answers with the seconds that it took. So the two sides take turns,
//! and starting Python is never timed.

pub mod graph;
pub mod sdk;

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    path::PathBuf,
    process::{self, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::Mutex,
};

use crate::{memory, program::output, rig::Rig};

const INTERPRETER: &str = "BERTH_BENCH_PYTHON";

fn interpreter() -> OsString {
    env::var_os(INTERPRETER).filter(|name| !name.is_empty()).unwrap_or_else(|| "python3".into())
}

fn check(modules: &str, packages: &str) -> Result<()> {
    let python = interpreter();
    let imported =
        output(process::Command::new(&python).args(["-c", &format!("import {modules}")]));
    imported.map(drop).with_context(|| {
        format!(
            "it needs {packages} in {}, or in a Python that {INTERPRETER} names",
            python.display()
        )
    })
}

struct Script {
    process: Child,
    pipes: Mutex<(ChildStdin, Lines<BufReader<ChildStdout>>)>,
    log: PathBuf,
}

impl Script {
    fn start(rig: &Rig, source: &str, arguments: &[&str]) -> Result<Self> {
        let (manifest, file) = (&rig.mesh.manifest, rig.directory.path().join(rig.name() + ".py"));
        let (log, mut python) = (file.with_extension("log"), Command::new(interpreter()));
        fs::write(&file, source)?;
        python.arg(file).args(arguments).env("DATABASE_URL", manifest.database_url());
        python.env("BERTH_ENDPOINT", manifest.url("gateway")).env("BERTH_TOKEN", &manifest.token);
        // Never the shell's profile, and nothing leaves the machine.
        python.env_remove("BERTH_PROFILE");
        python.envs(["LANGSMITH_TRACING", "LANGSMITH_TRACING_V2"].map(|name| (name, "false")));
        python.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        let mut process = python.process_group(0).kill_on_drop(true).spawn()?;
        let pipes = process.stdin.take().zip(process.stdout.take()).context("it has no pipes")?;
        Ok(Self { process, pipes: Mutex::new((pipes.0, BufReader::new(pipes.1).lines())), log })
    }

    async fn time(&self, work: &[&str]) -> Result<Duration> {
        let (requests, answers) = &mut *self.pipes.lock().await;
        let asked = requests.write_all((serde_json::to_string(work)? + "\n").as_bytes()).await;
        match asked.ok().and(answers.next_line().await?) {
            Some(seconds) => Ok(Duration::try_from_secs_f64(seconds.parse()?)?),
            None => bail!("Python failed: {}", fs::read_to_string(&self.log)?.trim()),
        }
    }

    fn peak_mib(&self) -> Result<f64> {
        let pid = self.process.id().context("Python has ended")?;
        memory::read(&format!("/proc/{pid}/status"), "VmHWM")
    }
}
