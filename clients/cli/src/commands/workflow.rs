//! `workflow`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;

use super::effect::Outcome;
use crate::{context::Context, output::runs::way, stdio};

#[derive(Subcommand)]
pub enum Command {
    /// Starts a workflow in a sandbox, and shows the safe ways through it
    Register {
        sandbox: String,
        /// YAML or JSON, or - for standard input
        #[arg(long, short)]
        file: PathBuf,
    },
    /// Shows the safe ways to go on
    Get { sandbox: String },
    /// Says whether the fork or restore that it waits for was made
    Settle {
        sandbox: String,
        #[command(flatten)]
        outcome: Outcome,
    },
    /// Ends a workflow; the ledger keeps its effects
    Delete { sandbox: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let workflow = match self {
            Self::Register { sandbox, file } => {
                client.register_workflow(&sandbox, stdio::read_document(&file)?).await?
            }
            Self::Get { sandbox } => client.get_workflow(&sandbox).await?,
            Self::Settle { sandbox, outcome } => {
                client.settle_workflow(&sandbox, outcome.done).await?
            }
            Self::Delete { sandbox } => {
                client.delete_workflow(&sandbox).await?;
                return context.out.done("deleted the workflow of", &sandbox);
            }
        };
        let edit = Some(&workflow.unsettled_edit).filter(|edit| !edit.is_empty());
        let lines = edit
            .map(|edit| format!("waits for {edit}"))
            .into_iter()
            .chain(workflow.ways.iter().map(way));
        context.out.reply("policy.v1.Workflow", &workflow, lines)
    }
}
