use std::{ffi::OsString, os::unix::ffi::OsStrExt};

use anyhow::Result;
use berth_client::{FileEvent, FileInfo};
use clap::{Args, Subcommand};

use crate::{
    context::Context,
    output::{
        Resource,
        text::{escape, word},
    },
    parse, stdio,
};

#[derive(Subcommand)]
pub enum Command {
    /// Writes a file's bytes to standard output
    Read {
        #[command(flatten)]
        at: Place,
        /// The first byte
        #[arg(long, value_name = "N", default_value_t = 0)]
        offset: u64,
        /// At most this many bytes
        #[arg(long, value_name = "SIZE", value_parser = parse::size)]
        limit: Option<u64>,
    },
    /// Makes or replaces a file with standard input, all at once
    Write {
        #[command(flatten)]
        at: Place,
        /// Its permissions, in octal [default: those of the old file, or 644]
        #[arg(long, value_parser = parse::mode)]
        mode: Option<u32>,
    },
    /// Describes a path
    Stat {
        #[command(flatten)]
        at: Place,
        /// Describes what a symbolic link points to
        #[arg(long)]
        follow: bool,
    },
    /// Lists a directory
    List {
        sandbox: String,
        #[arg(default_value = "/workspace")]
        path: OsString,
    },
    /// Makes a directory and any missing parents
    Mkdir {
        #[command(flatten)]
        at: Place,
        /// Its permissions, in octal [default: 755]
        #[arg(long, value_parser = parse::mode)]
        mode: Option<u32>,
    },
    /// Renames a file or directory, within one filesystem
    Move {
        #[command(flatten)]
        at: Place,
        target: OsString,
        /// Replaces what is at TARGET
        #[arg(long)]
        overwrite: bool,
    },
    /// Removes a file, a link or an empty directory
    Remove {
        #[command(flatten)]
        at: Place,
        /// Removes a directory with all that is in it
        #[arg(long, short)]
        recursive: bool,
    },
    /// Prints changes as they happen, from the line `watching` on
    Watch {
        sandbox: String,
        #[arg(default_value = "/workspace")]
        path: OsString,
        /// Watches the directories below it too
        #[arg(long, short)]
        recursive: bool,
    },
}

#[derive(Args)]
pub struct Place {
    sandbox: String,
    /// Absolute, or relative to /workspace
    path: OsString,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out) = (context.client()?, context.out);
        let quietly = |info: FileInfo| out.quiet(FileInfo::MESSAGE, &info);
        match self {
            Self::Read { at: Place { sandbox, path }, offset, limit } => {
                let (files, limit) = (client.files(&sandbox), limit.unwrap_or_default());
                stdio::write_download(files.read_range(path.as_bytes(), offset, limit).await?).await
            }
            Self::Write { at: Place { sandbox, path }, mode } => {
                quietly(client.files(&sandbox).write(path.as_bytes(), stdio::input(), mode).await?)
            }
            Self::Stat { at: Place { sandbox, path }, follow } => {
                out.show(&client.files(&sandbox).stat(path.as_bytes(), follow).await?)
            }
            Self::List { sandbox, path } => {
                out.list(client.files(&sandbox).list(path.as_bytes())).await
            }
            Self::Mkdir { at: Place { sandbox, path }, mode } => {
                quietly(client.files(&sandbox).make_directory(path.as_bytes(), mode).await?)
            }
            Self::Move { at: Place { sandbox, path }, target, overwrite } => {
                let files = client.files(&sandbox);
                quietly(files.rename(path.as_bytes(), target.as_bytes(), overwrite).await?)
            }
            Self::Remove { at: Place { sandbox, path }, recursive } => {
                client.files(&sandbox).remove(path.as_bytes(), recursive).await?;
                out.empty()
            }
            Self::Watch { sandbox, path, recursive } => {
                let events = client.files(&sandbox).watch(path.as_bytes(), recursive).await?;
                out.stream("file.v1.FileEvent", events, line).await
            }
        }
    }
}

fn line(event: &FileEvent) -> String {
    format!("{} {}", word(event.kind().as_str_name()), escape(&event.path))
}
