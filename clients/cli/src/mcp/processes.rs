//! Running commands. One in the foreground never outlasts its call, unless a pause has saved it.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use berth_api::{Fault, Reason, process::v1::exit::Cause};
use berth_client::{Command, Event, Execution, Exit, Result, Source, command};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use rmcp::{handler::server::wrapper::Parameters, schemars, tool, tool_router};
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    Server,
    excerpt::{Ends, Page, Window},
    reply::{self, Refusal, Reply},
};
use crate::follow::feed;

const TIMEOUT_SECONDS: u32 = 120;

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Exec {
    /// A shell command. Each call has a new shell.
    command: String,
    /// Where it starts. Default /workspace.
    #[serde(default)]
    cwd: String,
    /// More variables.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// Who runs it, such as root. Default the image's user.
    #[serde(default)]
    user: String,
    /// Its standard input.
    #[serde(default)]
    stdin: String,
    /// Kills it, and all that it started, after this long. Default 120, or in the background never.
    timeout_seconds: Option<NonZeroU32>,
    /// Returns at once with a process id, as for a server or a long build.
    #[serde(default)]
    background: bool,
    /// A fork to use in place of the main sandbox.
    #[serde(default)]
    sandbox: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadProcess {
    /// The id that exec gave.
    process: String,
    /// The first byte to show. Default the oldest that is kept.
    offset: Option<u64>,
    /// Waits up to this long for the process to end.
    #[serde(default)]
    wait_seconds: u16,
    /// A fork to use in place of the main sandbox.
    #[serde(default)]
    sandbox: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct KillProcess {
    /// The id that exec gave.
    process: String,
    /// A fork to use in place of the main sandbox.
    #[serde(default)]
    sandbox: String,
}

#[tool_router(router = process_tools, vis = "pub(super)")]
impl Server {
    /// Runs a shell command in the sandbox. Gives its output and errors together, and how it ended.
    /// Of long output it gives both ends, and read_process has the rest.
    #[tool(annotations(destructive_hint = true, open_world_hint = true))]
    async fn exec(&self, Parameters(asked): Parameters<Exec>, cancel: CancellationToken) -> Reply {
        let Exec { command: line, cwd, env, user, stdin, timeout_seconds, background, sandbox } =
            asked;
        if background && !stdin.is_empty() {
            return Err(Fault::invalid("stdin", "a command in the background has none").into());
        }
        let sandbox = self.reach.sandbox(&sandbox).await?;
        let seconds = timeout_seconds.map(u32::from).or((!background).then_some(TIMEOUT_SECONDS));
        let timeout =
            seconds.map(|seconds| prost_types::Duration { seconds: seconds.into(), nanos: 0 });
        let command = Command {
            cwd: cwd.into(),
            env,
            user,
            stdin: !stdin.is_empty(),
            timeout,
            // One pipe for both streams keeps them in order.
            ..command([&self.shell, "-c", &format!("exec 2>&1; {line}")])
        };
        // Neither start is given up on a cancellation: the command may be running already.
        if !background {
            return finish(self.client.exec(&sandbox, command).await?, stdin, &cancel).await;
        }
        let id = self.client.start_process(&sandbox, command).await?.id;
        if cancel.is_cancelled() {
            self.client.process(&sandbox, &id).kill().await?;
        }
        reply::line(format!("Started process {id}. read_process shows its output."))
    }

    /// Shows the output of a command that runs in the background, or what exec left out of another's.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn read_process(&self, Parameters(asked): Parameters<ReadProcess>) -> Reply {
        let sandbox = self.reach.sandbox(&asked.sandbox).await?;
        let execution = self.client.process(&sandbox, &asked.process).attach(asked.offset).await?;
        let start = asked.offset.unwrap_or(execution.process().output_start);
        let wait = Duration::from_secs(asked.wait_seconds.into());
        let (page, exit) = read(execution, start, wait).await?;
        let remark = match exit {
            Some(exit) => ending(&exit),
            None if page.more => reply::remark(&page, ""),
            None => format!("[Still running. For more, call again with offset {}.]", page.end()),
        };
        reply::parts([String::from_utf8_lossy(&page.data).into(), remark])
    }

    /// Kills a command that runs in the background, with all that it started.
    #[tool(annotations(destructive_hint = true, idempotent_hint = true, open_world_hint = false))]
    async fn kill_process(&self, Parameters(asked): Parameters<KillProcess>) -> Reply {
        let sandbox = self.reach.sandbox(&asked.sandbox).await?;
        let process = self.client.process(&sandbox, &asked.process).kill().await?;
        reply::line(ending(&process.exit.unwrap_or_default()))
    }
}

async fn finish(mut execution: Execution, stdin: String, cancel: &CancellationToken) -> Reply {
    let (process, id) = (execution.handle(), execution.process().id.clone());
    let (input, has_input, mut ends) = (execution.input(), !stdin.is_empty(), Ends::default());
    let collect = async {
        while let Some(event) = execution.try_next().await? {
            match event {
                Event::Output(output) => ends.push(&output.data),
                Event::Exit(exit) => return Ok(exit),
            }
        }
        Err(Reason::Internal.because("the events ended before the process did"))
    };
    let ended = tokio::select! {
        ended = collect => ended,
        Err(fault) = feed(input, Source::bytes(stdin)), if has_input => Err(fault),
        () = cancel.cancelled() => process.kill().await.map(|it| it.exit.unwrap_or_default()),
    };
    let output =
        ends.text(|offset| format!("read_process has them, in process {id} from offset {offset}."));
    let mut fault = match ended {
        Ok(exit) => return reply::parts([output, ending(&exit)]),
        Err(fault) => fault.with("process", &id),
    };
    if fault.reason == Reason::SandboxPaused {
        // Killing it would wake the sandbox, and undo what the pause was for.
        fault.message += &format!("; process {id} is saved, and read_process follows it again");
    } else {
        let _ = process.kill().await;
    }
    Err(Refusal { fault, output })
}

/// A page of output, and the exit if the page reaches it.
async fn read(execution: Execution, start: u64, wait: Duration) -> Result<(Page, Option<Exit>)> {
    let (written, ended) = (execution.process().output_end, execution.process().exit.is_some());
    let (deadline, mut exit) = (Instant::now() + wait, None);
    let events = stream::unfold((execution, start), |(mut execution, offset)| async move {
        // What had happened before the call is on its way, however short the wait.
        let event = match offset < written || ended {
            true => execution.next().await?,
            false => timeout_at(deadline, execution.next()).await.ok()??,
        };
        let offset = match &event {
            Ok(Event::Output(output)) => output.offset + output.data.len() as u64,
            _ => offset,
        };
        Some((event, (execution, offset)))
    });
    let output = events.map_ok(|event| match event {
        Event::Output(output) => output.data,
        Event::Exit(last) => {
            exit = Some(last);
            Bytes::new()
        }
    });
    let page = Page::read(output, Window::default()).await?;
    Ok((Page { skipped: start, ..page }, exit))
}

fn ending(exit: &Exit) -> String {
    let how = match exit.cause() {
        Cause::Exited | Cause::Unspecified => return format!("[Exit code {}.]", exit.code),
        Cause::Signaled => return format!("[Ended by signal {}.]", exit.signal),
        Cause::TimedOut => "its timeout passed. Give it more timeout_seconds, or use background",
        Cause::Killed => return "[Killed.]".into(),
        Cause::OutOfMemory => {
            "the sandbox ran out of memory. If it has stopped, call start_sandbox"
        }
        Cause::Abandoned => "nobody was reading its output",
    };
    format!("[Killed: {how}.]")
}
