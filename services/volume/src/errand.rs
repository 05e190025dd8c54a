//! The `berth` command of a sandbox. Its arguments come from a guest, and name no sandbox: the host
//! says which one it is. What is not listed here, a sandbox cannot do.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use berth_api::{
    Fault, Reason,
    guest::v1::{AnswerErrandRequest, Errand},
    volume::v1::ListEventsResponse,
};
use berth_service::Tenant;
use berth_show::{
    json,
    session::{self as show, Narrowing},
    text::escape,
};
use berth_store::{Request, Result};
use clap::{Parser, Subcommand, value_parser};
use prost::Message;

use crate::{
    Volumes,
    session::{INSIDE, Terms, describe},
    store::Volume,
};

/// Acts on this sandbox, and on no other. /run/berth/README says more.
#[derive(Parser)]
#[command(name = "berth", no_binary_name = true, bin_name = "berth", term_width = 100)]
struct Arguments {
    /// Prints the API's messages as protobuf JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// One stretch of work, from reading the handoff to writing the next
    #[command(subcommand)]
    Session(SessionCommand),
    /// Adds your own words to the event log
    Note {
        #[arg(required = true)]
        text: Vec<String>,
    },
    /// Shows the end of the event log; /run/berth/events.jsonl has more
    Events {
        /// How many events
        #[arg(long, short = 'n', default_value = "100", value_parser = value_parser!(u32).range(1..=1000))]
        last: u32,
        /// Checks the whole log for edits and gaps
        #[arg(long)]
        verify: bool,
    },
}

#[derive(Subcommand)]
enum SessionCommand {
    /// Prints the briefing; the workspace stays read-only
    Begin {
        /// Ends a session that is still open
        #[arg(long)]
        take_over: bool,
        #[command(flatten)]
        scope: Narrowing,
    },
    /// Opens the workspace, given the briefing's digest
    Ack { digest: String },
    /// Makes a git commit, a snapshot and an event
    Step { title: String },
    /// Ends the session, and shows what is undocumented or uncommitted
    End,
    /// Shows the latest session
    Get,
}

/// A message with its name, and the same for people.
struct Printout(&'static str, Vec<u8>, Vec<String>);

fn printout(
    name: &'static str,
    message: &impl Message,
    lines: impl IntoIterator<Item = String>,
) -> Printout {
    Printout(name, message.encode_to_vec(), lines.into_iter().collect())
}

impl Volumes {
    /// Fails only for what is worth another try.
    pub async fn run_errand(
        &self,
        tenant: Tenant,
        volume: Volume,
        errand: Errand,
    ) -> Result<AnswerErrandRequest> {
        let answer = |stdout: String, stderr: String, code| AnswerErrandRequest {
            id: errand.id.clone(),
            stdout: stdout.into(),
            stderr: stderr.into(),
            code,
        };
        let words = errand.arguments.iter().map(|word| OsStr::from_bytes(word));
        let Arguments { json, command } = match Arguments::try_parse_from(words) {
            Ok(arguments) => arguments,
            Err(usage) if usage.use_stderr() => return Ok(answer("".into(), usage.to_string(), 2)),
            Err(help) => return Ok(answer(help.to_string(), "".into(), 0)),
        };
        let id = format!("{}/{}", volume.uid, errand.id);
        let request = Request::new(tenant.uid, &id, "RunErrand", &errand)?;
        Ok(match self.obey(tenant, &volume, command, &request).await {
            Ok(Printout(name, message, _)) if json => {
                let text = json::pretty(name, &message)
                    .map_err(|error| Reason::Internal.because(error))?;
                answer(text + "\n", "".into(), 0)
            }
            Ok(Printout(.., lines)) => {
                answer(lines.iter().map(|line| escape(line) + "\n").collect(), "".into(), 0)
            }
            Err(error) if error.is_final() => {
                let Fault { reason, message, .. } = error.into();
                answer("".into(), format!("berth: {} ({})\n", escape(message), reason.as_str()), 1)
            }
            Err(error) => return Err(error),
        })
    }

    async fn obey(
        &self,
        tenant: Tenant,
        volume: &Volume,
        command: Command,
        request: &Request,
    ) -> Result<Printout> {
        let command = match command {
            Command::Session(command) => command,
            Command::Note { text } => {
                let note = self.add_note(volume, &text.join(" "), INSIDE, request).await?;
                return Ok(printout("volume.v1.Event", &note, [show::event(&note)]));
            }
            Command::Events { verify: true, .. } => {
                let whole = self.verify(volume.uid, &[]).await?;
                return Ok(printout(
                    "volume.v1.VerifyEventsResponse",
                    &whole,
                    [show::verified(&whole)],
                ));
            }
            Command::Events { last, .. } => {
                self.flush_calls(volume).await;
                let events = self.latest_events(volume.uid, last).await?;
                let page = ListEventsResponse { events, ..Default::default() };
                return Ok(printout(
                    "volume.v1.ListEventsResponse",
                    &page,
                    page.events.iter().map(show::event),
                ));
            }
        };
        let sandbox = volume.writer_id.as_deref().unwrap_or_default();
        let visit = &self.visit(tenant, sandbox, INSIDE.into()).await?;
        let session = match command {
            SessionCommand::Begin { take_over, scope } => {
                self.check_room_in_log(volume.uid).await?;
                let terms = Terms { take_over, scope: scope.into(), ..Terms::default() };
                let briefing = self.begin_session(visit, terms, request).await?;
                return Ok(printout(
                    "volume.v1.Briefing",
                    &briefing,
                    show::briefing(&briefing, "berth session ack"),
                ));
            }
            SessionCommand::Step { title } => {
                let step = self.step(visit, &title, "", request).await?;
                return Ok(printout("volume.v1.Step", &step, [show::step(&step)]));
            }
            SessionCommand::End => {
                let ending = self.end_session(visit, "", request).await?;
                return Ok(printout(
                    "volume.v1.EndSessionResponse",
                    &ending,
                    show::ending(&ending),
                ));
            }
            SessionCommand::Ack { digest } => self.ack_session(visit, &digest, "", request).await?,
            SessionCommand::Get => self.latest_session(volume.uid).await?,
        };
        let session = describe(&session);
        Ok(printout("volume.v1.Session", &session, [show::session(&session)]))
    }
}
