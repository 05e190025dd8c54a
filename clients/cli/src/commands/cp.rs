use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result, bail, ensure};
use berth_api::{
    Reason,
    file::v1::{WriteTreeResponse, file_info::Kind},
    name::id_of,
};
use berth_client::{FileInfo, Files, Source};
use clap::Args;
use walkdir::WalkDir;

use crate::{
    context::Context,
    exit,
    location::{Location, Shape, bytes, destination},
    output::{Printer, Progress, Resource},
    signals::Signals,
};

const TREE_REPLY: &str = "file.v1.WriteTreeResponse";

#[derive(Args)]
pub struct Copy {
    /// A local path or SANDBOX:PATH; DIR/. means the directory's contents
    source: Location,
    /// A local path or SANDBOX:PATH; the copy goes inside a directory that exists
    target: Location,
}

impl Copy {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        // Caught so that a download that is interrupted removes what it had staged.
        let mut signals = Signals::catch()?;
        tokio::select! {
            copied = self.copy(context) => copied.map(|()| ExitCode::SUCCESS),
            signal = signals.next() => Ok(exit::of_signal(signal).into()),
        }
    }

    async fn copy(&self, context: &Context) -> Result<()> {
        let (source, target) = (&*self.source.path, &*self.target.path);
        let (client, out) = (context.client()?, context.out);
        match (&self.source.sandbox, &self.target.sandbox) {
            (None, Some(to)) => upload(source, &client.files(to), target, out).await,
            (Some(from), None) => download(&client.files(from), source, target, out).await,
            (Some(from), Some(to)) => {
                let same = id_of(from) == id_of(to);
                transfer(&client.files(from), source, &client.files(to), target, same, out).await
            }
            (None, None) => bail!(Reason::InvalidArgument.because("one side must be SANDBOX:PATH")),
        }
    }
}

async fn upload(source: &Path, to: &Files, target: &Path, out: Printer) -> Result<()> {
    let metadata = fs::metadata(source).with_context(|| source.display().to_string())?;
    let shape = Shape::of(metadata.is_dir());
    let target = remote_destination(source, shape, to, target).await?;
    let progress = Progress::start(local_size(source.into())).await;
    let content = match shape {
        Shape::File => Source::file(source),
        Shape::Directory => Source::directory(source),
    };
    // A pipe's mode says nothing about its content.
    let mode = metadata.is_file().then(|| metadata.permissions().mode());
    write(to, &target, shape, content, mode, progress, out).await
}

async fn transfer(
    from: &Files,
    source: &Path,
    to: &Files,
    target: &Path,
    same: bool,
    out: Printer,
) -> Result<()> {
    let (info, shape) = stat(from, source).await?;
    let target = remote_destination(source, shape, to, target).await?;
    let absolute = |path| Path::new("/workspace").join(path);
    let inside =
        absolute(&*target).strip_prefix(absolute(source)).is_ok_and(|rest| !rest.starts_with(".."));
    let problem = format!("{} cannot be copied into itself", source.display());
    ensure!(!(same && inside), Reason::InvalidArgument.because(problem));
    let progress = Progress::start(async { from.total_size(bytes(source)).await.ok() }).await;
    let content = match shape {
        Shape::File => from.read(bytes(source)).await?,
        Shape::Directory => from.read_tree(bytes(source)).await?,
    };
    write(to, &target, shape, Source::stream(content), Some(info.mode), progress, out).await
}

async fn download(from: &Files, source: &Path, target: &Path, out: Printer) -> Result<()> {
    let (info, shape) = stat(from, source).await?;
    let found = match fs::metadata(target) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        found => Some(Shape::of(found.with_context(|| target.display().to_string())?.is_dir())),
    };
    // A directory that the user named may be a link. Nothing below it is followed.
    let target = if found == Some(Shape::Directory) { &fs::canonicalize(target)? } else { target };
    let (target, path) = (destination(source, shape, target, found)?, bytes(source));
    let progress = Progress::start(async { from.total_size(path).await.ok() }).await;
    match shape {
        Shape::File => {
            from.download_file(path, &target, info.mode, progress.reporter()).await?;
            drop(progress);
            out.quiet(FileInfo::MESSAGE, &info)
        }
        Shape::Directory => {
            let entries = from.download_tree(path, &target, progress.reporter()).await?;
            drop(progress);
            out.quiet(TREE_REPLY, &WriteTreeResponse { entries })
        }
    }
}

async fn write(
    to: &Files,
    target: &Path,
    shape: Shape,
    content: Source,
    mode: Option<u32>,
    progress: Progress,
    out: Printer,
) -> Result<()> {
    let content = content.with_progress(progress.reporter());
    match shape {
        Shape::File => {
            let info = to.write(bytes(target), content, mode.map(|mode| mode & 0o777)).await?;
            drop(progress);
            out.quiet(FileInfo::MESSAGE, &info)
        }
        Shape::Directory => {
            let entries = to.write_tree(bytes(target), content).await?;
            drop(progress);
            out.quiet(TREE_REPLY, &WriteTreeResponse { entries })
        }
    }
}

async fn stat(files: &Files, path: &Path) -> berth_client::Result<(FileInfo, Shape)> {
    let info = files.stat(bytes(path), true).await?;
    let shape = Shape::of(info.kind() == Kind::Directory);
    Ok((info, shape))
}

async fn remote_destination(
    source: &Path,
    shape: Shape,
    to: &Files,
    target: &Path,
) -> Result<PathBuf> {
    let found = match stat(to, target).await {
        Err(fault) if fault.reason == Reason::FileNotFound => None,
        found => Some(found?.1),
    };
    Ok(destination(source, shape, target, found)?)
}

async fn local_size(path: PathBuf) -> Option<u64> {
    let sum = move || {
        let entries =
            WalkDir::new(path).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
        entries.filter(|entry| entry.is_file()).map(|file| file.len()).sum()
    };
    tokio::task::spawn_blocking(sum).await.ok().filter(|&total| total > 0)
}
