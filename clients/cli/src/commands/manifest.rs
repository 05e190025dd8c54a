//! `manifest` and `replay`. A manifest is always printed as JSON, which is also its file.

use std::path::{Path, PathBuf};

use anyhow::Result;
use berth_api::{Fault, name::id_of, snapshot::v1::ReplayManifestResponse};
use berth_client::{CreateManifestRequest, Manifest};
use berth_show::manifest::{MESSAGE, difference, differences};
use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};

use super::labels::{Filter, NewLabels};
use crate::{
    context::Context,
    output::{Printer, json, note},
    parse, stdio,
};

#[derive(Args)]
#[command(subcommand_negates_reqs = true)]
pub struct Command {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// Write sandboxes/NAME for one that is named like a command
    #[arg(required = true, value_name = "SANDBOX|SNAPSHOT")]
    source: Option<String>,
    /// The name under which it keeps its files [default: a new one]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// The model that the run uses
    #[arg(long)]
    model: Option<String>,
    /// A setting of the model or of a tool; may be repeated
    #[arg(long, value_name = "K=V", value_parser = parse::pair)]
    setting: Vec<(String, String)>,
    /// Refuses if anything is not pinned
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    labels: NewLabels,
}

#[derive(Subcommand)]
enum Verb {
    /// Prints a manifest again
    Get { name: String },
    /// Lists manifests
    List(Filter),
    /// Deletes a manifest, and lets go of its files
    Delete { name: String },
    /// Says why two runs differ
    Diff {
        /// A file, or else a manifest's name
        #[arg(value_name = "A")]
        was: PathBuf,
        #[arg(value_name = "B")]
        now: PathBuf,
    },
}

#[derive(Args)]
pub struct Replay {
    /// The manifest's file, or - for standard input
    #[arg(long, short, value_name = "MANIFEST")]
    file: PathBuf,
    /// The name of the new sandbox, and of its volume
    name: String,
    /// Refuses if anything differs from the manifest, or is not pinned
    #[arg(long)]
    strict: bool,
}

fn read(path: &Path) -> Result<Manifest> {
    let refuse =
        |error: anyhow::Error| Fault::invalid("manifest", format!("{}: {error}", path.display()));
    let text =
        String::from_utf8(stdio::read_document(path)?).map_err(|error| refuse(error.into()))?;
    Ok(json::parse(MESSAGE, text.trim_start_matches('\u{feff}')).map_err(refuse)?)
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let manifest = match self.verb {
            Some(Verb::Get { name }) => context.client()?.get_manifest(&name).await?,
            Some(Verb::List(filter)) => {
                return context.out.list(context.client()?.list_manifests(filter.into())).await;
            }
            Some(Verb::Delete { name }) => {
                context.client()?.delete_manifest(&name).await?;
                return context.out.done("deleted manifest", &name);
            }
            Some(Verb::Diff { was, now }) => return diff(context, &was, &now).await,
            None => {
                let (model, settings) =
                    (self.model.unwrap_or_default(), self.setting.into_iter().collect());
                let request = CreateManifestRequest {
                    manifest_id: self.name.unwrap_or_default(),
                    manifest: Some(Manifest {
                        labels: self.labels.into(),
                        model,
                        settings,
                        ..Default::default()
                    }),
                    source: self.source.unwrap_or_default(),
                    strict: self.strict,
                    ..Default::default()
                };
                context.client()?.create_manifest_with(request).await?
            }
        };
        Printer { json: true }.quiet(MESSAGE, &manifest)
    }
}

async fn diff(context: &Context, was: &Path, now: &Path) -> Result<()> {
    let find = async |path: &Path| match path.to_str() {
        Some(name) if name != "-" && !path.exists() => {
            Ok(context.client()?.get_manifest(name).await?)
        }
        _ => read(path),
    };
    let differences = differences(&find(was).await?, &find(now).await?)?;
    let lines = Vec::from_iter(differences.iter().map(difference));
    let found = ReplayManifestResponse { differences, ..Default::default() };
    context.out.reply("snapshot.v1.ReplayManifestResponse", &found, lines)
}

impl Replay {
    pub async fn run(self, context: &Context) -> Result<()> {
        let replayed = context.client()?.replay(read(&self.file)?, &self.name, self.strict).await?;
        context.out.reply(
            "snapshot.v1.ReplayManifestResponse",
            &replayed,
            [id_of(&replayed.sandbox)],
        )?;
        for found in replayed.differences.iter().filter(|_| !context.out.json) {
            note(&format!("differs from the manifest in {}", difference(found)));
        }
        context.out.review(&replayed.review);
        Ok(())
    }
}
