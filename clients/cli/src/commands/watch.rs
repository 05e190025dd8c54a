//! `sandbox watch`: a line for each event.

use anyhow::Result;
use berth_api::{name::id_of, scheduler::v1::sandbox_event::Kind};
use berth_client::{Client, SandboxEvent, Since};
use clap::{Args, builder::NonEmptyStringValueParser};
use futures::StreamExt;

use crate::output::{
    Printer,
    text::{time, word},
};

#[derive(Args)]
#[command(after_help = "A line has the event's cursor, its time, the sandbox and what happened.")]
pub struct Watch {
    /// Begins after the event with this cursor, with no gap [default: now]
    #[arg(long, allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    cursor: Option<String>,
    /// Begins at the oldest event that is kept
    #[arg(long, conflicts_with = "cursor")]
    from_start: bool,
    /// Ends with the line `caught-up`, once all that has happened so far is printed
    #[arg(long)]
    no_follow: bool,
}

impl Watch {
    pub async fn run(self, client: &Client, out: Printer) -> Result<()> {
        let since = match self.cursor {
            Some(cursor) => Since::Cursor(cursor),
            None if self.from_start => Since::Start,
            None => Since::Now,
        };
        let events = client.watch_sandboxes(since).await?;
        // The stream is dropped with the last event, since another may never come.
        let events = futures::stream::unfold(Some(events), |events| async {
            let mut events = events?;
            let event = events.next().await?;
            let caught_up = event.as_ref().is_ok_and(|event| event.kind() == Kind::CaughtUp);
            Some((event, (!(caught_up && self.no_follow)).then_some(events)))
        });
        out.stream("scheduler.v1.SandboxEvent", events, line).await
    }
}

/// Four words, and then any detail.
fn line(event: &SandboxEvent) -> String {
    let what = match event.kind() {
        Kind::StateChanged => word(event.state().as_str_name()),
        kind => word(kind.as_str_name()).replace(' ', "-"),
    };
    let words = [&event.cursor, &time(event.time), id_of(&event.sandbox), &what];
    let words = words.map(|word| if word.is_empty() { "-" } else { word }).join(" ");
    let ending = event.ending.clone().unwrap_or_default();
    let cause = event.ending.as_ref().map(|ending| word(ending.cause().as_str_name()));
    let details =
        [id_of(&event.snapshot), &cause.unwrap_or_default(), &ending.message, &event.message];
    let details: Vec<_> = details.into_iter().filter(|detail| !detail.is_empty()).collect();
    format!("{words} {}", details.join(": ")).trim_end().into()
}

#[cfg(test)]
mod tests {
    use berth_api::scheduler::v1::{Ending, ending::Cause, sandbox::State};

    use super::*;

    #[test]
    fn a_line_has_four_words_before_its_detail() {
        let mut event = SandboxEvent { cursor: "7".into(), ..Default::default() };
        event.set_kind(Kind::CaughtUp);
        assert_eq!(line(&event), "7 - - caught-up");

        event.set_kind(Kind::StateChanged);
        event.set_state(State::Stopped);
        (event.sandbox, event.time) = ("tenants/t/sandboxes/box".into(), Some(<_>::default()));
        let cause = Cause::OutOfMemory.into();
        event.ending = Some(Ending { cause, message: "over 1 GiB".into(), time: None });
        assert_eq!(line(&event), "7 1970-01-01T00:00:00Z box stopped out of memory: over 1 GiB");
    }
}
