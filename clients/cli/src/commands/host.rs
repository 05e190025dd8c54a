use std::path::PathBuf;

use anyhow::Result;
use berth_authority::Applicant;
use clap::Subcommand;

use super::labels::Filter;
use crate::{context::Context, parse};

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
    /// Prints a token with which one machine can become this host, once
    Token {
        name: String,
        /// How long it lasts [default: 1h]
        #[arg(long, value_parser = parse::duration)]
        ttl: Option<prost_types::Duration>,
    },
    /// Gets this machine a host's certificate, with such a token in BERTH_TOKEN
    Join {
        /// The host agent's BERTH_TLS_DIR
        #[arg(long, value_name = "DIR", default_value = "/etc/berth/tls")]
        tls_dir: PathBuf,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let joins = matches!(self, Self::Join { .. });
        let (client, out) = (if joins { context.client()? } else { context.admin()? }, context.out);
        match self {
            Self::Token { name, ttl } => {
                let made = client.create_join_token(&name, ttl).await?;
                out.reply("policy.v1.CreateJoinTokenResponse", &made, [&made.token])
            }
            Self::Join { tls_dir } => {
                let own = Applicant::open(&tls_dir)?;
                let given = client.join(own.public_key()).await?;
                own.accept(given.authorities.clone(), given.certificate.clone())?;
                out.reply(
                    "policy.v1.HostCertificate",
                    &given,
                    [format!("joined as host {}", given.host_id)],
                )
            }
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
