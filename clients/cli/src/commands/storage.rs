//! `gc`, `scrub` and `rewrap`: the admin's care of the object store.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::tenants::{Scope, Tenants};
use crate::{
    context::Context,
    output::{
        note, table,
        text::{escape, size},
    },
};

#[derive(Args)]
pub struct Gc {
    /// Only counts what would be freed
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    scope: Scope,
}

impl Gc {
    /// Fails if a tenant was skipped, so that a timer that runs this does not hide it.
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let client = context.admin()?;
        let done = client.collect_garbage(self.dry_run, &self.scope.uid(&client).await?).await?;
        let summary = format!(
            "{} {}: {} packs deleted, {} repacked, {} kept",
            if self.dry_run { "would free" } else { "freed" },
            size(done.freed_bytes),
            done.deleted_packs,
            done.repacked_packs,
            size(done.kept_bytes),
        );
        context.out.reply("snapshot.v1.CollectGarbageResponse", &done, [summary])?;
        if !context.out.json && !done.skipped.is_empty() {
            let tenants = Tenants::list(&client).await;
            for skipped in &done.skipped {
                let tenant = tenants.name(&skipped.tenant_uid);
                note(&format!("skipped tenant {tenant}: {}", skipped.message));
            }
        }
        Ok(verdict(done.skipped.is_empty()))
    }
}

pub async fn scrub(context: &Context, scope: Scope) -> Result<ExitCode> {
    let client = context.admin()?;
    let found = client.scrub(&scope.uid(&client).await?).await?;
    let mut lines = Vec::new();
    if !context.out.json && !found.damage.is_empty() {
        let tenants = Tenants::list(&client).await;
        let header = ["TENANT", "RESOURCE", "PATH", "PROBLEM"].map(String::from).to_vec();
        let rows = found.damage.iter().map(|damage| {
            let path =
                if damage.path.is_empty() { "(memory)".into() } else { escape(&damage.path) };
            let tenant = tenants.name(&damage.tenant_uid).into();
            vec![tenant, damage.resource.clone(), path, damage.message.clone()]
        });
        lines = table([header].into_iter().chain(rows));
    }
    let outcome = match (found.damaged, found.damage.len() as u64) {
        (0, _) => "no damage".into(),
        (all, shown) if shown < all => format!("{all} damaged paths, of which {shown} are shown"),
        (1, _) => "1 damaged path".into(),
        (all, _) => format!("{all} damaged paths"),
    };
    lines.push(format!(
        "read {} of {} images, snapshots and durable points: {outcome}",
        size(found.read_bytes),
        found.checked
    ));
    context.out.reply("snapshot.v1.ScrubResponse", &found, lines)?;
    Ok(verdict(found.damaged == 0))
}

pub async fn rewrap(context: &Context) -> Result<()> {
    let done = context.admin()?.rewrap_keys().await?;
    let summary = format!("rewrapped {} of {} tenants' keys", done.rewrapped, done.total);
    context.out.reply("snapshot.v1.RewrapKeysResponse", &done, [summary])
}

fn verdict(good: bool) -> ExitCode {
    if good { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
