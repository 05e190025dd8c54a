//! A value that is made from the files of a directory, and made again when they change.
//!
//! The files are taken all together or not at all, and only once two looks have found them the
//! same. Until then, and for as long as they are unusable, the last good value stays in force.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::sync::watch;

/// Polled, since a notice would be missed when Kubernetes swaps a link or the directory is remote.
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub(super) type Watched<T> = watch::Receiver<Arc<T>>;

/// `make` gets the files' contents, and the value in force if there is one. The watching ends when
/// the last receiver is dropped.
pub(super) fn watch<T: Send + Sync + 'static, const N: usize>(
    directory: &Path,
    names: [&'static str; N],
    make: impl Fn(&[Vec<u8>; N], Option<&T>) -> Result<T> + Send + 'static,
) -> Result<Watched<T>> {
    let first = read(directory, names).and_then(|files| Ok((make(&files, None)?, files)));
    let (value, mut in_force) =
        first.with_context(|| format!("cannot use the certificates in {}", directory.display()))?;
    let (sender, receiver) = watch::channel(Arc::new(value));
    let directory = PathBuf::from(directory);
    tokio::spawn(async move {
        let (mut seen, mut complaint) = (None, None);
        while !sender.is_closed() {
            tokio::time::sleep(LOOK_EVERY).await;
            let path = directory.clone();
            let Ok(files) = tokio::task::spawn_blocking(move || read(&path, names)).await else {
                return;
            };
            if files.is_err() {
                seen = None;
            }
            let outcome = files.and_then(|files| {
                let settled = seen.replace(files.clone()).as_ref() == Some(&files);
                if settled && files != in_force {
                    let current = sender.borrow().clone();
                    sender.send_replace(Arc::new(make(&files, Some(&*current))?));
                    in_force = files;
                    tracing::info!(directory = %directory.display(), "certificates were reloaded");
                }
                Ok(())
            });
            let problem = outcome.err().map(|error| format!("{error:#}"));
            // An error may give the time of day, and so differ at each look.
            if let Some(error) = problem.as_ref().filter(|_| complaint.as_ref() != Some(&seen)) {
                let directory = directory.display();
                tracing::warn!(%directory, %error, "the old certificates stay in force");
            }
            complaint = problem.map(|_| seen.clone());
        }
    });
    Ok(receiver)
}

fn read<const N: usize>(directory: &Path, names: [&str; N]) -> Result<[Vec<u8>; N]> {
    let mut files = [const { Vec::new() }; N];
    for (file, name) in files.iter_mut().zip(names) {
        *file = fs::read(directory.join(name)).with_context(|| format!("cannot read {name}"))?;
    }
    Ok(files)
}
