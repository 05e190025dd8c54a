use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use berth_api::name::id_of;
use berth_client::CheckPolicyRequest;
use clap::{ArgGroup, Args, Subcommand, builder::NonEmptyStringValueParser};

use super::labels::Filter;
use crate::{context::Context, parse, stdio};

#[derive(Subcommand)]
pub enum Command {
    /// Makes or replaces a policy; it takes effect on running sandboxes
    Apply {
        /// YAML or JSON; `-` is standard input
        #[arg(long, short)]
        file: PathBuf,
    },
    /// Explains a decision, and exits 1 if it is a denial; this sends nothing anywhere
    Check(Check),
    /// Shows a policy
    Get {
        name: String,
        /// Shows it as it was
        #[arg(long, value_name = "N", value_parser = parse::count)]
        version: Option<u32>,
    },
    /// Lists policies
    List(Filter),
    /// Deletes a policy that no sandbox has
    Delete { name: String },
}

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true))]
pub struct Check {
    policy: String,
    /// Such as https://pypi.org/simple/ or tcp://192.0.2.7:5432
    #[arg(group = "subject")]
    url: Option<String>,
    /// The HTTP method [default: GET]
    #[arg(long, conflicts_with = "path")]
    method: Option<String>,
    /// Asks about a path in /workspace, and not about a URL
    #[arg(long, group = "subject", value_parser = NonEmptyStringValueParser::new())]
    path: Option<String>,
    /// Asks about writing the path, and not about reading it
    #[arg(long, conflicts_with = "url")]
    write: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let (client, out) = (context.client()?, context.out);
        match self {
            Self::Apply { file } => {
                let policy = client.apply_policy(stdio::read_document(&file)?).await?;
                let line =
                    format!("applied policy {}, version {}", id_of(&policy.name), policy.version);
                out.reply("policy.v1.Policy", &policy, [line])
            }
            Self::Check(check) => {
                let decision = client.check_policy(check.into()).await?;
                out.reply("policy.v1.CheckPolicyResponse", &decision, [&decision.explanation])?;
                return Ok(if decision.allowed { ExitCode::SUCCESS } else { ExitCode::FAILURE });
            }
            Self::Get { name, version } => {
                out.show(&client.get_policy_version(&name, version.unwrap_or(0).into()).await?)
            }
            Self::List(filter) => out.list(client.list_policies(filter.into())).await,
            Self::Delete { name } => {
                client.delete_policy(&name).await?;
                out.done("deleted policy", &name)
            }
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

impl From<Check> for CheckPolicyRequest {
    fn from(check: Check) -> Self {
        Self {
            name: check.policy,
            url: check.url.unwrap_or_default(),
            method: check.method.unwrap_or_default(),
            path: check.path.unwrap_or_default(),
            write: check.write,
        }
    }
}
