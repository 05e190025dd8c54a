//! A private Postgres, with the durability that production has.

use std::{fs, path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;

use crate::{Manifest, manifest::write_private, programs::postgres_directory, supervise};

/// Postgres refuses to be root. It keeps the right to pass through directories, since the mesh's
/// may lie in a private home.
#[rustfmt::skip]
const PRIVILEGES: [&str; 5] = [
    "--reuid=postgres", "--regid=postgres", "--clear-groups",
    "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search",
];

/// Makes the database if there is none, and returns the command that serves it.
pub(crate) async fn prepare(directory: &Path, manifest: &Manifest) -> Result<Command> {
    let data = directory.join("postgres");
    if !data.exists() {
        initialize(directory, &data, &manifest.password).await?;
    }
    let major = fs::read_to_string(data.join("PG_VERSION"))?.trim().parse()?;
    let programs = postgres_directory(Some(major))
        .with_context(|| format!("{} needs Postgres {major}", data.display()))?;
    let address = manifest.processes["postgres"].address;
    let mut command = supervise::command(programs.join("postgres"), &PRIVILEGES);
    command.arg("-D").arg(data).args([
        "-h",
        &address.ip().to_string(),
        "-p",
        &address.port().to_string(),
    ]);
    let connections = format!("max_connections={}", 300 * manifest.replicas("scheduler").count());
    command.args(["-c", "unix_socket_directories=", "-c", &connections]);
    Ok(command)
}

/// Kills the children of a server that has died. No other starts while one of them lives, and each is
/// in a session of its own, so they are known by their directory.
pub(crate) fn end_orphans(directory: &Path) -> Result<()> {
    let data = directory.join("postgres").canonicalize()?;
    for process in fs::read_dir("/proc")?.flatten() {
        let path = process.path();
        let pid = process.file_name().to_str().and_then(|it| Pid::from_raw(it.parse().ok()?));
        if let Some(pid) = pid
            && fs::read_link(path.join("cwd")).is_ok_and(|cwd| cwd == data)
            && fs::read(path.join("comm")).is_ok_and(|name| name == b"postgres\n")
        {
            kill_process(pid, Signal::KILL).ok();
        }
    }
    Ok(())
}

async fn initialize(directory: &Path, data: &Path, password: &str) -> Result<()> {
    let (partial, password_file) = (directory.join("postgres.new"), directory.join("run/password"));
    if partial.exists() {
        fs::remove_dir_all(&partial)?;
    }
    fs::create_dir(&partial)?;
    write_private(&password_file, password)?;
    let mut chown = Command::new("chown");
    succeed(chown.arg("postgres:").arg(&partial)).await?;

    let programs = postgres_directory(None).context("Postgres is not installed")?;
    let mut initdb = supervise::command(programs.join("initdb"), &PRIVILEGES);
    initdb.args(["--username=berth", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]);
    succeed(initdb.arg("--pwfile").arg(&password_file).arg(&partial).current_dir("/")).await?;
    fs::remove_file(password_file)?;
    Ok(fs::rename(partial, data)?)
}

async fn succeed(command: &mut Command) -> Result<()> {
    let output = command.stdout(Stdio::null()).output().await?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "cannot make the database: {}", said.trim());
    Ok(())
}
