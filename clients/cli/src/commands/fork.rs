//! The two ways to start from an earlier instant.

use anyhow::Result;
use berth_api::name::id_of;
use berth_client::{EditOptions, ForkSandboxRequest, RestoreSandboxRequest};
use clap::{Args, builder::NonEmptyStringValueParser};

use super::labels::NewLabels;
use crate::{context::Context, parse};

#[derive(Args)]
pub struct Fork {
    #[arg(value_name = "SANDBOX|SNAPSHOT")]
    source: String,
    /// The name of the child, and of its volume
    name: String,
    /// Makes N children, named NAME-1 to NAME-N: all of them or none
    #[arg(long, value_name = "N", value_parser = parse::count)]
    count: Option<u32>,
    /// Forks the processes, /scratch and /tmp too, as is the default from a snapshot that has them
    #[arg(long)]
    memory: bool,
    /// Leaves out the memory of a snapshot that has some
    #[arg(long, conflicts_with = "memory")]
    files_only: bool,
    /// The children's policy [default: the one that the source has now]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    policy: Option<String>,
    /// Leaves out the source's data mounts, and so its memory
    #[arg(long, conflicts_with = "memory")]
    without_mounts: bool,
    /// Under a workflow: the source and each child must all finish, and are not alternatives
    #[arg(long)]
    parallel: bool,
    /// Under a workflow: the addition that each child does afterwards
    #[arg(long, value_name = "ADDITION")]
    then: Option<String>,
    #[command(flatten)]
    labels: NewLabels,
}

impl Fork {
    pub async fn run(self, context: &Context) -> Result<()> {
        let request = ForkSandboxRequest {
            source: self.source,
            sandbox_id: self.name,
            count: self.count.unwrap_or_default(),
            labels: self.labels.into(),
            memory: self.memory,
            files_only: self.files_only,
            without_mounts: self.without_mounts,
            policy: self.policy.unwrap_or_default(),
            edit: Some(EditOptions {
                parallel: self.parallel,
                then: self.then.unwrap_or_default(),
                give_up: false,
            })
            .filter(is_set),
            ..Default::default()
        };
        let fork = context.client()?.fork(request).await?;
        let children = fork.sandboxes.iter().map(|child| id_of(&child.name));
        context.out.reply("scheduler.v1.ForkSandboxResponse", &fork, children)?;
        context.out.carried(fork.carried);
        context.out.review(&fork.review);
        Ok(())
    }
}

#[derive(Args)]
pub struct Restore {
    sandbox: String,
    /// One of a volume alone replaces /workspace and keeps the root
    snapshot: String,
    /// Leaves out the memory of a snapshot that has some
    #[arg(long)]
    files_only: bool,
    /// Under a workflow: gives up the results that the sandbox has not finished
    #[arg(long)]
    give_up: bool,
}

impl Restore {
    pub async fn run(self, context: &Context) -> Result<()> {
        let request = RestoreSandboxRequest {
            name: self.sandbox.clone(),
            snapshot: self.snapshot.clone(),
            files_only: self.files_only,
            edit: Some(EditOptions { give_up: self.give_up, ..Default::default() }).filter(is_set),
            ..Default::default()
        };
        let restored = context.client()?.restore_with(request).await?;
        let line =
            format!("restored sandbox {} to {}", id_of(&self.sandbox), id_of(&self.snapshot));
        context.out.reply("scheduler.v1.RestoreSandboxResponse", &restored, [line])?;
        context.out.carried(restored.carried);
        context.out.review(&restored.review);
        Ok(())
    }
}

/// With no options the request is that of an earlier release, so a `--request-id` still matches.
fn is_set(options: &EditOptions) -> bool {
    *options != EditOptions::default()
}
