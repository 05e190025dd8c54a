//! The Rust client for Berth.
//!
//! ```no_run
//! use berth_client::{Client, Labels, Sandbox, command};
//!
//! # async fn attempt() -> berth_client::Result<()> {
//! let berth = Client::from_env()?;
//! berth.create_sandbox("main", Sandbox { image: "debian".into(), ..Default::default() }).await?;
//! berth.run("main", command(["sh", "-c", "echo hello > note"])).await?;
//! berth.create_snapshot("main", "ready", Labels::new()).await?;
//! for child in berth.fork_sandbox("ready", "try", 3, Labels::new()).await?.sandboxes {
//!     let outcome = berth.run(&child.name, command(["cat", "note"])).await?;
//!     assert_eq!(outcome.stdout, b"hello\n");
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A call that fails for a transient reason or meets a rate limit is repeated, a change with the
//! same request id, so it takes effect once. Every error is a [`Fault`], whose [`Reason`] a program
//! can match.

mod admin;
mod audit;
mod call;
mod client;
mod diff;
mod download;
mod effects;
mod events;
mod execution;
mod files;
mod images;
mod input;
mod lint;
mod local;
mod manifests;
mod merge;
mod mounts;
mod policies;
mod port;
mod previews;
mod processes;
mod regions;
mod resolve;
mod resume;
mod sandboxes;
mod secrets;
mod sessions;
mod snapshots;
mod storage;
mod tls;
mod upload;
mod usage;
mod volumes;
mod wait;
mod watch;

pub use berth_api::{
    self, Fault, Reason,
    common::v1::{
        Durability, DurablePoint, MountDriver, Quota, Recovery, ReplicationRule, Residency,
        Resources, Runtime, SavedMemory, SnapshotSchedule,
    },
    file::v1::{FileEvent, FileInfo},
    limits::Labels,
    mount::v1::{Mount, Pin, Probe},
    policy::v1::{
        AuditEvent, CheckPolicyRequest, EditOptions, EditReview, Effect, Key, Policy, Preview,
        Region, Secret, Tenant, Workflow,
    },
    process::v1::{Command, Exit, Output, Process, TerminalSize},
    scheduler::v1::{
        ForkSandboxRequest, Host, RestoreSandboxRequest, Sandbox, SandboxEvent, SandboxMount,
    },
    snapshot::v1::{
        Change, CreateManifestRequest, DiffRequest, DiffResponse, Finding, Image, LintRequest,
        LintResponse, LintSummary, Manifest, MergeRequest, MergeResponse, RegistrySource, Snapshot,
    },
    volume::v1::{
        BeginSessionRequest, Briefing, Event as LogEvent, Promotion, Session, Step, Volume,
    },
};

pub use crate::{
    client::{Bearer, Client, Raw, Transport},
    execution::{Event, Execution, Outcome},
    files::Files,
    input::Input,
    port::Port,
    processes::{ProcessHandle, command},
    sandboxes::Memory,
    snapshots::SnapshotOptions,
    upload::Source,
    watch::Since,
};

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// Items that arrive over time. They are complete only if the stream ends without a fault.
pub type Items<T> = futures::stream::BoxStream<'static, Result<T>>;
