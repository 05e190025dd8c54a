//! The commands: a file for each noun, and for each verb that stands alone.

mod audit;
mod bench;
mod cp;
mod dev;
mod diff;
mod effect;
mod events;
mod exec;
mod file;
mod fork;
mod guest_kernel;
mod host;
mod image;
mod key;
mod labels;
mod lifecycle;
mod lint;
mod manifest;
mod manual;
mod mcp;
mod merge;
mod mount;
mod policy;
mod port_forward;
mod preview;
mod process;
mod profile;
mod quota;
mod region;
mod residency;
mod sandbox;
mod secret;
mod session;
mod snapshot;
mod storage;
mod tenant;
mod tenants;
mod top;
mod tree;
mod upload;
mod usage;
mod volume;
mod wait;
mod watch;
mod workflow;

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
    /// Files in a sandbox
    #[command(subcommand)]
    File(file::Command),
    /// Captures of a sandbox or volume at one instant
    #[command(subcommand)]
    Snapshot(snapshot::Command),
    /// Makes sandboxes from one instant of another
    Fork(fork::Fork),
    /// Puts a sandbox back as a snapshot has it
    Restore(fork::Restore),
    /// Shows what differs between two workspaces, as a patch
    Diff(diff::Diff),
    /// Applies one workspace's changes to another, three-way
    Merge(merge::Merge),
    /// Stretches of work, from reading the handoff to writing the next
    #[command(subcommand)]
    Session(session::Command),
    /// Shows or checks a volume's event log
    Events(events::Events),
    /// Adds your own words to a volume's event log
    Note(events::Note),
    /// Records all that a run started from, as JSON
    Manifest(manifest::Command),
    /// Makes a sandbox in the state that a manifest records
    Replay(manifest::Replay),
    /// Finds what would not survive a stop, a fork or a move
    Lint(lint::Lint),
    /// Draws what was forked from what
    Tree(tree::Tree),
    /// Buckets that sandboxes see as directories, live or pinned
    #[command(subcommand)]
    Mount(mount::Command),
    /// What sandboxes may reach, read and write
    #[command(subcommand)]
    Policy(policy::Command),
    /// Credentials that are added to requests, outside the sandbox
    #[command(subcommand)]
    Secret(secret::Command),
    /// Actions that wait for a person
    #[command(subcommand)]
    Approval(effect::Approval),
    /// The ledger of actions that no restore or fork repeats
    #[command(subcommand)]
    Effect(effect::Command),
    /// The orders of actions that forks, restores and merges must leave possible
    #[command(subcommand)]
    Workflow(workflow::Command),
    /// Shows what was allowed, denied, injected and changed
    Audit(audit::Audit),
    /// Prints an expiring address for a port in a sandbox
    Preview(preview::Command),
    /// Carries TCP from a port on this machine's loopback to one in a sandbox
    PortForward(port_forward::PortForward),
    /// Serves a sandbox to a coding agent, as Model Context Protocol tools on standard input and output
    Mcp(mcp::Mcp),
    /// Tenants, for the admin
    #[command(subcommand)]
    Tenant(tenant::Command),
    /// A tenant's API keys
    Key(key::Command),
    /// The machines that run sandboxes, for the admin
    #[command(subcommand)]
    Host(host::Command),
    /// Other regions, and moving a volume's home to this one
    #[command(subcommand)]
    Region(region::Command),
    /// Sums CPU time, memory, storage and egress, by tenant, period and label
    Usage(usage::Usage),
    /// Shows the sandboxes that run, live
    Top(top::Top),
    /// Frees what nothing refers to in the object store, for the admin
    Gc(storage::Gc),
    /// Reads back all that is durable and exits 1 on damage, for the admin
    Scrub(tenants::Scope),
    /// Wraps every tenant's key with the current master key, for the admin
    Rewrap,
    /// Saved endpoints and tokens
    #[command(subcommand)]
    Profile(profile::Command),
    /// Runs the whole mesh on this machine, in the foreground
    Dev(dev::Dev),
    /// Checks this machine, and says how to mend what is missing
    Doctor,
    /// Prepares the kernel that Firecracker sandboxes boot
    GuestKernel(guest_kernel::GuestKernel),
    /// Times a private mesh on this machine, each benchmark beside its baseline
    Bench(bench::Bench),
    /// Prints a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
    /// Writes a manual page for each command
    #[command(hide = true)]
    ManualPages { directory: std::path::PathBuf },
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
            Self::Policy(command) => return command.run(context).await,
            Self::Mount(command) => return command.run(context).await,
            Self::Lint(command) => return command.run(context).await,
            Self::Merge(command) => return command.run(context).await,
            Self::Gc(command) => return command.run(context).await,
            Self::Scrub(scope) => return storage::scrub(context, scope).await,
            Self::Doctor => return dev::doctor(context),
            Self::Dev(command) => command.run(context).await,
            Self::GuestKernel(command) => command.run(context),
            Self::Bench(command) => command.run(context).await,
            Self::Image(command) => command.run(context).await,
            Self::Volume(command) => command.run(context).await,
            Self::Sandbox(command) => command.run(context).await,
            Self::File(command) => command.run(context).await,
            Self::Snapshot(command) => command.run(context).await,
            Self::Fork(command) => command.run(context).await,
            Self::Restore(command) => command.run(context).await,
            Self::Diff(command) => command.run(context).await,
            Self::Session(command) => command.run(context).await,
            Self::Events(command) => command.run(context).await,
            Self::Note(command) => command.run(context).await,
            Self::Manifest(command) => command.run(context).await,
            Self::Replay(command) => command.run(context).await,
            Self::Approval(command) => command.run(context).await,
            Self::Effect(command) => command.run(context).await,
            Self::Workflow(command) => command.run(context).await,
            Self::Tree(command) => command.run(context).await,
            Self::Secret(command) => command.run(context).await,
            Self::Audit(command) => command.run(context).await,
            Self::Preview(command) => command.run(context).await,
            Self::PortForward(command) => command.run(context).await,
            Self::Mcp(command) => command.run(context).await,
            Self::Tenant(command) => command.run(context).await,
            Self::Key(command) => command.run(context).await,
            Self::Host(command) => command.run(context).await,
            Self::Region(command) => command.run(context).await,
            Self::Usage(command) => command.run(context).await,
            Self::Top(command) => command.run(context).await,
            Self::Completions { shell } => manual::completions(shell),
            Self::ManualPages { directory } => manual::pages(&directory),
            Self::Rewrap => storage::rewrap(context).await,
            Self::Profile(command) => command.run(context),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
