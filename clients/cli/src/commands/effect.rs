//! `approval` and `effect`: two views of one ledger.

use anyhow::Result;
use berth_api::policy::v1::effect::State;
use clap::{Args, Subcommand};

use super::events::volume_of;
use crate::context::Context;

#[derive(Subcommand)]
pub enum Approval {
    /// Lists the actions that wait
    List(Ledger),
    /// Shows one, with the start of its body
    Get { name: String },
    /// Lets one action go out, when its sandbox next asks for it
    Grant { name: String },
    /// Refuses one action, however often it is asked for
    Deny { name: String },
}

#[derive(Subcommand)]
pub enum Command {
    /// Lists effects
    List(Ledger),
    /// Shows an effect, with the start of its body
    Get { name: String },
    /// Says what became of an action whose outcome is unknown, or that its server refused
    Settle {
        name: String,
        #[command(flatten)]
        outcome: Outcome,
    },
}

#[derive(Args)]
pub struct Ledger {
    /// Only those of this volume or sandbox, and of all that are related to it
    volume: Option<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Outcome {
    /// It happened
    #[arg(long)]
    pub done: bool,
    /// It did not happen, and may be tried again
    #[arg(long)]
    not_done: bool,
}

impl Ledger {
    async fn list(self, context: &Context, state: State) -> Result<()> {
        let client = context.client()?;
        let volume = match self.volume {
            Some(name) => volume_of(&client, &name).await?,
            None => String::new(),
        };
        context.out.list(client.list_effects(&volume, state)).await
    }
}

impl Approval {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out) = (context.client()?, context.out);
        match self {
            Self::List(ledger) => ledger.list(context, State::Pending).await,
            Self::Get { name } => out.show(&client.get_effect(&name).await?),
            Self::Grant { name } => {
                out.changed("granted", &client.decide_effect(&name, true).await?)
            }
            Self::Deny { name } => {
                out.changed("denied", &client.decide_effect(&name, false).await?)
            }
        }
    }
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out) = (context.client()?, context.out);
        match self {
            Self::List(ledger) => ledger.list(context, State::Unspecified).await,
            Self::Get { name } => out.show(&client.get_effect(&name).await?),
            Self::Settle { name, outcome } => {
                out.changed("settled", &client.settle_effect(&name, outcome.done).await?)
            }
        }
    }
}
