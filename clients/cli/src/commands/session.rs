//! `session`.

use anyhow::Result;
use berth_api::name::id_of;
use berth_client::BeginSessionRequest;
use berth_show::session::{self as show, Narrowing};
use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};

use crate::context::Context;

#[derive(Subcommand)]
pub enum Command {
    /// Prints the briefing; the workspace stays read-only
    Begin {
        sandbox: String,
        /// The file that says where the work stands; it is remembered [default: PROGRESS.md]
        #[arg(long, value_name = "PATH", value_parser = NonEmptyStringValueParser::new())]
        handoff: Option<String>,
        /// How to run the tests; it is remembered [default: a guess]
        #[arg(long, value_name = "COMMAND")]
        test_command: Option<String>,
        /// Ends a session that is still open, as when its client has died
        #[arg(long)]
        take_over: bool,
        #[command(flatten)]
        scope: Narrowing,
    },
    /// Opens the workspace, given the briefing's digest
    Ack {
        #[command(flatten)]
        of: Whose,
        digest: String,
    },
    /// Makes a git commit, a snapshot and an event, together
    Step {
        #[command(flatten)]
        of: Whose,
        title: String,
    },
    /// Ends the session, and shows what is undocumented or uncommitted
    End(Whose),
    /// Shows the latest session
    Get { sandbox: String },
}

#[derive(Args)]
pub struct Whose {
    sandbox: String,
    /// Refuses if this session has been taken over
    #[arg(long, value_name = "UID", default_value = "", hide_default_value = true)]
    session: String,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out) = (context.client()?, context.out);
        let session = match self {
            Self::Begin { sandbox, handoff, test_command, take_over, scope } => {
                let ack = format!("berth session ack {}", id_of(&sandbox));
                let request = BeginSessionRequest {
                    sandbox,
                    handoff: handoff.unwrap_or_default(),
                    test_command: test_command.unwrap_or_default(),
                    scope: Some(scope.into()),
                    take_over,
                    ..Default::default()
                };
                let briefing = client.begin_session_with(request).await?;
                return out.reply("volume.v1.Briefing", &briefing, show::briefing(&briefing, &ack));
            }
            Self::Step { of, title } => {
                let step = client.step_session(&of.sandbox, &of.session, &title).await?;
                return out.reply("volume.v1.Step", &step, [show::step(&step)]);
            }
            Self::End(of) => {
                let ending = client.end_session(&of.sandbox, &of.session).await?;
                return out.reply("volume.v1.EndSessionResponse", &ending, show::ending(&ending));
            }
            Self::Ack { of, digest } => {
                client.ack_session(&of.sandbox, &of.session, &digest).await?
            }
            Self::Get { sandbox } => client.get_session(&sandbox).await?,
        };
        out.reply("volume.v1.Session", &session, [show::session(&session)])
    }
}
