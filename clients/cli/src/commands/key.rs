use anyhow::Result;
use berth_api::name::{Kind, Name};
use berth_client::Key;
use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};

use super::labels::{Filter, NewLabels};
use crate::{context::Context, parse};

#[derive(Args)]
pub struct Command {
    #[command(subcommand)]
    verb: Verb,
    /// Acts on this tenant's keys, as the admin
    #[arg(long, global = true, value_name = "NAME")]
    tenant: Option<String>,
}

#[derive(Subcommand)]
enum Verb {
    /// Makes a key, and prints only its token
    Create {
        name: String,
        /// It makes only calls that change nothing and run nothing
        #[arg(long)]
        read_only: bool,
        /// When it stops working: a duration from now, or a time in UTC [default: never]
        #[arg(long, value_name = "WHEN", value_parser = parse::instant)]
        expires: Option<prost_types::Timestamp>,
        /// It reaches only this sandbox's commands, files, ports and audit
        #[arg(long, value_parser = NonEmptyStringValueParser::new())]
        sandbox: Option<String>,
        #[command(flatten)]
        labels: NewLabels,
    },
    /// Shows a key, without its token
    Get { name: String },
    /// Lists keys
    List(Filter),
    /// Revokes a key, within five seconds
    #[command(visible_alias = "revoke")]
    Delete { name: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let tenant =
            self.tenant.as_deref().map(|name| Name::parse("tenant", name, &[Kind::Tenant]));
        let tenant = tenant.transpose()?;
        let client = if tenant.is_some() { context.admin()? } else { context.client()? };
        let parent = tenant.map(|tenant| tenant.to_string()).unwrap_or_default();
        let qualify = |name| {
            let name = Name::parse("name", name, &[Kind::Key])?;
            let tenant = name.tenant.or(tenant.map(|tenant| tenant.id));
            anyhow::Ok(Name { tenant, ..name }.to_string())
        };
        let out = context.out;
        match self.verb {
            Verb::Create { name, read_only, expires, sandbox, labels } => {
                let key = Key {
                    read_only,
                    expire_time: expires,
                    sandbox: sandbox.unwrap_or_default(),
                    labels: labels.into(),
                    ..Default::default()
                };
                let created = client.create_key_with(&parent, &name, key).await?;
                out.reply("policy.v1.CreateKeyResponse", &created, [&created.token])
            }
            Verb::Get { ref name } => out.show(&client.get_key(&qualify(name)?).await?),
            Verb::List(filter) => out.list(client.list_keys(&parent, filter.into())).await,
            Verb::Delete { ref name } => {
                client.delete_key(&qualify(name)?).await?;
                out.done("revoked key", name)
            }
        }
    }
}
