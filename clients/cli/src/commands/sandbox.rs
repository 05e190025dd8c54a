use anyhow::Result;
use berth_client::{Resources, Runtime, Sandbox};
use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};

use super::labels::{Filter, LabelEdits, NewLabels, some_change};
use crate::{context::Context, parse};

#[derive(Subcommand)]
pub enum Command {
    /// Makes a sandbox and starts it
    Create {
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Shows a sandbox
    Get { name: String },
    /// Lists sandboxes
    List(Filter),
    /// Changes a sandbox's labels
    #[command(group = some_change())]
    Update {
        name: String,
        #[command(flatten)]
        edits: LabelEdits,
    },
    /// Ends a sandbox's processes, and keeps its root and volume
    Stop { name: String },
    /// Starts a stopped sandbox
    Start { name: String },
    /// Deletes a sandbox and its root, and keeps its volume
    Delete {
        name: String,
        /// Deletes its volume too
        #[arg(long)]
        with_volume: bool,
    },
}

#[derive(Args)]
pub struct Settings {
    /// The image to start from
    #[arg(long)]
    image: String,
    /// The volume at /workspace [default: a new one with the sandbox's name]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    volume: Option<String>,
    /// What isolates it
    #[arg(long, default_value = "gvisor", value_parser = parse::runtime)]
    runtime: Runtime,
    /// CPU time, in cores [default: 2]
    #[arg(long, value_name = "N", value_parser = parse::cpus)]
    cpus: Option<f64>,
    /// Memory, with the runtime's own [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    memory: Option<u64>,
    /// What may be written to the root, outside /workspace [default: 10GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    disk: Option<u64>,
    /// The size of /scratch, and also of /tmp [default: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    scratch: Option<u64>,
    /// Processes and threads at once [default: 1024]
    #[arg(long, value_name = "N", value_parser = parse::count)]
    max_processes: Option<u32>,
    /// A variable for every command; snapshots store it, so never a secret
    #[arg(long, short, value_name = "K=V", value_parser = parse::pair)]
    env: Vec<(String, String)>,
    #[command(flatten)]
    labels: NewLabels,
}

impl From<Settings> for Sandbox {
    fn from(settings: Settings) -> Self {
        Self {
            image: settings.image,
            volume: settings.volume.unwrap_or_default(),
            runtime: settings.runtime.into(),
            resources: Some(Resources {
                cpus: settings.cpus.unwrap_or_default(),
                memory_bytes: settings.memory.unwrap_or_default(),
                max_processes: settings.max_processes.unwrap_or_default(),
                disk_bytes: settings.disk.unwrap_or_default(),
                scratch_bytes: settings.scratch.unwrap_or_default(),
            }),
            env: settings.env.into_iter().collect(),
            labels: settings.labels.into(),
            ..Default::default()
        }
    }
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out) = (context.client()?, context.out);
        match self {
            Self::Create { name, settings } => out
                .changed("created sandbox", &client.create_sandbox(&name, settings.into()).await?),
            Self::Get { name } => out.show(&client.get_sandbox(&name).await?),
            Self::List(filter) => out.list(client.list_sandboxes(filter.into())).await,
            Self::Update { name, edits } => {
                let old = client.get_sandbox(&name).await?;
                let (etag, labels) = (context.etag(old.etag), edits.apply(old.labels));
                let sandbox = Sandbox { name, etag, labels, ..Default::default() };
                out.changed("updated sandbox", &client.update_sandbox(sandbox, &["labels"]).await?)
            }
            Self::Stop { name } => {
                out.changed("stopped sandbox", &client.stop_sandbox(&name).await?)
            }
            Self::Start { name } => {
                out.changed("started sandbox", &client.start_sandbox(&name).await?)
            }
            Self::Delete { name, with_volume } => {
                client.delete_sandbox(&name, with_volume).await?;
                out.done("deleted sandbox", &name)
            }
        }
    }
}
