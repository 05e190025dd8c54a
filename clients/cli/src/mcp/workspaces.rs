//! Snapshots and forks, and comparing, merging and going back to them.

use berth_api::{
    Reason,
    name::{Kind, id_of},
    scheduler::v1::{Ending, ending::Cause, sandbox::State},
};
use berth_client::{
    DiffRequest, ForkSandboxRequest, MergeRequest, Sandbox, Snapshot, SnapshotOptions,
};
use berth_rules::Access;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use rmcp::{handler::server::wrapper::Parameters, schemars, tool, tool_router};
use serde::Deserialize;

use super::{
    Server,
    excerpt::{Page, Window},
    reply::{self, Reply},
};
use crate::output::{
    changes,
    runs::review,
    text::{carried, time, word},
};

const MORE_EFFECTS: &str = "`berth effect list` has the rest.";

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct TakeSnapshot {
    /// A new name, of up to 63 letters, digits, `-`, `_` or `.`.
    name: String,
    /// Keeps the running processes, /scratch and /tmp too.
    #[serde(default)]
    memory: bool,
    /// A fork to use in place of the main sandbox.
    #[serde(default)]
    sandbox: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Restore {
    /// The snapshot to go back to.
    snapshot: String,
    /// A fork to use in place of the main sandbox.
    #[serde(default)]
    sandbox: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Fork {
    /// A new name, of up to 63 letters, digits, `-`, `_` or `.`.
    name: String,
    /// A snapshot or a fork to start from. Default the main sandbox, as it is now.
    #[serde(default)]
    from: String,
    /// Makes this many, as NAME-1, NAME-2 and so on.
    #[serde(default)]
    count: u32,
    /// Forks the running processes, /scratch and /tmp too.
    #[serde(default)]
    memory: bool,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Diff {
    /// The old side: a snapshot or a sandbox. Default the main sandbox.
    #[serde(default)]
    from: String,
    /// The new side, likewise.
    #[serde(default)]
    to: String,
    /// Only these files and directories, relative to /workspace.
    #[serde(default)]
    paths: Vec<String>,
    /// Not these, such as .git.
    #[serde(default)]
    exclude: Vec<String>,
    /// Gives A, M or D and a path for each change, and no patch.
    #[serde(default)]
    names_only: bool,
    /// Where an answer that was cut said to go on.
    #[serde(default)]
    offset: u64,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Merge {
    /// The fork or snapshot whose changes to take.
    from: String,
    /// A fork to change in place of the main sandbox.
    #[serde(default)]
    into: String,
    /// Shows the changes and the conflicts, and changes nothing.
    #[serde(default)]
    dry_run: bool,
    /// Files and directories to leave as the target has them.
    #[serde(default)]
    keep: Vec<String>,
    /// Files and directories in which the source wins any conflict.
    #[serde(default)]
    take: Vec<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct List {
    /// Where an answer that was cut said to go on.
    #[serde(default)]
    offset: u64,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Delete {
    /// A fork or a snapshot.
    name: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Which {
    /// A fork to use in place of the main sandbox.
    #[serde(default)]
    pub sandbox: String,
}

#[tool_router(router = workspace_tools, vis = "pub(super)")]
impl Server {
    /// Saves the sandbox's files, with its installed packages, as they are now: to restore, fork or
    /// diff later. The sandbox runs on.
    #[tool(annotations(destructive_hint = false, open_world_hint = false))]
    async fn snapshot(&self, Parameters(asked): Parameters<TakeSnapshot>) -> Reply {
        let (sandbox, labels) = (self.reach.sandbox(&asked.sandbox).await?, self.reach.labels());
        let options = SnapshotOptions { memory: asked.memory, durable: false };
        let made = self.client.create_snapshot_with(&sandbox, &asked.name, labels, options).await?;
        let carried = carried(&made.carried.unwrap_or_default());
        reply::line(format!("Made the snapshot {}: {carried}.", asked.name))
    }

    /// Puts the sandbox back as a snapshot has it. Its processes end, and all changes since are lost.
    #[tool(annotations(destructive_hint = true, idempotent_hint = true, open_world_hint = false))]
    async fn restore(&self, Parameters(asked): Parameters<Restore>) -> Reply {
        let sandbox = self.reach.sandbox(&asked.sandbox).await?;
        let snapshot = self.reach.snapshot(&asked.snapshot).await?;
        let restored = self.client.restore_sandbox(&sandbox, &snapshot).await?;
        let carried = carried(&restored.carried.unwrap_or_default());
        let done = format!("Restored {} to {}: {carried}.", id_of(&sandbox), id_of(&snapshot));
        reply::lines(
            [done].into_iter().chain(restored.review.iter().flat_map(review)),
            MORE_EFFECTS,
        )
    }

    /// Makes separate copies of the sandbox, to try things in. Give one's name as the `sandbox` of
    /// other tools, then diff it, merge it, and delete it.
    #[tool(annotations(destructive_hint = false, open_world_hint = false))]
    async fn fork(&self, Parameters(asked): Parameters<Fork>) -> Reply {
        let request = ForkSandboxRequest {
            source: self.reach.workspace(&asked.from).await?.name,
            sandbox_id: asked.name,
            count: asked.count,
            memory: asked.memory,
            labels: self.reach.labels(),
            ..Default::default()
        };
        let forked = self.client.fork(request).await?;
        let names = Vec::from_iter(forked.sandboxes.iter().map(|child| id_of(&child.name)));
        let carried = carried(&forked.carried.unwrap_or_default());
        let done = format!("Made {}: {carried}.", names.join(", "));
        reply::lines([done].into_iter().chain(forked.review.iter().flat_map(review)), MORE_EFFECTS)
    }

    /// Shows how /workspace differs between two sandboxes or snapshots, as a patch in git's format.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn diff(&self, Parameters(asked): Parameters<Diff>) -> Reply {
        let request = DiffRequest {
            from: self.reach.workspace(&asked.from).await?.name,
            to: self.reach.workspace(&asked.to).await?.name,
            patch: !asked.names_only,
            paths: paths(asked.paths),
            excluded_paths: paths(asked.exclude),
        };
        // Berth shows a tenant all of its files, and so what the policy hides from the agent.
        let (scope, mut hidden) = (self.reach.scope().await?, false);
        let text = self.client.diff_with(request).await?.map_ok(|part| {
            if let Some(change) = &part.change {
                hidden = scope.access(&change.path) == Access::Hidden;
            }
            match part.change {
                _ if hidden => Bytes::new(),
                Some(change) if asked.names_only => changes::status(&change).into(),
                _ => part.patch,
            }
        });
        let window = Window { skip_bytes: asked.offset, ..Window::default() };
        reply::page(&Page::read(text, window).await?, "Nothing differs.")
    }

    /// Applies what a fork has changed in /workspace to the main sandbox, three-way: all of it, or on
    /// a conflict nothing.
    #[tool(annotations(destructive_hint = true, open_world_hint = false))]
    async fn merge(&self, Parameters(asked): Parameters<Merge>) -> Reply {
        let request = MergeRequest {
            from: self.reach.workspace(&asked.from).await?.name,
            into: self.reach.sandbox(&asked.into).await?,
            dry_run: asked.dry_run,
            keep_paths: paths(asked.keep),
            take_paths: paths(asked.take),
            ..Default::default()
        };
        let merged = self.client.merge_with(request).await?;
        self.reach.adopt(&merged.before).await;
        let lines = changes::merged(&merged).lines().map(String::from).collect::<Vec<_>>();
        let remarks = changes::remarks(&merged).chain(merged.review.iter().flat_map(review));
        reply::lines(lines.into_iter().chain(remarks), "diff shows every change.")
    }

    /// Lists the main sandbox, its forks and their snapshots.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn list_workspaces(&self, Parameters(asked): Parameters<List>) -> Reply {
        let sandboxes = self.reach.sandboxes().await?;
        let lines = Vec::from_iter(sandboxes.iter().map(sandbox_line));
        let snapshots = self.reach.snapshots(&sandboxes).map_ok(|it| snapshot_line(&it));
        let lines = stream::iter(lines).map(Ok).chain(snapshots).boxed();
        let window = Window { skip_bytes: asked.offset, ..Window::default() };
        reply::page(&Page::read(lines, window).await?, "There are none.")
    }

    /// Deletes a fork, with its files, or a snapshot. It must have been made by these tools.
    #[tool(annotations(destructive_hint = true, idempotent_hint = true, open_world_hint = false))]
    async fn delete_workspace(&self, Parameters(asked): Parameters<Delete>) -> Reply {
        let found = self.reach.workspace(&asked.name).await?;
        let what = format!("the {} {}", found.kind, id_of(&found.name));
        if !found.own {
            let message = format!("{what} was not made by these tools, so they do not delete it");
            return Err(Reason::NotAllowed.because(message).into());
        }
        match found.kind {
            Kind::Sandbox => self.client.delete_sandbox(&found.name, true).await?,
            _ => self.client.delete_snapshot(&found.name).await?,
        }
        reply::line(format!("Deleted {what}."))
    }

    /// Starts a sandbox again, on its files, after it has run out of memory or crashed.
    #[tool(annotations(destructive_hint = false, idempotent_hint = true, open_world_hint = false))]
    async fn start_sandbox(&self, Parameters(asked): Parameters<Which>) -> Reply {
        let name = self.reach.sandbox(&asked.sandbox).await?;
        let sandbox = self.client.get_sandbox(&name).await?;
        if sandbox.state() != State::Stopped {
            return reply::line(sandbox_line(&sandbox));
        }
        let failed = |ending: Ending| matches!(ending.cause(), Cause::OutOfMemory | Cause::Crashed);
        if !sandbox.last_ending.is_some_and(failed) {
            let message = "the sandbox was stopped on purpose, and only its owner may start it";
            return Err(Reason::NotAllowed.because(message).into());
        }
        reply::line(sandbox_line(&self.client.start_sandbox(&name).await?))
    }
}

fn paths(paths: Vec<String>) -> Vec<Bytes> {
    paths.into_iter().map(Bytes::from).collect()
}

fn sandbox_line(sandbox: &Sandbox) -> String {
    format!("sandbox {}: {}\n", id_of(&sandbox.name), word(sandbox.state().as_str_name()))
}

fn snapshot_line(snapshot: &Snapshot) -> String {
    let source = if snapshot.sandbox.is_empty() { &snapshot.volume } else { &snapshot.sandbox };
    let (name, source, time) = (id_of(&snapshot.name), id_of(source), time(snapshot.create_time));
    let memory = if snapshot.memory.is_some() { ", with memory" } else { "" };
    format!("snapshot {name}: of {source} at {time}{memory}\n")
}
