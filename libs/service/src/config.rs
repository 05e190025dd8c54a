//! Settings that every service takes, as flags or `BERTH_*` variables. Secrets come from variables
//! alone, since any user of a machine can read a command line.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use clap::{Args, Command, Parser, ValueEnum, error::ContextKind};
use http::Uri;
use secrecy::SecretString;

#[derive(Args, Clone, Debug)]
#[command(
    after_help = "Without --tls-dir, BERTH_MESH_TOKEN must hold the secret that the mesh's processes share."
)]
pub struct Options {
    /// Where to serve gRPC.
    #[arg(long, env = "BERTH_LISTEN")]
    pub listen: SocketAddr,
    /// Where to serve Prometheus metrics, at /metrics.
    #[arg(long, env = "BERTH_METRICS_LISTEN")]
    pub metrics_listen: Option<SocketAddr>,
    /// A directory with ca.pem, cert.pem and key.pem, for mutual TLS with the rest of the mesh.
    #[arg(long, env = "BERTH_TLS_DIR")]
    pub tls_dir: Option<PathBuf>,
    /// For the gateway: a directory with the cert.pem and key.pem of its public ports.
    #[arg(long, env = "BERTH_PUBLIC_TLS_DIR")]
    pub public_tls_dir: Option<PathBuf>,
    /// The OTLP/gRPC collector to send traces to.
    #[arg(long, env = "BERTH_OTLP_ENDPOINT")]
    pub otlp_endpoint: Option<Uri>,
    /// What to log, such as `debug` or `info,berth_volume=debug`.
    #[arg(long, env = "BERTH_LOG", default_value = "info")]
    pub log: String,
    /// How to write logs to standard error.
    #[arg(long, env = "BERTH_LOG_FORMAT", default_value = "json")]
    pub log_format: LogFormat,
    /// How long calls in progress get to finish at shutdown. Reconcilers finish what is cut off.
    #[arg(long, env = "BERTH_SHUTDOWN_GRACE", default_value = "5s", value_parser = humantime::parse_duration)]
    pub shutdown_grace: Duration,
    /// The policy service. This and the next four take one URL, or one for each replica.
    #[arg(
        long,
        env = "BERTH_POLICY_URL",
        value_delimiter = ',',
        default_value = "http://127.0.0.1:7701"
    )]
    pub policy_url: Vec<Uri>,
    /// The scheduler.
    #[arg(
        long,
        env = "BERTH_SCHEDULER_URL",
        value_delimiter = ',',
        default_value = "http://127.0.0.1:7702"
    )]
    pub scheduler_url: Vec<Uri>,
    /// The volume service.
    #[arg(
        long,
        env = "BERTH_VOLUME_URL",
        value_delimiter = ',',
        default_value = "http://127.0.0.1:7703"
    )]
    pub volume_url: Vec<Uri>,
    /// The snapshot service.
    #[arg(
        long,
        env = "BERTH_SNAPSHOT_URL",
        value_delimiter = ',',
        default_value = "http://127.0.0.1:7704"
    )]
    pub snapshot_url: Vec<Uri>,
    /// The data-mount service.
    #[arg(
        long,
        env = "BERTH_DATA_MOUNT_URL",
        value_delimiter = ',',
        default_value = "http://127.0.0.1:7705"
    )]
    pub data_mount_url: Vec<Uri>,
}

#[derive(ValueEnum, Clone, Copy, Debug)]
pub enum LogFormat {
    Json,
    Text,
}

/// Ends the process for wrong arguments. clap names a flag even if the value came from its variable, so
/// this adds that.
pub fn refuse_arguments(command: &Command, error: &clap::Error) -> ! {
    error.print().ok();
    let flags = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    for argument in command.get_arguments() {
        if let (Some(flag), Some(variable)) = (argument.get_long(), argument.get_env())
            && flags.contains(&format!("--{flag} "))
        {
            eprintln!("--{flag} is also {}.", variable.display());
        }
    }
    std::process::exit(error.exit_code())
}

/// A process's arguments, for one that has no tables.
pub fn arguments<A: Parser>() -> A {
    A::try_parse().unwrap_or_else(|error| refuse_arguments(&A::command(), &error))
}

/// Reads a variable that holds a secret of at least `shortest` bytes.
pub fn secret_from_env(name: &str, shortest: usize) -> anyhow::Result<SecretString> {
    // `VarError` would print a value that is not Unicode.
    let value = std::env::var(name).ok().with_context(|| format!("{name} is not set"))?;
    let value = value.trim();
    ensure!(value.len() >= shortest, "{name} must have at least {shortest} characters");
    Ok(value.into())
}

/// Reads `KEY=VALUE`.
pub fn parse_label(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
