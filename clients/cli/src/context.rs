//! What every command shares: where to call, as whom, and how to print.

use std::env;

use anyhow::Result;
use berth_api::{Fault, Reason};
use berth_client::Client;
use clap::{Args, builder::NonEmptyStringValueParser};

use crate::{
    output::Printer,
    profile::{self, Profile, Profiles},
};

#[derive(Args)]
#[command(next_help_heading = "Everywhere")]
pub struct Context {
    #[command(flatten)]
    pub out: Printer,
    /// The saved profile to use; BERTH_ENDPOINT and BERTH_TOKEN win over it
    #[arg(long, global = true, env = "BERTH_PROFILE", value_name = "NAME")]
    profile: Option<String>,
    /// Makes a change take effect once, however often the command is run
    #[arg(long, global = true, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    request_id: Option<String>,
}

impl Context {
    pub fn client(&self) -> Result<Client> {
        self.connect(variable("BERTH_TOKEN"))
    }

    /// For a command that cannot give one request id to all that it does.
    pub fn client_for_many_changes(&self) -> Result<Client> {
        if self.request_id.is_some() {
            return Err(Fault::invalid("--request-id", "this command makes many changes").into());
        }
        self.client()
    }

    pub fn admin(&self) -> Result<Client> {
        self.connect(variable("BERTH_ADMIN_TOKEN").or_else(|| variable("BERTH_TOKEN")))
    }

    /// The etag to send back with an update. With `--request-id`, a second run must send the same
    /// request as the first, which changed the etag.
    pub fn etag(&self, read: String) -> String {
        if self.request_id.is_some() { String::new() } else { read }
    }

    fn connect(&self, token: Option<String>) -> Result<Client> {
        let endpoint = variable("BERTH_ENDPOINT");
        let named = self.profile.as_deref().filter(|name| !name.is_empty());
        let saved = match named.is_none() && endpoint.is_some() && token.is_some() {
            true => None,
            false => Profiles::load(&profile::path()?)?.select(named)?.cloned(),
        };
        let (saved_endpoint, saved_token) =
            saved.map(|Profile { endpoint, token }| (endpoint, token)).unzip();
        let advice = |name| format!("set {name}, or save a profile with `berth profile save`");
        let endpoint = endpoint
            .or(saved_endpoint)
            .ok_or_else(|| Fault::invalid("endpoint", advice("BERTH_ENDPOINT")))?;
        let token = token.or(saved_token).ok_or_else(|| {
            Reason::BadToken.because(format!("no token: {}", advice("BERTH_TOKEN")))
        })?;
        let client = Client::new(endpoint, token)?;
        let client =
            variable("TRACEPARENT").map_or(client.clone(), |trace| client.with_trace(&trace));
        Ok(match &self.request_id {
            Some(id) => client.with_request_id(id),
            None => client,
        })
    }
}

/// A variable's value, trimmed. An empty one counts as not set.
pub fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}
