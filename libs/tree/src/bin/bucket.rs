//! Reads a bucket with nothing but the store's settings and the master key.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use berth_tree::{Archive, Bucket, Error, MasterKeys, Progress, Record};
use clap::{Parser, Subcommand};
use tokio::runtime::Handle;
use uuid::Uuid;

/// Reads Berth's durable files straight from a bucket. It needs no service or database, and
/// writes nothing to the bucket.
///
/// The master key comes from BERTH_MASTER_KEY, and earlier ones from BERTH_OLD_MASTER_KEYS.
#[derive(Parser)]
#[command(name = "berth-bucket", version)]
struct Arguments {
    #[command(flatten)]
    store: berth_objects::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print a line for each image, snapshot and point: tenant, uid, kind, time, trees and name
    List {
        /// Only those of the tenant with this uid
        tenant: Option<Uuid>,
    },
    /// Write one tree into a directory. Setting owners and making devices needs root
    Extract {
        /// The tenant's uid, as `list` shows it
        tenant: Uuid,
        /// The uid of the image, snapshot or point
        uid: Uuid,
        /// Which of its trees
        tree: String,
        /// Must be empty or not exist. It gets a guest's setuid files and devices as they were,
        /// so put it where no other user can reach it
        directory: PathBuf,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let masters = MasterKeys::from_env()?.context("set BERTH_MASTER_KEY")?;
    let store = arguments.store.open().await?;
    let bucket = Bucket::new(store.context("set BERTH_OBJECT_STORE or --object-store")?, masters);
    match arguments.command {
        Command::List { tenant } => list(&bucket, tenant).await,
        Command::Extract { tenant, uid, tree, directory } => {
            extract(&archive(&bucket, tenant).await?, uid, &tree, &directory).await
        }
    }
}

async fn archive(bucket: &Bucket, tenant: Uuid) -> Result<Archive> {
    bucket.existing(tenant).await?.with_context(|| format!("the bucket has no tenant {tenant}"))
}

/// One bad key or record does not hide the others.
async fn list(bucket: &Bucket, only: Option<Uuid>) -> Result<()> {
    let tenants = match only {
        Some(tenant) => vec![tenant],
        None => bucket.tenants().await?,
    };
    ensure!(!tenants.is_empty(), "the store has no tenants: check its bucket and prefix");
    let mut unreadable = 0;
    let mut complain = |error: anyhow::Error| match error.downcast_ref() {
        Some(Error::Damaged(_) | Error::Key(_)) => {
            eprintln!("{error}");
            unreadable += 1;
            Ok(())
        }
        _ => Err(error),
    };
    for tenant in tenants {
        let archive = match archive(bucket, tenant).await {
            Ok(archive) => archive,
            Err(error) => {
                complain(error)?;
                continue;
            }
        };
        for uid in archive.record_uids().await? {
            match archive.record(uid).await {
                Ok(Some(record)) => match writeln!(io::stdout(), "{tenant}\t{}", line(&record)) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                    written => written?,
                },
                Ok(None) => {}
                Err(error) => complain(error.into())?,
            }
        }
    }
    ensure!(unreadable == 0, "{unreadable} of the keys and records could not be read");
    Ok(())
}

fn line(record: &Record) -> String {
    // The formatter takes only the years from 1970 to 9999.
    let last = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    let time = humantime::format_rfc3339_seconds(record.time.clamp(SystemTime::UNIX_EPOCH, last));
    let (kind, name) = (record.kind.escape_debug(), record.name.escape_debug());
    format!("{}\t{kind}\t{time}\t{}\t{name}", record.uid, trees(record))
}

fn trees(record: &Record) -> String {
    record.trees.keys().map(|name| name.escape_debug().to_string()).collect::<Vec<_>>().join(",")
}

async fn extract(archive: &Archive, uid: Uuid, tree: &str, directory: &Path) -> Result<()> {
    let record = archive.record(uid).await?;
    let record = record.with_context(|| format!("the tenant has no record {uid}"))?;
    let Some(root) = record.trees.get(tree) else {
        bail!("{uid} has no tree {tree:?}; it has: {}", trees(&record));
    };
    let names = fs::create_dir_all(directory).and_then(|()| fs::read_dir(directory));
    let mut names = names.with_context(|| format!("cannot use {}", directory.display()))?;
    ensure!(names.next().is_none(), "{} is not empty", directory.display());
    let restore =
        || archive.restore(&Handle::current(), root, directory, None, &Progress::default());
    tokio::task::block_in_place(restore)
        .with_context(|| format!("{} is incomplete", directory.display()))
}
