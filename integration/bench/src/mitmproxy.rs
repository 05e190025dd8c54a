//! mitmproxy in front of the mock. Like Berth's proxy it opens TLS, adds the secret and verifies
//! the mock's certificate.

use std::{
    fs::{self, File},
    net::TcpStream,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use tokio::time::sleep;

use crate::{
    direct::Direct,
    mock::SECRET,
    program::output,
    rig::Rig,
    sealed::{ADDRESS, NAME},
};

pub const PORT: u16 = 8443;
const PATIENCE: Duration = Duration::from_mins(2);

pub fn check() -> Result<()> {
    output(Command::new("mitmdump").arg("--version")).map(drop).context(
        "its baseline needs mitmproxy, and no working mitmdump is on the PATH; install it from \
         conda-forge, or with `apt-get install mitmproxy`",
    )
}

/// Returns once it listens.
pub async fn start(rig: &Rig, direct: &Direct) -> Result<tokio::process::Child> {
    let (home, mut mitmdump) = (rig.directory.path().join("mitmproxy"), Command::new("mitmdump"));
    mitmdump.args(["--quiet", "--mode", &format!("reverse:https://{NAME}")]);
    mitmdump.args([format!("--listen-host={ADDRESS}"), format!("--listen-port={PORT}")]);
    mitmdump.arg(format!("--modify-headers=/~q/Authorization/Bearer {SECRET}"));
    for setting in [
        format!("confdir={}", home.display()),
        format!("ssl_verify_upstream_trusted_ca={}", rig.mock_roots().display()),
        // It would take the sandbox's address for one from the internet.
        "block_global=false".into(),
    ] {
        mitmdump.arg("--set").arg(setting);
    }
    let log = home.with_extension("log");
    let said = File::create(&log)?;
    mitmdump.process_group(0).stdin(Stdio::null()).stdout(said.try_clone()?).stderr(said);
    let mut mitmdump = tokio::process::Command::from(mitmdump);
    let (mut child, start) =
        (direct.in_gate(|| Ok(mitmdump.kill_on_drop(true).spawn()?))?, Instant::now());
    while direct.in_gate(|| Ok(TcpStream::connect((ADDRESS, PORT))?)).is_err() {
        if child.try_wait()?.is_some() || start.elapsed() > PATIENCE {
            bail!("mitmproxy did not start: {}", fs::read_to_string(log)?.trim());
        }
        sleep(Duration::from_millis(100)).await;
    }
    Ok(child)
}
