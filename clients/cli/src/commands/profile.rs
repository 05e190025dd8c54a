use anyhow::Result;
use berth_api::{Fault, Reason, name::check_id};
use berth_client::Client;
use clap::Subcommand;
use serde_json::{Value, json};

use crate::{
    context::{Context, variable},
    output::{json, print, print_lines, table},
    profile::{self, Profile, Profiles},
    stdio,
};

#[derive(Subcommand)]
pub enum Command {
    /// Saves an endpoint and the token in BERTH_TOKEN; the first profile becomes the current one
    Save {
        name: String,
        /// The gateway's address
        #[arg(long, env = "BERTH_ENDPOINT", value_name = "URL")]
        endpoint: String,
        /// Reads the token from standard input instead
        #[arg(long)]
        token_stdin: bool,
    },
    /// Shows a profile, without its token
    Get { name: String },
    /// Lists profiles
    List,
    /// Makes a profile the current one
    Use { name: String },
    /// Forgets a profile; its token stays valid
    Delete { name: String },
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let (path, out) = (profile::path()?, context.out);
        let mut saved = Profiles::load(&path)?;
        let (what, name) = match self {
            Self::Get { name } if out.json => {
                return print(json::document(&describe(&saved, &name)?)?);
            }
            Self::Get { name } => return tabulate(&saved, [&name]),
            Self::List if out.json => {
                let all = saved.profiles.keys().map(|name| describe(&saved, name));
                let all = all.collect::<Result<Vec<_>, _>>()?;
                return print(json::document(&json!({ "profiles": all }))?);
            }
            Self::List => return tabulate(&saved, saved.profiles.keys()),
            Self::Save { name, endpoint, token_stdin } => {
                check_id("name", &name)?;
                let token =
                    if token_stdin { Some(stdio::read_secret()?) } else { variable("BERTH_TOKEN") };
                let missing = || Reason::BadToken.because("set BERTH_TOKEN, or give --token-stdin");
                let token = token.ok_or_else(missing)?.trim().to_owned();
                // Checks the form of both, and calls nobody.
                let endpoint = Client::new(endpoint, &token)?.endpoint().to_owned();
                saved.profiles.insert(name.clone(), Profile { endpoint, token });
                saved.current.get_or_insert_with(|| name.clone());
                ("saved profile", name)
            }
            Self::Use { name } => {
                saved.get(&name)?;
                saved.current = Some(name.clone());
                ("using profile", name)
            }
            Self::Delete { name } => {
                saved.get(&name)?;
                saved.profiles.remove(&name);
                saved.current.take_if(|current| *current == name);
                ("deleted profile", name)
            }
        };
        saved.save(&path)?;
        out.done(what, &name)
    }
}

fn describe(saved: &Profiles, name: &str) -> Result<Value, Fault> {
    let current = saved.current.as_deref() == Some(name);
    Ok(json!({ "name": name, "endpoint": saved.get(name)?.endpoint, "current": current }))
}

fn tabulate<'a>(saved: &Profiles, names: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let mut rows = vec![["NAME", "ENDPOINT", "CURRENT"].map(String::from).to_vec()];
    for name in names {
        let current = if saved.current.as_ref() == Some(name) { "yes" } else { "-" };
        rows.push(vec![name.clone(), saved.get(name)?.endpoint.clone(), current.into()]);
    }
    print_lines(table(rows))
}
