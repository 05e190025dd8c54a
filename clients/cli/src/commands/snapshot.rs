use anyhow::Result;
use clap::Subcommand;

use super::labels::{Filter, NewLabels};
use crate::context::Context;

#[derive(Subcommand)]
pub enum Command {
    /// Captures a sandbox's root and volume, or a volume alone; the source runs on
    Create {
        #[arg(value_name = "SANDBOX|VOLUME")]
        source: String,
        name: String,
        #[command(flatten)]
        labels: NewLabels,
    },
    /// Shows a snapshot
    Get { name: String },
    /// Lists snapshots
    List(Filter),
    /// Deletes a snapshot; what was forked from it stays
    Delete { name: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out) = (context.client()?, context.out);
        match self {
            Self::Create { source, name, labels } => {
                let snapshot = client.create_snapshot(&source, &name, labels.into()).await?;
                out.changed("created snapshot", &snapshot)
            }
            Self::Get { name } => out.show(&client.get_snapshot(&name).await?),
            Self::List(filter) => out.list(client.list_snapshots(filter.into())).await,
            Self::Delete { name } => {
                client.delete_snapshot(&name).await?;
                out.done("deleted snapshot", &name)
            }
        }
    }
}
