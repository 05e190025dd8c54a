//! The `berth` command. `docs/cli.md` is its manual.

mod commands;
mod context;
mod exit;
mod follow;
mod lineage;
mod location;
mod mcp;
mod output;
mod parse;
mod profile;
mod signals;
mod stdio;

use std::{process::ExitCode, time::Duration};

use clap::{CommandFactory, Parser};

use crate::{commands::Command, context::Context};

/// How long an interrupted download gets to remove what it had staged.
const CLEAN_UP: Duration = Duration::from_secs(10);

/// Forkable, durable workspaces for AI agents.
///
/// BERTH_ENDPOINT and BERTH_TOKEN, or a saved profile, say where and who.
#[derive(Parser)]
#[command(name = "berth", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
}

fn main() -> ExitCode {
    let Cli { command, context } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage(&error),
    };
    let relays_code = command.relays_code();
    run(command, &context).unwrap_or_else(|error| {
        if exit::is_closed_output(&error) {
            return exit::CLOSED_OUTPUT.into();
        }
        context.out.error(&error);
        if relays_code { exit::of_error(&error).into() } else { ExitCode::FAILURE }
    })
}

fn run(command: Command, context: &Context) -> anyhow::Result<ExitCode> {
    // One connection needs one thread, and files and terminals get their own.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command.run(context));
    runtime.shutdown_timeout(CLEAN_UP);
    result
}

fn usage(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    if !error.use_stderr() {
        return ExitCode::SUCCESS;
    }
    // A script could take the usual 2 for the command's own code.
    let lenient = Cli::command().ignore_errors(true).try_get_matches().unwrap_or_default();
    match lenient.subcommand().map(|(name, rest)| (name, rest.subcommand_name())) {
        Some(("exec", _) | ("process", Some("attach"))) => exit::BERTH_FAILED.into(),
        _ => exit::USAGE.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_arguments_clash() {
        Cli::command().debug_assert();
    }
}
