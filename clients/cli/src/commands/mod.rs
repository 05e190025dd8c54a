//! The commands: a file for each noun, and for each verb that stands alone.

mod bench;
mod cp;
mod dev;
mod exec;
mod file;
mod fork;
mod host;
mod image;
mod key;
mod labels;
mod process;
mod profile;
mod sandbox;
mod snapshot;
mod tenant;
mod tree;
mod volume;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::context::Context;

#[derive(Subcommand)]
pub enum Command {
    /// Root filesystems that sandboxes start from
    #[command(subcommand)]
    Image(image::Command),
    /// Directories that outlive sandboxes
    #[command(subcommand)]
    Volume(volume::Command),
    /// Running images, each with a volume at /workspace
    #[command(subcommand)]
    Sandbox(sandbox::Command),
    /// Runs a program in a sandbox
    Exec(exec::Exec),
    /// Programs that were started in a sandbox
    #[command(subcommand)]
    Process(process::Command),
    /// Copies a file or directory into, out of or between sandboxes
    Cp(cp::Copy),
    /// Files in a running sandbox
    #[command(subcommand)]
    File(file::Command),
    /// Captures of a sandbox or volume at one instant
    #[command(subcommand)]
    Snapshot(snapshot::Command),
    /// Makes sandboxes from one instant of another
    Fork(fork::Fork),
    /// Puts a sandbox's files back as a snapshot has them
    Restore(fork::Restore),
    /// Draws what was forked from what
    Tree(tree::Tree),
    /// Tenants, for the admin
    #[command(subcommand)]
    Tenant(tenant::Command),
    /// A tenant's API keys
    Key(key::Command),
    /// The machines that run sandboxes, for the admin
    #[command(subcommand)]
    Host(host::Command),
    /// Saved endpoints and tokens
    #[command(subcommand)]
    Profile(profile::Command),
    /// Runs the whole mesh on this machine, in the foreground
    Dev(dev::Dev),
    /// Checks this machine, and says how to mend what is missing
    Doctor,
    /// Times a private mesh on this machine, each benchmark beside its baseline
    Bench(bench::Bench),
}

impl Command {
    /// Whether it exits with a process's code, and so keeps its own failures apart from those.
    pub fn relays_code(&self) -> bool {
        matches!(self, Self::Exec(_) | Self::Process(process::Command::Attach { .. }))
    }

    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Exec(command) => return command.run(context).await,
            Self::Process(command) => return command.run(context).await,
            Self::Cp(command) => return command.run(context).await,
            Self::Doctor => return dev::doctor(context),
            Self::Dev(command) => command.run().await,
            Self::Bench(command) => command.run(context).await,
            Self::Image(command) => command.run(context).await,
            Self::Volume(command) => command.run(context).await,
            Self::Sandbox(command) => command.run(context).await,
            Self::File(command) => command.run(context).await,
            Self::Snapshot(command) => command.run(context).await,
            Self::Fork(command) => command.run(context).await,
            Self::Restore(command) => command.run(context).await,
            Self::Tree(command) => command.run(context).await,
            Self::Tenant(command) => command.run(context).await,
            Self::Key(command) => command.run(context).await,
            Self::Host(command) => command.run(context).await,
            Self::Profile(command) => command.run(context),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
