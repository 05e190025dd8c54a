use std::process::ExitCode;

use anyhow::Result;
use berth_api::{
    mount::v1::{Budget, Source, mount::Pinning},
    name::id_of,
};
use berth_client::{Mount, MountDriver};
use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};
use futures::{StreamExt, stream};

use super::labels::{Filter, LabelEdits, NewLabels, some_change};
use crate::{context::Context, output::mount as shown, parse};

#[derive(Subcommand)]
pub enum Command {
    /// Makes a mount, once a real read has succeeded
    Create {
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Shows a mount, its driver and its health
    Get { name: String },
    /// Lists mounts
    List(Filter),
    /// Changes a mount's labels
    #[command(group = some_change())]
    Update {
        name: String,
        #[command(flatten)]
        edits: LabelEdits,
    },
    /// Measures listing, small files and large files for each driver that fits; writes nothing
    Probe {
        name: String,
        /// The most time that it may take [default: 1m]
        #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
        time: Option<prost_types::Duration>,
        /// The most requests that it may send to the store [default: 5000]
        #[arg(long, value_name = "N", value_parser = parse::count)]
        requests: Option<u32>,
    },
    /// Says whether a pin can still be read in full, and exits 1 if not
    Verify(Pinned),
    /// Lists what has changed in the bucket since a pin
    Diff(Pinned),
    /// Pins what the bucket has now, for new sandboxes; older pins stay valid
    Repin { name: String },
    /// Lists a mount's pins, the current one first
    Pins { name: String },
    /// Deletes a mount that no sandbox has, and its pins; the bucket is not touched
    Delete { name: String },
}

#[derive(Args)]
pub struct Pinned {
    name: String,
    /// A pin's digest, or its start [default: the current pin]
    #[arg(long, value_name = "DIGEST", default_value = "", hide_default_value = true)]
    pin: String,
}

#[derive(Args)]
pub struct Settings {
    /// s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or r2://BUCKET/PREFIX
    address: String,
    /// The store, if it is not Amazon's or Google's
    #[arg(long, value_name = "URL", value_parser = NonEmptyStringValueParser::new())]
    endpoint: Option<String>,
    /// For S3 [default: the store is asked]
    #[arg(long)]
    region: Option<String>,
    /// Has ACCESS_KEY:SECRET_KEY, or for GCS a service account's JSON [default: anonymous]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    secret: Option<String>,
    /// auto, s3files (untried on AWS), gcsfuse, rclone or s3fs
    #[arg(long, default_value = "auto", value_parser = parse::driver)]
    driver: MountDriver,
    /// Lets sandboxes write to it
    #[arg(long, conflicts_with_all = ["pin", "pin_copy"])]
    write: bool,
    /// Shows for ever what the bucket has now
    #[arg(long)]
    pin: bool,
    /// Pins it, and keeps a copy in Berth's own store
    #[arg(long)]
    pin_copy: bool,
    /// How long a live mount may show what has since changed [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration, conflicts_with_all = ["pin", "pin_copy"])]
    cache_ttl: Option<prost_types::Duration>,
    #[command(flatten)]
    labels: NewLabels,
}

impl From<Settings> for Mount {
    fn from(settings: Settings) -> Self {
        let pinning = match (settings.pin_copy, settings.pin) {
            (true, _) => Pinning::Copies,
            (false, true) => Pinning::Versions,
            (false, false) => Pinning::Unspecified,
        };
        Self {
            source: Some(Source {
                address: settings.address,
                endpoint: settings.endpoint.unwrap_or_default(),
                region: settings.region.unwrap_or_default(),
            }),
            secret: settings.secret.unwrap_or_default(),
            driver: settings.driver.into(),
            writable: settings.write,
            pinning: pinning.into(),
            cache_ttl: settings.cache_ttl,
            labels: settings.labels.into(),
            ..Default::default()
        }
    }
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let (client, out) = (context.client()?, context.out);
        match self {
            Self::Create { name, settings } => {
                shown::changed(out, "created", &client.create_mount(&name, settings.into()).await?)
            }
            Self::Get { name } => out.show(&client.get_mount(&name).await?),
            Self::List(filter) => out.list(client.list_mounts(filter.into())).await,
            Self::Update { name, edits } => {
                let old = client.get_mount(&name).await?;
                let mount = Mount {
                    name,
                    etag: context.etag(old.etag),
                    labels: edits.apply(old.labels),
                    ..Default::default()
                };
                out.changed("updated mount", &client.update_mount(mount, &["labels"]).await?)
            }
            Self::Probe { name, time, requests } => {
                let budget = Budget { time, requests: requests.unwrap_or_default().into() };
                let probe = client.probe_mount(&name, budget).await?;
                out.reply("mount.v1.Probe", &probe, shown::probe(&probe))
            }
            Self::Verify(Pinned { name, pin }) => {
                let found = client.verify_mount(&name, &pin).await?;
                out.reply(
                    "mount.v1.VerifyMountResponse",
                    &found,
                    shown::verdict(id_of(&name), &found),
                )?;
                return Ok(if found.lost == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE });
            }
            Self::Diff(Pinned { name, pin }) => {
                let changes = client.diff_mount(&name, &pin).await?;
                match out.json {
                    true => out.page("mount.v1.DiffMountResponse", changes).await,
                    false => out.stream("mount.v1.Change", changes, shown::change).await,
                }
            }
            Self::Repin { name } => {
                shown::changed(out, "repinned", &client.repin_mount(&name).await?)
            }
            Self::Pins { name } => {
                out.list(stream::iter(client.list_pins(&name).await?).map(Ok).boxed()).await
            }
            Self::Delete { name } => {
                client.delete_mount(&name).await?;
                out.done("deleted mount", &name)
            }
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
