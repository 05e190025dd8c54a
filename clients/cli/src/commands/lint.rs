//! `lint`: a line for each finding, as compilers print them.

use std::{ffi::OsString, os::unix::ffi::OsStringExt, process::ExitCode};

use anyhow::Result;
use berth_api::snapshot::v1::lint_response::Report;
use berth_client::{Finding, LintRequest, LintResponse, LintSummary};
use clap::Args;
use futures::StreamExt;

use crate::{
    context::Context,
    output::{json, text},
    stdio::{self, STDERR, STDOUT},
};

#[derive(Args)]
#[command(after_help = "Exits with 1 if it finds anything.")]
pub struct Lint {
    /// A sandbox, volume or snapshot
    name: String,
    /// The file that says where the work stands [default: the sessions', or PROGRESS.md]
    #[arg(long, value_name = "PATH")]
    handoff: Option<OsString>,
    /// Leaves out a file or directory of /workspace; may be repeated
    #[arg(long, value_name = "PATH")]
    exclude: Vec<OsString>,
}

impl Lint {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let request = LintRequest {
            name: self.name,
            handoff: self.handoff.unwrap_or_default().into_vec().into(),
            excluded_paths: self.exclude.into_iter().map(|it| it.into_vec().into()).collect(),
        };
        let mut code = ExitCode::FAILURE;
        let mut show = |response: LintResponse| -> Result<_> {
            if let Some(Report::Summary(LintSummary { findings: 0, .. })) = response.report {
                code = ExitCode::SUCCESS;
            }
            let (stream, line) = match &response.report {
                _ if context.out.json => {
                    (STDOUT, json::line("snapshot.v1.LintResponse", &response)?)
                }
                Some(Report::Finding(found)) => (STDOUT, text::escape(finding(found))),
                Some(Report::Summary(counts)) => (STDERR, summary(counts)),
                None => return Ok((STDOUT, Default::default())),
            };
            Ok((stream, (line + "\n").into()))
        };
        let responses = context.client()?.lint_with(request).await?;
        stdio::write(responses.map(|response| show(response?))).await?;
        Ok(code)
    }
}

fn finding(found: &Finding) -> String {
    let line = if found.line == 0 { String::new() } else { format!(":{}", found.line) };
    let problem = text::word(found.problem().as_str_name());
    format!("{}{line}: {problem}: {}", berth_patch::quote(&found.path), found.message)
}

fn summary(counts: &LintSummary) -> String {
    let LintSummary { findings, read_files, generated_files, large_files, scratch_listed } = counts;
    let scratch =
        if *scratch_listed { "listed" } else { "not listed (it needs a running sandbox)" };
    format!(
        "findings: {findings}; files: {read_files} read, {generated_files} generated, {large_files} \
         too large; scratch: {scratch}"
    )
}
