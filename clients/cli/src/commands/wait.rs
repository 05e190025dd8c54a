//! What `wait` takes for every noun.

use std::time::Duration;

use clap::Args;

use crate::parse;

#[derive(Args)]
#[group(skip)]
pub struct Wait {
    pub name: String,
    /// Fails with DEADLINE_EXCEEDED after this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    timeout: Option<prost_types::Duration>,
}

impl Wait {
    pub fn timeout(&self) -> Option<Duration> {
        self.timeout.and_then(|timeout| timeout.try_into().ok())
    }
}
