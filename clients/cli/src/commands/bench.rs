use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, builder::PossibleValuesParser};

use crate::{context::Context, output, signals::Signals};

#[derive(Args)]
pub struct Bench {
    /// The one to run; without it, all of them
    #[arg(value_parser = PossibleValuesParser::new(berth_bench::names()))]
    name: Option<String>,
    /// Where to make the mesh's temporary directory, which needs 10 GiB of disk
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
}

impl Bench {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (name, mut signals) = (self.name.as_deref(), Signals::catch()?);
        let report = berth_bench::run(name, &self.dir, output::note, signals.next()).await?;
        output::print(match context.out.json {
            true => serde_json::to_string_pretty(&report)?,
            false => report.to_string(),
        })
    }
}
