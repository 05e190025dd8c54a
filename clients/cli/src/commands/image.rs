use std::{
    fs,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use berth_api::Fault;
use berth_client::{Client, Image, RegistrySource, Source};
use clap::{Args, Subcommand};

use super::{
    labels::{Filter, NewLabels},
    upload::{OnFailure, Upload},
    wait::Wait,
};
use crate::{context::Context, output::Progress, stdio};

const ARCHIVE_ENDINGS: &[&str] =
    &["tar", "gz", "tgz", "zst", "zstd", "tzst", "xz", "txz", "bz2", "zip", "oci"];

#[derive(Subcommand)]
pub enum Command {
    /// Makes an image from an archive or a registry
    Import(Import),
    /// Shows an image
    Get { name: String },
    /// Shows an image once it is in the object store
    Wait(Wait),
    /// Lists images
    List(Filter),
    /// Deletes an image; what was made from it stays whole
    Delete { name: String },
}

#[derive(Args)]
pub struct Import {
    name: String,
    /// A root tarball, a `docker save` or OCI archive, `-` for standard input, or a registry reference
    source: PathBuf,
    /// The user at the registry
    #[arg(long, requires = "password_stdin")]
    username: Option<String>,
    /// Reads that user's password from standard input
    #[arg(long, requires = "username")]
    password_stdin: bool,
    /// Returns only once it is in the object store
    #[arg(long)]
    durable: bool,
    #[command(flatten)]
    labels: NewLabels,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out) = (context.client()?, context.out);
        match self {
            Self::Import(import) => {
                let durable = import.durable;
                let mut image = import.run(&client).await?;
                if durable {
                    let (upload, call) =
                        (Upload::Image(&image.name), client.wait_image(&image.name));
                    image = upload.follow(context, &client, OnFailure::Fail, call).await?;
                }
                out.changed("imported image", &image)
            }
            Self::Wait(wait) => {
                let call = client.wait_image_with(&wait.name, wait.timeout());
                let upload = Upload::Image(&wait.name);
                out.show(&upload.follow(context, &client, OnFailure::Remark, call).await?)
            }
            Self::Get { name } => out.show(&client.get_image(&name).await?),
            Self::List(filter) => out.list(client.list_images(filter.into())).await,
            Self::Delete { name } => {
                client.delete_image(&name).await?;
                out.done("deleted image", &name)
            }
        }
    }
}

impl Import {
    async fn run(self, client: &Client) -> Result<Image> {
        let Self { name, source, username, password_stdin, labels, .. } = self;
        let refuse =
            |problem: &str| Fault::invalid("source", format!("{} {problem}", source.display()));
        let (archive, length) = if source == Path::new("-") {
            ensure!(!io::stdin().is_terminal(), refuse("is a terminal: pipe an archive in"));
            (stdio::input(), None)
        } else if let Some(reference) = reference(&source) {
            let source = RegistrySource {
                reference: reference.into(),
                username: username.unwrap_or_default(),
                password: if password_stdin { stdio::read_secret()? } else { String::new() },
            };
            return Ok(client.pull_image(&name, source, labels.into()).await?);
        } else {
            let metadata = fs::metadata(&source).with_context(|| source.display().to_string())?;
            ensure!(
                !metadata.is_dir(),
                refuse("is a directory: pack it with tar, or give a registry reference its tag")
            );
            (Source::file(&source), metadata.is_file().then_some(metadata.len()))
        };
        ensure!(!password_stdin, refuse("is an archive, and --username is for a registry"));
        let progress = Progress::start(async { length }).await;
        Ok(client
            .import_image(&name, archive.with_progress(progress.reporter()), labels.into())
            .await?)
    }
}

/// `source` as a registry reference, unless it is a file or looks meant as one. A mistyped path
/// must not be sent to a registry, where a stranger may own that name.
fn reference(source: &Path) -> Option<&str> {
    let text = source.to_str()?;
    let ending = source.extension().and_then(|ending| ending.to_str()).unwrap_or_default();
    let tagged = source.file_name()?.to_str()?.contains([':', '@']);
    let path_like = !text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '[')
        || text.ends_with('/')
        || text.contains([' ', '\\'])
        || ARCHIVE_ENDINGS.iter().any(|known| known.eq_ignore_ascii_case(ending))
        || (!tagged && source.parent().is_some_and(Path::is_dir));
    (!path_like && source.symlink_metadata().is_err()).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_looks_like_a_file_never_goes_to_a_registry() {
        // Tests run in the crate's directory, which has `Cargo.toml` and `src`.
        let files = [
            "Cargo.toml",
            "src/root",
            "./root",
            "/root",
            "~/root",
            "root.tar",
            "out/root.TAR.GZ",
            "my root",
            "",
        ];
        for file in files {
            assert_eq!(reference(file.as_ref()), None, "{file}");
        }
        for text in
            ["debian", "python:3.13", "src/base:1", "localhost:5000/a/b", "a.test/b@sha256:00"]
        {
            assert_eq!(reference(text.as_ref()), Some(text));
        }
    }
}
