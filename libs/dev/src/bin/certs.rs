//! `berth-certs`: certificates for a mesh that has no other authority.

use std::{os::unix::fs::chown, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_dev::{Authority, Member, keep_renewed};
use clap::Parser;

/// Issues the certificates with which Berth's processes know each other.
#[derive(Parser)]
#[command(name = "berth-certs", version)]
struct Arguments {
    /// The authority's directory. Keep it from every other process
    #[arg(long, value_name = "DIR")]
    authority: PathBuf,
    /// Makes the authority if there is none, for a mesh with this name, such as
    /// spiffe://example.org/berth
    #[arg(long, value_name = "NAME")]
    mesh: Option<String>,
    /// How long each certificate lasts
    #[arg(long, default_value = "90d", value_parser = humantime::parse_duration)]
    lifetime: Duration,
    /// Keeps running, and issues them again each time a third of that has passed
    #[arg(long)]
    renew: bool,
    /// Gives the services' files to this user. Those of hosts stay the caller's
    #[arg(long, value_name = "UID")]
    service_user: Option<u32>,
    /// gateway, policy, scheduler, volume, snapshot, data-mount or host/NAME, and its BERTH_TLS_DIR
    #[arg(value_name = "MEMBER=DIR", required = true, value_parser = parse_target)]
    targets: Vec<(Member, PathBuf)>,
}

fn parse_target(text: &str) -> Result<(Member, PathBuf)> {
    let target = text.split_once('=').filter(|(_, directory)| !directory.is_empty());
    let (member, directory) = target.context("expected MEMBER=DIR")?;
    Ok((member.parse()?, directory.into()))
}

impl Arguments {
    async fn run(&self) -> Result<()> {
        for (number, (_, directory)) in self.targets.iter().enumerate() {
            let shared = self.targets[..number].iter().any(|(_, earlier)| earlier == directory);
            ensure!(
                !shared && *directory != self.authority,
                "{} is named twice, and each needs a directory of its own",
                directory.display()
            );
        }
        if let Some(mesh) = &self.mesh {
            Authority::open_or_create(&self.authority, mesh)?;
        }
        self.issue()?;
        if self.renew { keep_renewed(self.lifetime, || self.issue()).await } else { Ok(()) }
    }

    /// Opens the authority each time, since `ca.pem` may have gained or lost another.
    fn issue(&self) -> Result<()> {
        let authority = Authority::open(&self.authority)?;
        for (member, directory) in &self.targets {
            authority.issue(member, self.lifetime)?.write(directory)?;
            let owner = self.service_user.filter(|_| !matches!(member, Member::Host(_)));
            for path in ["ca.pem", "key.pem", "cert.pem"].map(|name| directory.join(name)) {
                chown(&path, owner, None)
                    .with_context(|| format!("cannot give {} away", path.display()))?;
            }
            eprintln!("issued {member} in {}", directory.display());
        }
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match Arguments::parse().run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("berth-certs: {error:#}");
            ExitCode::FAILURE
        }
    }
}
