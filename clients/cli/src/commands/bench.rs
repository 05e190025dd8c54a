use std::path::PathBuf;

use anyhow::Result;
use berth_client::Runtime;
use clap::{Args, builder::PossibleValuesParser};

use crate::{context::Context, output, signals::Signals};

#[derive(Args)]
pub struct Bench {
    /// The ones to run; without any, all but many-snapshots, paused-memory, durable-memory and the two mount-small
    #[arg(value_name = "NAME", value_parser = PossibleValuesParser::new(berth_bench::names()))]
    names: Vec<String>,
    /// What to run sandboxes under; the baseline is that runtime, bare
    #[arg(long, default_value = "gvisor")]
    runtime: Runtime,
    /// Where to make the mesh's temporary directory, which needs 10 GiB of disk, or 60 for durable-memory
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
}

impl Bench {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut signals = Signals::catch()?;
        let report =
            berth_bench::run(self.runtime, &self.names, &self.dir, output::note, signals.next())
                .await?;
        output::print(match context.out.json {
            true => serde_json::to_string_pretty(&report)?,
            false => report.to_string(),
        })?;
        report.cut_short.map_or(Ok(()), Err)
    }
}
