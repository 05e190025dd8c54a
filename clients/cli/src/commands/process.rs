use std::process::ExitCode;

use anyhow::Result;
use berth_client::{Client, ProcessHandle};
use clap::{Args, Subcommand};

use super::labels::Filter;
use crate::{
    context::Context,
    follow::{Role, follow},
    parse,
    signals::Signals,
};

#[derive(Subcommand)]
pub enum Command {
    /// Lists a sandbox's processes, running and ended
    List {
        sandbox: String,
        #[command(flatten)]
        filter: Filter,
    },
    /// Shows a process
    Get(Target),
    /// Streams a process's output, during or after its run, and exits as `exec` would
    Attach {
        #[command(flatten)]
        target: Target,
        /// The first byte of output [default: the oldest that is kept]
        #[arg(long, value_name = "N")]
        offset: Option<u64>,
        /// Forwards standard input and signals; without this, Ctrl-C only detaches
        #[arg(long, short)]
        interactive: bool,
    },
    /// Sends a signal to a process's group
    Signal {
        #[command(flatten)]
        target: Target,
        /// Its name or number
        #[arg(default_value = "TERM", value_parser = parse::signal)]
        signal: i32,
    },
    /// Ends a process and all that it started
    Kill(Target),
    /// Kills a process, then forgets it and its output
    Delete(Target),
}

#[derive(Args)]
pub struct Target {
    sandbox: String,
    /// As `exec --detach` and `process list` print it
    id: String,
}

impl Target {
    fn on(&self, client: &Client) -> ProcessHandle {
        client.process(&self.sandbox, &self.id)
    }
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let (client, out) = (context.client()?, context.out);
        match self {
            Self::List { sandbox, filter } => {
                out.list(client.list_processes(&sandbox, filter.into())).await?
            }
            Self::Get(target) => out.show(&target.on(&client).get().await?)?,
            Self::Attach { target, offset, interactive } => {
                let execution = target.on(&client).attach(offset).await?;
                let signals = interactive.then(Signals::catch).transpose()?;
                let role = Role { input: interactive, owner: false, signals, early_signal: None };
                return follow(execution, role, out).await;
            }
            Self::Signal { target, signal } => {
                target.on(&client).signal(signal).await?;
                out.done("signalled process", &target.id)?;
            }
            Self::Kill(target) => {
                out.changed("killed process", &target.on(&client).kill().await?)?
            }
            Self::Delete(target) => {
                target.on(&client).delete().await?;
                out.done("deleted process", &target.id)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
