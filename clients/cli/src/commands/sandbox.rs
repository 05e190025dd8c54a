use anyhow::Result;
use berth_api::scheduler::v1::sandbox::State;
use berth_client::{Resources, Runtime, Sandbox, SandboxMount};
use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};

use super::{
    labels::{Filter, LabelEdits, NewLabels, some_change},
    lifecycle::Lifecycle,
    wait::Wait,
    watch::Watch,
};
use crate::{context::Context, parse};

#[derive(Subcommand)]
pub enum Command {
    /// Makes a sandbox and starts it
    #[command(group = some_change().required(false))]
    Create {
        name: String,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        lifecycle: Lifecycle,
    },
    /// Shows a sandbox
    Get { name: String },
    /// Lists sandboxes
    List(Filter),
    /// Shows a sandbox once it is in some state; this wakes nothing
    Wait {
        #[command(flatten)]
        wait: Wait,
        /// A state to wait for; may be repeated [default: running, paused and stopped]
        #[arg(long, value_parser = parse::state)]
        state: Vec<State>,
    },
    /// Prints what happens to all sandboxes, as it happens
    Watch(Watch),
    /// Changes a sandbox's labels, policy, idle timeout, time limit or snapshot schedule
    #[command(group = some_change())]
    Update {
        name: String,
        /// Gives it this policy, which is in force when the command returns
        #[arg(long, value_parser = NonEmptyStringValueParser::new(), group = "change")]
        policy: Option<String>,
        /// Takes its policy away: nothing goes out, and all of /workspace is writable
        #[arg(long, conflicts_with = "policy", group = "change")]
        no_policy: bool,
        #[command(flatten)]
        edits: LabelEdits,
        #[command(flatten)]
        lifecycle: Lifecycle,
    },
    /// Ends a sandbox's processes, and keeps its root and volume
    Stop {
        name: String,
        /// Returns only once what it leaves is in the object store
        #[arg(long)]
        durable: bool,
    },
    /// Starts a stopped sandbox, or resumes a paused one
    Start { name: String },
    /// Saves a sandbox's processes, and frees its memory and CPU; a command, file call or visit wakes it
    Pause {
        name: String,
        /// Returns only once what it leaves is in the object store
        #[arg(long)]
        durable: bool,
    },
    /// Carries on from a pause
    Resume {
        name: String,
        /// Drops the saved processes, and starts afresh on its files
        #[arg(long)]
        files_only: bool,
    },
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
    /// What it may reach, read and write [default: nothing goes out]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    policy: Option<String>,
    /// Shows a data mount at a path, at its current pin or an older one; may be repeated
    #[arg(long, value_name = "MOUNT[@PIN]:PATH", value_parser = parse::mount)]
    mount: Vec<SandboxMount>,
    /// What isolates it: gvisor or firecracker [default: the tenant's, or else the mesh's]
    #[arg(long)]
    runtime: Option<Runtime>,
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
    /// Runs it only on hosts that have this label; may be repeated
    #[arg(long, value_name = "K=V", value_parser = parse::pair)]
    host_label: Vec<(String, String)>,
    #[command(flatten)]
    labels: NewLabels,
}

impl From<Settings> for Sandbox {
    fn from(settings: Settings) -> Self {
        Self {
            image: settings.image,
            volume: settings.volume.unwrap_or_default(),
            policy: settings.policy.unwrap_or_default(),
            runtime: settings.runtime.unwrap_or_default().into(),
            mounts: settings.mount,
            resources: Some(Resources {
                cpus: settings.cpus.unwrap_or_default(),
                memory_bytes: settings.memory.unwrap_or_default(),
                max_processes: settings.max_processes.unwrap_or_default(),
                disk_bytes: settings.disk.unwrap_or_default(),
                scratch_bytes: settings.scratch.unwrap_or_default(),
            }),
            env: settings.env.into_iter().collect(),
            host_labels: settings.host_label.into_iter().collect(),
            labels: settings.labels.into(),
            ..Default::default()
        }
    }
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out) = (context.client()?, context.out);
        match self {
            Self::Create { name, settings, lifecycle } => {
                let mut sandbox = settings.into();
                lifecycle.apply(&mut sandbox, None)?;
                out.changed("created sandbox", &client.create_sandbox(&name, sandbox).await?)
            }
            Self::Get { name } => out.show(&client.get_sandbox(&name).await?),
            Self::List(filter) => out.list(client.list_sandboxes(filter.into())).await,
            Self::Wait { wait, state } => {
                out.show(&client.wait_sandbox(&wait.name, &state, wait.timeout()).await?)
            }
            Self::Watch(watch) => watch.run(&client, out).await,
            Self::Update { name, policy, no_policy, edits, lifecycle } => {
                let old = client.get_sandbox(&name).await?;
                let mut sandbox = Sandbox { name, ..Default::default() };
                let mut fields = lifecycle.apply(&mut sandbox, old.snapshot_schedule)?;
                if policy.is_some() || no_policy {
                    sandbox.policy = policy.unwrap_or_default();
                    fields.push("policy");
                }
                if !edits.is_empty() {
                    sandbox.labels = edits.apply(old.labels);
                    fields.push("labels");
                }
                // A sandbox changes by itself, so only what builds on the old one may conflict.
                if fields.iter().any(|&field| matches!(field, "labels" | "snapshot_schedule")) {
                    sandbox.etag = context.etag(old.etag);
                }
                out.changed("updated sandbox", &client.update_sandbox(sandbox, &fields).await?)
            }
            Self::Stop { name, durable } => {
                let sandbox = match durable {
                    true => client.stop_sandbox_durably(&name).await?,
                    false => client.stop_sandbox(&name).await?,
                };
                out.changed("stopped sandbox", &sandbox)
            }
            Self::Start { name } => {
                out.changed("started sandbox", &client.start_sandbox(&name).await?)
            }
            Self::Pause { name, durable } => {
                let sandbox = match durable {
                    true => client.pause_sandbox_durably(&name).await?,
                    false => client.pause_sandbox(&name).await?,
                };
                out.changed("paused sandbox", &sandbox)
            }
            Self::Resume { name, files_only } => {
                let sandbox = match files_only {
                    true => client.resume_sandbox_files_only(&name).await?,
                    false => client.resume_sandbox(&name).await?,
                };
                out.changed("resumed sandbox", &sandbox)
            }
            Self::Delete { name, with_volume } => {
                client.delete_sandbox(&name, with_volume).await?;
                out.done("deleted sandbox", &name)
            }
        }
    }
}
