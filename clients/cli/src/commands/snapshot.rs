use std::{ffi::OsString, os::unix::ffi::OsStrExt};

use anyhow::Result;
use berth_client::SnapshotOptions;
use clap::Subcommand;

use super::{
    labels::{Filter, NewLabels},
    upload::{OnFailure, Upload},
    wait::Wait,
};
use crate::{context::Context, parse, stdio};

#[derive(Subcommand)]
pub enum Command {
    /// Captures a sandbox's root and volume, or a volume alone; the source runs on
    Create {
        #[arg(value_name = "SANDBOX|VOLUME")]
        source: String,
        name: String,
        /// Captures the sandbox's processes, /scratch and /tmp too
        #[arg(long)]
        memory: bool,
        /// Returns only once it is in the object store
        #[arg(long)]
        durable: bool,
        #[command(flatten)]
        labels: NewLabels,
    },
    /// Shows a snapshot
    Get { name: String },
    /// Shows a snapshot once it is captured
    Wait {
        #[command(flatten)]
        wait: Wait,
        /// Waits until it is in the object store, through any failed tries
        #[arg(long)]
        durable: bool,
    },
    /// Writes one file of a snapshot to standard output; it needs no sandbox or host
    Cat {
        snapshot: String,
        /// Absolute, or relative to /workspace; no link is followed
        path: OsString,
        /// The first byte
        #[arg(long, value_name = "N", default_value_t = 0)]
        offset: u64,
        /// At most this many bytes
        #[arg(long, value_name = "SIZE", value_parser = parse::size)]
        limit: Option<u64>,
    },
    /// Lists one directory of a snapshot; it needs no sandbox or host
    Ls {
        snapshot: String,
        /// Absolute, or relative to /workspace; no link is followed
        #[arg(default_value = "/workspace")]
        path: OsString,
    },
    /// Lists snapshots
    List(Filter),
    /// Deletes a snapshot; what was forked from it stays
    Delete { name: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out) = (context.client()?, context.out);
        match self {
            Self::Create { source, name, memory, durable, labels } => {
                let options = SnapshotOptions { memory, durable };
                let call = client.create_snapshot_with(&source, &name, labels.into(), options);
                let upload = Upload::Snapshot(&name);
                let snapshot = match durable {
                    true => upload.follow(context, &client, OnFailure::Nothing, call).await?,
                    false => call.await?,
                };
                out.changed("created snapshot", &snapshot)?;
                out.carried(snapshot.carried);
                Ok(())
            }
            Self::Get { name } => out.show(&client.get_snapshot(&name).await?),
            Self::Wait { wait, durable } => {
                let call = client.wait_snapshot_with(&wait.name, durable, wait.timeout());
                let upload = Upload::Snapshot(&wait.name);
                out.show(&match durable {
                    true => upload.follow(context, &client, OnFailure::Remark, call).await?,
                    false => call.await?,
                })
            }
            Self::Cat { snapshot, path, offset, limit } => {
                let (path, limit) = (path.as_bytes(), limit.unwrap_or_default());
                let file = client.read_snapshot_file_range(&snapshot, path, offset, limit).await?;
                stdio::write_download(file).await
            }
            Self::Ls { snapshot, path } => {
                let entries = client.list_snapshot_directory(&snapshot, path.as_bytes());
                out.list_as("snapshot.v1.ListSnapshotDirectoryResponse", entries).await
            }
            Self::List(filter) => out.list(client.list_snapshots(filter.into())).await,
            Self::Delete { name } => {
                client.delete_snapshot(&name).await?;
                out.done("deleted snapshot", &name)
            }
        }
    }
}
