use anyhow::{Result, ensure};
use berth_api::Fault;
use berth_client::Preview;
use clap::{Args, Subcommand};

use super::labels::{Filter, NewLabels};
use crate::{context::Context, parse};

#[derive(Args)]
#[command(subcommand_negates_reqs = true)]
pub struct Command {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// Write sandboxes/NAME for one that is named like a command
    #[arg(required = true)]
    sandbox: Option<String>,
    /// On the sandbox's loopback
    #[arg(required = true, value_parser = parse::port)]
    port: Option<u16>,
    /// How long the address works, up to 30 days [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration, requires = "port")]
    ttl: Option<prost_types::Duration>,
    /// The name by which to revoke it [default: a new one]
    #[arg(long, requires = "port")]
    name: Option<String>,
    #[command(flatten)]
    labels: NewLabels,
}

#[derive(Subcommand)]
enum Verb {
    /// Shows a preview, without its address
    Get { name: String },
    /// Lists the previews that have not expired
    List(Filter),
    /// Revokes a preview and cuts its connections, within five seconds
    #[command(visible_alias = "revoke")]
    Delete { name: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out) = (context.client()?, context.out);
        let mixed = Fault::invalid("sandbox", "get, list and delete take none");
        ensure!(self.verb.is_none() || self.sandbox.is_none(), mixed);
        match self.verb {
            None => {
                let preview = Preview {
                    sandbox: self.sandbox.unwrap_or_default(),
                    port: self.port.unwrap_or_default().into(),
                    ttl: self.ttl,
                    labels: self.labels.into(),
                    ..Default::default()
                };
                let created =
                    client.create_preview(&self.name.unwrap_or_default(), preview).await?;
                out.reply("policy.v1.CreatePreviewResponse", &created, [&created.url])
            }
            Some(Verb::Get { name }) => out.show(&client.get_preview(&name).await?),
            Some(Verb::List(filter)) => out.list(client.list_previews(filter.into())).await,
            Some(Verb::Delete { name }) => {
                client.delete_preview(&name).await?;
                out.done("revoked preview", &name)
            }
        }
    }
}
