//! The two ways to start from an earlier instant.

use anyhow::Result;
use berth_api::{
    name::id_of,
    scheduler::v1::{Carried, Part},
};
use clap::Args;

use super::labels::NewLabels;
use crate::{
    context::Context,
    output::{Printer, note, text::word},
    parse,
};

#[derive(Args)]
pub struct Fork {
    #[arg(value_name = "SANDBOX|SNAPSHOT")]
    source: String,
    /// The name of the child, and of its volume
    name: String,
    /// Makes N children, named NAME-1 to NAME-N: all of them or none
    #[arg(long, value_name = "N", value_parser = parse::count)]
    count: Option<u32>,
    #[command(flatten)]
    labels: NewLabels,
}

impl Fork {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, count) = (context.client()?, self.count.unwrap_or_default());
        let fork = client.fork_sandbox(&self.source, &self.name, count, self.labels.into()).await?;
        let children = fork.sandboxes.iter().map(|child| id_of(&child.name));
        context.out.reply("scheduler.v1.ForkSandboxResponse", &fork, children)?;
        explain(fork.carried, context.out);
        Ok(())
    }
}

#[derive(Args)]
pub struct Restore {
    sandbox: String,
    /// One of a volume alone replaces /workspace and keeps the root
    snapshot: String,
}

impl Restore {
    pub async fn run(self, context: &Context) -> Result<()> {
        let restored = context.client()?.restore_sandbox(&self.sandbox, &self.snapshot).await?;
        let line =
            format!("restored sandbox {} to {}", id_of(&self.sandbox), id_of(&self.snapshot));
        context.out.reply("scheduler.v1.RestoreSandboxResponse", &restored, [line])?;
        explain(restored.carried, context.out);
        Ok(())
    }
}

fn explain(carried: Option<Carried>, out: Printer) {
    let Some(carried) = carried.filter(|_| !out.json) else { return };
    let clause = |what, parts: Vec<Part>| {
        let parts: Vec<_> = parts.iter().map(|part| word(part.as_str_name())).collect();
        (!parts.is_empty()).then(|| format!("{what} {}", parts.join(", ")))
    };
    let clauses = [
        clause("copied", carried.copied().collect()),
        clause("shared", carried.shared().collect()),
        clause("left out", carried.left_out().collect()),
    ];
    note(&clauses.into_iter().flatten().collect::<Vec<_>>().join("; "));
}
