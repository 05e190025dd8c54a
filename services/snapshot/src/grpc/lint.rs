use berth_api::{
    Fault,
    name::Kind,
    snapshot::v1::{self as api, finding, lint_response, lint_service_server::LintService},
};
use berth_lint::{Finding, Problem};
use berth_service::{Call, Reply, Tenant, reply};
use berth_tree::Selection;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::Status;

use crate::{
    Snapshots,
    durable::{
        browse::in_workspace,
        lint::{Report, Summary},
    },
};

#[tonic::async_trait]
impl LintService for Snapshots {
    type LintStream = BoxStream<'static, Result<api::LintResponse, Status>>;

    async fn lint(&self, call: Call<api::LintRequest>) -> Reply<Self::LintStream> {
        let (tenant, call) = Tenant::of(call)?;
        let kinds = Kind::WORKSPACES;
        let name = tenant.resolve("name", &call.name, kinds)?;
        let handoff = match call.handoff.is_empty() {
            true => None,
            false => Some(in_workspace("handoff", &[call.handoff])?.concat()),
        };
        if handoff.as_ref().is_some_and(Vec::is_empty) {
            return Err(Fault::invalid("handoff", "must be a file in /workspace").into());
        }
        let except = in_workspace("excluded_paths", &call.excluded_paths)?;
        let selection = Selection { except, ..Default::default() };
        let reports = self.examine(tenant.uid, name, handoff, selection).await?;
        reply(reports.map_err(Status::from).map_ok(response).boxed())
    }
}

fn response(report: Report) -> api::LintResponse {
    let report = match report {
        Report::Finding(Finding { problem, path, line, message }) => {
            let (problem, path) = (convert(problem).into(), path.into());
            lint_response::Report::Finding(api::Finding { problem, path, line, message })
        }
        Report::Summary(summary) => {
            let Summary { findings, read_files, generated_files, large_files, scratch_listed } =
                summary;
            lint_response::Report::Summary(api::LintSummary {
                findings,
                read_files,
                generated_files,
                large_files,
                scratch_listed,
            })
        }
    };
    api::LintResponse { report: Some(report) }
}

fn convert(problem: Problem) -> finding::Problem {
    match problem {
        Problem::AbsolutePath => finding::Problem::AbsolutePath,
        Problem::OutsideLink => finding::Problem::OutsideLink,
        Problem::Credential => finding::Problem::Credential,
        Problem::ScratchWork => finding::Problem::ScratchWork,
        Problem::MissingHandoff => finding::Problem::MissingHandoff,
        Problem::StaleHandoff => finding::Problem::StaleHandoff,
    }
}
