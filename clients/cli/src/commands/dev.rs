//! `dev` and `doctor`, which are about this machine and need no endpoint.

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::Result;
use berth_dev::{Programs, Shape};
use clap::{ArgGroup, Args};

use crate::context::Context;

#[derive(Args)]
#[command(group = ArgGroup::new("outage").conflicts_with_all(["hosts", "replicas", "regions"]))]
pub struct Dev {
    /// Holds all of the mesh's data, from one start to the next
    #[arg(long, default_value = ".berth")]
    dir: PathBuf,
    /// How many host agents to run, each with a pool of its own
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u16).range(1..=32))]
    hosts: u16,
    /// How many processes of each service to run
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u16).range(1..=4))]
    replicas: u16,
    /// How many regions to run, each a whole mesh. The second is in DIR/regions/region-2
    #[arg(long, env = "BERTH_DEV_REGIONS", default_value = "1", value_parser = clap::value_parser!(u16).range(1..=4))]
    regions: u16,
    /// Starts no mesh: kills one process of the mesh in DIR, and keeps it down
    #[arg(long, value_name = "PROCESS", group = "outage")]
    take_down: Option<String>,
    /// Starts no mesh: takes a host of the mesh in DIR down, kills its sandboxes and deletes its data
    #[arg(long, value_name = "HOST", group = "outage")]
    destroy_host: Option<String>,
    /// Starts no mesh: lets a process or host that is down start again
    #[arg(long, value_name = "PROCESS", group = "outage")]
    bring_up: Option<String>,
}

impl Dev {
    pub async fn run(self, context: &Context) -> Result<()> {
        if let Some(name) = self.take_down {
            berth_dev::take_down(&self.dir, &name)?;
            context.out.done("took down", &name)
        } else if let Some(name) = self.destroy_host {
            berth_dev::destroy_host(&self.dir, &name)?;
            context.out.done("destroyed", &name)
        } else if let Some(name) = self.bring_up {
            berth_dev::bring_up(&self.dir, &name)?;
            context.out.done("brought up", &name)
        } else {
            let shape = Shape { regions: self.regions, hosts: self.hosts, replicas: self.replicas };
            berth_dev::run(&self.dir, shape).await
        }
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
