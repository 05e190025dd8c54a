//! One sandbox as Model Context Protocol tools. `docs/mcp.md` is their manual.
//!
//! Every name that an agent gives goes through [`Reach`], and every answer is bounded. A cancelled
//! call that only reads is dropped. One that changes something runs to its end, except that a
//! command is killed.

mod excerpt;
mod files;
mod processes;
mod reach;
mod reply;
mod sessions;
mod workspaces;

use std::{collections::HashMap, future::pending, time::Duration};

use berth_client::Client;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    handler::server::tool::{ToolCallContext, ToolRouter},
    model::{
        CallToolRequestParams, CallToolResponse, Implementation, ProgressNotificationParam,
        ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
    tool_handler,
};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};
use tokio_util::task::TaskTracker;

use self::reach::Reach;

const HEARTBEAT: Duration = Duration::from_secs(2);

pub struct Server {
    client: Client,
    reach: Reach,
    shell: String,
    tools: ToolRouter<Self>,
    calls: TaskTracker,
    /// Agents send edits side by side, and each must see the one before it.
    writing: Mutex<()>,
    /// The uid of the session that was begun here, for each sandbox.
    sessions: Mutex<HashMap<String, String>>,
}

impl Server {
    /// `calls` tracks those in progress, for whoever must outlast them.
    pub async fn new(
        client: Client,
        sandbox: &str,
        shell: String,
        calls: TaskTracker,
    ) -> berth_client::Result<Self> {
        Ok(Self {
            reach: Reach::of(&client, sandbox).await?,
            client,
            shell,
            tools: Self::process_tools()
                + Self::file_tools()
                + Self::workspace_tools()
                + Self::session_tools(),
            calls,
            writing: Mutex::default(),
            sessions: Mutex::default(),
        })
    }

    fn only_reads(&self, tool: &str) -> bool {
        self.tools.get(tool).and_then(|tool| tool.annotations.as_ref()?.read_only_hint)
            == Some(true)
    }
}

#[tool_handler(router = self.tools)]
impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let instructions = format!(
            "These tools work in the Berth sandbox \"{}\", a Linux machine apart from the one that \
             you run on. The work is in /workspace, where commands and relative paths start. \
             Commands are read by {}. Snapshots and forks are cheap: take a snapshot before a risky \
             change, or try it in a fork and merge that. For work that spans several sittings, or \
             if /workspace is read-only, call begin_session first.",
            self.reach.main(),
            self.shell,
        );
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("berth", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (_in_progress, only_reads) = (self.calls.token(), self.only_reads(&request.name));
        tokio::select! {
            response = self.tools.call(ToolCallContext::new(self, request, context.clone())) => response,
            () = context.ct.cancelled(), if only_reads => {
                Err(ErrorData::internal_error("the call was cancelled", None))
            }
            never = heartbeat(&context) => never,
        }
    }
}

/// Reports the seconds that a call has taken, since clients give up on one that stays silent.
async fn heartbeat<T>(context: &RequestContext<RoleServer>) -> T {
    let Some(token) = context.meta.get_progress_token() else { return pending().await };
    let start = Instant::now();
    loop {
        sleep(HEARTBEAT).await;
        let progress = ProgressNotificationParam::new(token.clone(), start.elapsed().as_secs_f64());
        // If nobody listens any more, the call is cancelled as well.
        let _ = context.peer.notify_progress(progress).await;
    }
}
