//! `audit`: a line for each event. A guest chooses some of the text, so each of the first words is
//! kept to one word, and all of it is escaped.

use anyhow::Result;
use berth_api::policy::v1::audit_event::{Kind, Verdict};
use berth_client::AuditEvent;
use clap::{Args, builder::NonEmptyStringValueParser};

use crate::{
    context::Context,
    output::text::{escape, size, time, word},
};

#[derive(Args)]
#[command(after_help = "A line has the time, the verdict, the kind, the action and the target.")]
pub struct Audit {
    /// A sandbox, also one that is gone [default: changes to keys, policies, secrets and previews]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    sandbox: Option<String>,
    /// Goes on with new events, as they happen
    #[arg(long, short)]
    follow: bool,
}

impl Audit {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, sandbox) = (context.client()?, self.sandbox.unwrap_or_default());
        let events = match self.follow {
            true => client.watch_audit(&sandbox),
            false => client.audit(&sandbox),
        };
        if context.out.json && !self.follow {
            return context.out.page("policy.v1.ListAuditEventsResponse", events).await;
        }
        context.out.stream("policy.v1.AuditEvent", events, line).await
    }
}

/// Five words, and then any detail.
fn line(event: &AuditEvent) -> String {
    let verdict = match event.verdict() {
        Verdict::Unspecified => String::new(),
        verdict => word(verdict.as_str_name()),
    };
    let port = if event.port == 0 { String::new() } else { format!(":{}", event.port) };
    let target = [event.target.as_bytes(), port.as_bytes(), &event.path].concat();
    let kind = word(event.kind().as_str_name());
    let words = [time(event.time), verdict, kind, escape(&event.action), escape(target)];
    let words = words.map(|word| match word.is_empty() {
        true => "-".into(),
        false => word.replace(char::is_whitespace, "%20"),
    });

    let mut details = Vec::new();
    let mut add = |wanted: bool, detail: String| details.extend(wanted.then_some(detail));
    add(event.status != 0, format!("status {}", event.status));
    let (sent, received) = (event.sent_bytes, event.received_bytes);
    add(sent > 0 || received > 0, format!("sent {}, received {}", size(sent), size(received)));
    let dropped = event.kind() == Kind::Dropped;
    add(dropped, format!("{} events", event.count));
    add(!dropped && event.count > 1, format!("{} times", event.count));
    add(!event.secrets.is_empty(), format!("secret {}", event.secrets.join(", ")));
    add(!event.policy.is_empty(), format!("policy {} v{}", event.policy, event.policy_version));
    add(!event.rule.is_empty(), event.rule.clone());
    add(!event.actor.is_empty(), format!("by {}", event.actor));
    add(!event.message.is_empty(), event.message.clone());
    format!("{} {}", words.join(" "), escape(details.join("; "))).trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_the_rule_and_the_byte_counts() {
        let event = AuditEvent {
            time: Some(<_>::default()),
            kind: Kind::Request.into(),
            verdict: Verdict::Injected.into(),
            action: "POST".into(),
            target: "api.test".into(),
            port: 443,
            path: "/v1".into(),
            status: 200,
            sent_bytes: 2048,
            secrets: vec!["token".into()],
            policy: "coder".into(),
            policy_version: 3,
            rule: "egress[0]".into(),
            count: 1,
            ..Default::default()
        };
        let expected = "1970-01-01T00:00:00Z injected request POST api.test:443/v1 status 200; \
            sent 2KiB, received 0B; secret token; policy coder v3; egress[0]";
        assert_eq!(line(&event), expected);
    }

    #[test]
    fn a_guest_can_neither_steer_the_terminal_nor_add_a_line_or_a_word() {
        let event = AuditEvent {
            kind: Kind::File.into(),
            action: "a\x07".into(),
            path: b"x y\n\x1b[2J\xff"[..].into(),
            message: "\r\u{202e}".into(),
            ..Default::default()
        };
        assert_eq!(line(&event), r"- - file a\u{7} x%20y\n\u{1b}[2J\xff \r\u{202e}");
    }
}
