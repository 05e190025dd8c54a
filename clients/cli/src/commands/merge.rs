//! `merge`: a line for each change, or for each conflict.

use std::{ffi::OsString, os::unix::ffi::OsStringExt, process::ExitCode};

use anyhow::Result;
use berth_client::{EditOptions, MergeRequest, MergeResponse};
use clap::{Args, builder::NonEmptyStringValueParser};

use crate::{
    context::Context,
    output::{self, changes, note},
};

#[derive(Args)]
#[command(after_help = "Exits with 1 on a conflict, and then has changed nothing.")]
pub struct Merge {
    /// A sandbox, volume or snapshot, which does not change
    from: String,
    /// A sandbox, whose processes run on, or a volume
    into: String,
    /// Shows the changes and the conflicts, and changes nothing
    #[arg(long)]
    dry_run: bool,
    /// The ancestor [default: the latest that both descend from]
    #[arg(long, value_name = "SNAPSHOT", value_parser = NonEmptyStringValueParser::new())]
    base: Option<String>,
    /// Leaves a file or directory as INTO has it; may be repeated
    #[arg(long, value_name = "PATH")]
    keep: Vec<OsString>,
    /// Settles conflicts in a file or directory as FROM has it; may be repeated
    #[arg(long, value_name = "PATH")]
    take: Vec<OsString>,
    /// Under a workflow: the addition that INTO does afterwards
    #[arg(long, value_name = "ADDITION")]
    then: Option<String>,
    /// Under a workflow: gives up the unfinished results of the branch that loses
    #[arg(long)]
    give_up: bool,
}

impl Merge {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let Self { from, into, dry_run, base, keep, take, then, give_up } = self;
        let [keep_paths, take_paths] =
            [keep, take].map(|paths| paths.into_iter().map(|it| it.into_vec().into()).collect());
        let edit = Some(EditOptions { then: then.unwrap_or_default(), give_up, parallel: false });
        let (base, request_id) = (base.unwrap_or_default(), String::new());
        let request =
            MergeRequest { from, into, dry_run, base, keep_paths, take_paths, edit, request_id };
        let merged = context.client()?.merge_with(request).await?;
        if context.out.json {
            context.out.quiet("snapshot.v1.MergeResponse", &merged)?;
        } else {
            show(&merged)?;
        }
        context.out.review(&merged.review);
        Ok(if merged.conflict_count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn show(merged: &MergeResponse) -> Result<()> {
    if let Some(lines) = changes::merged(merged).strip_suffix('\n') {
        output::print(lines.into())?;
    }
    changes::remarks(merged).for_each(|remark| note(&remark));
    Ok(())
}
