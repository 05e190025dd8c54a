//! `events` and `note`: a volume's log.

use anyhow::Result;
use berth_api::name::Kind;
use berth_client::Client;
use berth_show::session as show;
use clap::Args;

use crate::{context::Context, parse};

#[derive(Args)]
#[command(after_help = "A line has the number, the time, the kind, the sandbox and what happened.")]
pub struct Events {
    /// A volume, or the sandbox that has it
    volume: String,
    /// Goes on with new events, as they happen
    #[arg(long, short)]
    follow: bool,
    /// Only the last N
    #[arg(long, short = 'n', value_name = "N", value_parser = parse::count)]
    last: Option<u32>,
    /// Checks the whole log, and fails on any edit, missing event or cut end
    #[arg(long, conflicts_with_all = ["follow", "last"])]
    verify: bool,
    /// A hash that an earlier check printed, which the log must still have
    #[arg(long, requires = "verify")]
    hash: Option<String>,
}

#[derive(Args)]
pub struct Note {
    /// A volume, or the sandbox that has it
    volume: String,
    #[arg(required = true)]
    text: Vec<String>,
}

pub async fn volume_of(client: &Client, name: &str) -> Result<String> {
    let name = client.resolve(name, &[Kind::Sandbox, Kind::Volume]).await?;
    Ok(match name.rsplit('/').nth(1) == Some(Kind::Sandbox.collection()) {
        true => client.get_sandbox(&name).await?.volume,
        false => name,
    })
}

impl Events {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out, last) = (context.client()?, context.out, self.last.unwrap_or_default());
        let volume = volume_of(&client, &self.volume).await?;
        let events = match self.follow {
            _ if self.verify => {
                let whole = client.verify_events(&volume, &self.hash.unwrap_or_default()).await?;
                return out.reply(
                    "volume.v1.VerifyEventsResponse",
                    &whole,
                    [show::verified(&whole)],
                );
            }
            true => client.watch_events(&volume, last),
            false if out.json => {
                return out
                    .page("volume.v1.ListEventsResponse", client.events(&volume, last))
                    .await;
            }
            false => client.events(&volume, last),
        };
        out.stream("volume.v1.Event", events, show::event).await
    }
}

impl Note {
    pub async fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let note =
            client.add_note(&volume_of(&client, &self.volume).await?, &self.text.join(" ")).await?;
        context.out.reply("volume.v1.Event", &note, [show::event(&note)])
    }
}
