//! The handoff from one stretch of work to the next. Once a session has been begun here, later calls
//! name it, so an agent whose session was taken over cannot step or end its successor's.

use berth_client::{BeginSessionRequest, Result};
use berth_show::session as show;
use rmcp::{handler::server::wrapper::Parameters, schemars, tool, tool_router};
use serde::Deserialize;

use super::{
    Server,
    reply::{self, Reply},
    workspaces::Which,
};

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Begin {
    /// Ends a session that is still open, as when its agent has died.
    #[serde(default)]
    take_over: bool,
    /// A fork to use in place of the main sandbox.
    #[serde(default)]
    sandbox: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Ack {
    /// From the last line of the briefing.
    digest: String,
    /// A fork to use in place of the main sandbox.
    #[serde(default)]
    sandbox: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Step {
    /// The commit's message: one line of up to 256 bytes.
    title: String,
    /// A fork to use in place of the main sandbox.
    #[serde(default)]
    sandbox: String,
}

#[tool_router(router = session_tools, vis = "pub(super)")]
impl Server {
    /// Begins a stretch of work, and gives the briefing: the handoff that the last one left, what has
    /// changed since, and how to run the tests. /workspace is read-only until ack_session.
    #[tool(annotations(destructive_hint = false, open_world_hint = false))]
    async fn begin_session(&self, Parameters(asked): Parameters<Begin>) -> Reply {
        let sandbox = self.reach.sandbox(&asked.sandbox).await?;
        let request = BeginSessionRequest {
            sandbox: sandbox.clone(),
            take_over: asked.take_over,
            ..Default::default()
        };
        let briefing = self.client.begin_session_with(request).await?;
        let session = briefing.session.clone().unwrap_or_default();
        self.sessions.lock().await.insert(sandbox, session.uid);
        let remedy = format!("read_file has all of {}.", session.handoff);
        reply::lines(show::briefing(&briefing, "ack_session with the digest"), &remedy)
    }

    /// Says that you have read the briefing, and opens /workspace for writing.
    #[tool(annotations(destructive_hint = false, idempotent_hint = true, open_world_hint = false))]
    async fn ack_session(&self, Parameters(asked): Parameters<Ack>) -> Reply {
        let (sandbox, session) = self.session(&asked.sandbox).await?;
        reply::line(show::session(
            &self.client.ack_session(&sandbox, &session, &asked.digest).await?,
        ))
    }

    /// Records a finished piece of work as a git commit, a snapshot and an event, together.
    #[tool(annotations(destructive_hint = false, open_world_hint = false))]
    async fn step_session(&self, Parameters(asked): Parameters<Step>) -> Reply {
        let (sandbox, session) = self.session(&asked.sandbox).await?;
        reply::line(show::step(&self.client.step_session(&sandbox, &session, &asked.title).await?))
    }

    /// Ends the session, and says what is undocumented or uncommitted. First write in the handoff,
    /// which is usually PROGRESS.md, where the work stands and what comes next.
    #[tool(annotations(destructive_hint = false, open_world_hint = false))]
    async fn end_session(&self, Parameters(asked): Parameters<Which>) -> Reply {
        let (sandbox, session) = self.session(&asked.sandbox).await?;
        let ending = self.client.end_session(&sandbox, &session).await?;
        reply::lines(show::ending(&ending), "`git status` shows what is not committed.")
    }

    /// The sandbox's name, and the uid of its session, which is empty for whichever is open.
    async fn session(&self, sandbox: &str) -> Result<(String, String)> {
        let sandbox = self.reach.sandbox(sandbox).await?;
        let session = self.sessions.lock().await.get(&sandbox).cloned().unwrap_or_default();
        Ok((sandbox, session))
    }
}
