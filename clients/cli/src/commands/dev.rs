//! `dev` and `doctor`, which are about this machine and need no endpoint.

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::Result;
use berth_dev::Programs;
use clap::Args;

use crate::context::Context;

#[derive(Args)]
pub struct Dev {
    /// Holds all of the mesh's data, from one start to the next
    #[arg(long, default_value = ".berth")]
    dir: PathBuf,
    /// How many host agents to run, each with a pool of its own
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u16).range(1..=32))]
    hosts: u16,
}

impl Dev {
    pub async fn run(self) -> Result<()> {
        berth_dev::run(&self.dir, self.hosts).await
    }
}

pub fn doctor(context: &Context) -> Result<ExitCode> {
    let findings = berth_dev::examine(&Programs::beside_this_one()?);
    let mut out = std::io::stdout().lock();
    if context.out.json {
        writeln!(out, "{:#}", serde_json::json!({ "findings": findings }))?;
    } else {
        for finding in &findings {
            let verdict = if finding.remedy.is_some() { "FAILED" } else { "ok" };
            writeln!(out, "{verdict:<7} {:<13} {}", finding.check, finding.found)?;
            if let Some(remedy) = &finding.remedy {
                writeln!(out, "{:<21} To mend it: {remedy}", "")?;
            }
        }
    }
    let healthy = findings.iter().all(|finding| finding.remedy.is_none());
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
