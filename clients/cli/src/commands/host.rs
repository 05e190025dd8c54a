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
    /// Places nothing new on a host; what it has stays
    Cordon { name: String },
    /// Lets a host take work again, and ends a drain
    Uncordon { name: String },
    /// Cordons a host, and moves its sandboxes, with their processes, and its volumes away
    Drain { name: String },
    /// Forgets a host that is lost or drained, and holds no sandbox or volume
    Delete { name: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out) = (context.admin()?, context.out);
        match self {
            Self::Get { name } => out.show(&client.get_host(&name).await?),
            Self::List(filter) => out.list(client.list_hosts(filter.into())).await,
            Self::Cordon { name } => {
                out.changed("cordoned host", &client.cordon_host(&name).await?)
            }
            Self::Uncordon { name } => {
                out.changed("uncordoned host", &client.uncordon_host(&name).await?)
            }
            Self::Drain { name } => out.changed("drained host", &client.drain_host(&name).await?),
            Self::Delete { name } => {
                client.delete_host(&name).await?;
                out.done("deleted host", &name)
            }
        }
    }
}
