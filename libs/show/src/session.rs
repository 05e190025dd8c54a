//! Sessions and events, as lines for people. Whoever prints one escapes it.

use berth_api::{
    policy::v1::Scope,
    volume::v1::{Briefing, Drift, EndSessionResponse, Event, Session, Step, VerifyEventsResponse},
};

use crate::text::{escape, time, word};

/// The flags that narrow a session's scope.
#[derive(clap::Args)]
pub struct Narrowing {
    /// Keeps a path of /workspace from being changed; may be repeated
    #[arg(long, value_name = "PATH")]
    read_only: Vec<String>,
    /// Hides a path; may be repeated
    #[arg(long, value_name = "PATH")]
    hidden: Vec<String>,
    /// An exception to those, or with neither all that may be changed; may be repeated
    #[arg(long, value_name = "PATH")]
    writable: Vec<String>,
}

impl From<Narrowing> for Scope {
    fn from(Narrowing { mut read_only, hidden, writable }: Narrowing) -> Self {
        if read_only.is_empty() && hidden.is_empty() && !writable.is_empty() {
            read_only.push(".".into());
        }
        Self { read_only, hidden, writable }
    }
}

/// Its number, time, kind and sandbox, and then its text and details.
pub fn event(event: &Event) -> String {
    let sandbox = if event.sandbox.is_empty() { "-" } else { &event.sandbox };
    let (when, kind) = (time(event.time), word(event.kind().as_str_name()));
    let details = event.details.iter().map(|(name, value)| format!("{name} {value}"));
    let actor = (!event.actor.is_empty()).then(|| format!("by {}", event.actor));
    let details = Vec::from_iter(details.chain(actor)).join("; ");
    let details = if details.is_empty() { details } else { format!(" ({details})") };
    format!("{} {when} {kind} {sandbox} {}{details}", event.sequence, event.text)
}

pub fn verified(VerifyEventsResponse { events, hash, gaps }: &VerifyEventsResponse) -> String {
    format!("the log is whole: {events} events, {gaps} marked gaps, hash {hash}")
}

pub fn session(session: &Session) -> String {
    let (state, since) = (word(session.state().as_str_name()), time(session.begin_time));
    format!("session {}: {state}; began {since}; {} steps", session.uid, session.steps)
}

/// `ack` is the command that takes the digest.
pub fn briefing(briefing: &Briefing, ack: &str) -> Vec<String> {
    let or =
        |text: &str, otherwise: &str| if text.is_empty() { otherwise } else { text }.to_owned();
    let session = briefing.session.clone().unwrap_or_default();
    let Scope { read_only, hidden, writable } = briefing.scope.clone().unwrap_or_default();
    let scope = [("read-only", read_only), ("hidden", hidden), ("writable", writable)];
    let scope = scope.iter().filter(|(_, paths)| !paths.is_empty());
    let scope =
        Vec::from_iter(scope.map(|(access, paths)| format!("{access} {}", paths.join(", "))));
    let head = format!("{} {}", briefing.git_head, briefing.git_branch);
    let mut lines = vec![
        format!("Session: {}", session.uid),
        format!("Working directory: {}", briefing.working_directory),
        format!("Git HEAD: {}", or(head.trim(), "none")),
        format!("Tests: {}", or(&briefing.test_command, "not known")),
        format!("Scope: {}", or(&scope.join("; "), "all is writable")),
    ];
    let handoff = briefing.handoff.trim_ascii_end().split(|&byte| byte == b'\n');
    let handoff = handoff.map(|line| escape(line.trim_ascii_end()).replace("\\t", "    "));
    let rest = briefing.handoff_cut.then(|| "[The file goes on.]".into());
    lines.extend(section(&session.handoff, handoff.chain(rest)));
    lines.extend(drift(&briefing.drift));
    lines.extend(section("Latest events", briefing.events.iter().map(event)));
    lines.push(String::new());
    lines.push(format!("The workspace is read-only until: {ack} {}", briefing.handoff_digest));
    lines
}

pub fn step(Step { title, commit, git_missing, snapshot }: &Step) -> String {
    match git_missing {
        true => format!("step {title:?}: snapshot {snapshot}, and no commit: the image has no git"),
        false => format!("step {title:?}: snapshot {snapshot}, commit {commit}"),
    }
}

pub fn ending(ending: &EndSessionResponse) -> Vec<String> {
    let mut lines = Vec::from_iter(ending.session.iter().map(session));
    lines.extend(drift(&ending.drift));
    match ending.git_problem.as_str() {
        "" => lines.extend(section("Not committed", ending.uncommitted.iter().map(escape))),
        problem => lines.extend([String::new(), format!("Commits were not checked: {problem}")]),
    }
    lines
}

fn drift(drift: &Option<Drift>) -> Vec<String> {
    let Drift { paths, more } = drift.clone().unwrap_or_default();
    let paths = paths.iter().map(escape).chain(more.then(|| "and more".into()));
    section("Changed since the handoff was written", paths)
}

/// Its lines are indented, so that none can pass for one of ours.
fn section(title: &str, lines: impl Iterator<Item = String>) -> Vec<String> {
    let lines = Vec::from_iter(lines.map(|line| format!("  {line}").trim_end().to_owned()));
    let title = format!("{title}:{}", if lines.is_empty() { " nothing" } else { "" });
    [vec![String::new(), title], lines].concat()
}
