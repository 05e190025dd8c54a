use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use berth_api::Reason;
use berth_client::Volume;
use clap::Subcommand;

use super::{
    labels::{Filter, LabelEdits, NewLabels, some_change},
    wait::Wait,
};
use crate::{context::Context, parse, stdio};

#[derive(Subcommand)]
pub enum Command {
    /// Makes an empty volume, or forks one
    Create {
        name: String,
        /// Bounds the bytes written to it [default: 10GiB, or its source's size]
        #[arg(long, value_parser = parse::size)]
        size: Option<u64>,
        /// Starts with the files of this volume or snapshot
        #[arg(long, value_name = "VOLUME|SNAPSHOT")]
        from: Option<String>,
        #[command(flatten)]
        labels: NewLabels,
    },
    /// Shows a volume, and how much of it is used
    Get { name: String },
    /// Shows a volume once it is ready
    Wait(Wait),
    /// Lists volumes
    List(Filter),
    /// Changes a volume's labels or raises its size
    #[command(group = some_change())]
    Update {
        name: String,
        /// Its new size
        #[arg(long, value_parser = parse::size, group = "change")]
        size: Option<u64>,
        #[command(flatten)]
        edits: LabelEdits,
    },
    /// Raises a volume's size, also while it is in use
    Resize {
        name: String,
        #[arg(value_parser = parse::size)]
        size: u64,
    },
    /// Writes the files of a volume or snapshot to standard output, as a tar
    Export {
        #[arg(value_name = "VOLUME|SNAPSHOT")]
        source: String,
    },
    /// Deletes a volume that no sandbox has; its snapshots and forks stay
    Delete { name: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out) = (context.client()?, context.out);
        match self {
            Self::Create { name, size, from, labels } => {
                let size_bytes = size.unwrap_or_default();
                let volume = Volume { size_bytes, labels: labels.into(), ..Default::default() };
                let created = match from {
                    Some(source) => client.fork_volume(&source, &name, volume).await?,
                    None => client.create_volume(&name, volume).await?,
                };
                out.changed("created volume", &created)
            }
            Self::Get { name } => out.show(&client.get_volume(&name).await?),
            Self::Wait(wait) => out.show(&client.wait_volume(&wait.name, wait.timeout()).await?),
            Self::List(filter) => out.list(client.list_volumes(filter.into())).await,
            Self::Update { name, size, edits } => {
                let old = client.get_volume(&name).await?;
                let volume = Volume {
                    name,
                    etag: context.etag(old.etag),
                    labels: edits.apply(old.labels),
                    size_bytes: size.unwrap_or_default(),
                    ..Default::default()
                };
                let mut fields = vec!["labels"];
                fields.extend(size.map(|_| "size_bytes"));
                out.changed("updated volume", &client.update_volume(volume, &fields).await?)
            }
            Self::Resize { name, size } => {
                out.changed("resized volume", &client.resize_volume(&name, size).await?)
            }
            Self::Export { source } => {
                let problem = "a tar is not for a terminal: send it to a file or a pipe";
                ensure!(!io::stdout().is_terminal(), Reason::InvalidArgument.because(problem));
                stdio::write_download(client.export(&source).await?).await
            }
            Self::Delete { name } => {
                client.delete_volume(&name).await?;
                out.done("deleted volume", &name)
            }
        }
    }
}
