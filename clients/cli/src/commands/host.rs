use anyhow::Result;
use clap::Subcommand;

use super::labels::Filter;
use crate::context::Context;

#[derive(Subcommand)]
pub enum Command {
    /// Shows a host
    Get { name: String },
    /// Lists hosts
    List(Filter),
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out) = (context.admin()?, context.out);
        match self {
            Self::Get { name } => out.show(&client.get_host(&name).await?),
            Self::List(filter) => out.list(client.list_hosts(filter.into())).await,
        }
    }
}
