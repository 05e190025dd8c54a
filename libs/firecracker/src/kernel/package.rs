//! Getting at the files of a distribution's kernel. Nothing is installed.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};

const NEWEST: &str = "linux-image-cloud-amd64";

/// The directory that has the source's files, which may be in `work`.
pub fn open(source: Option<&Path>, work: &Path) -> Result<PathBuf> {
    let package = match source {
        Some(directory) if directory.is_dir() => return Ok(directory.into()),
        Some(package) => package.into(),
        None => download(work)?,
    };
    let tree = work.join("tree");
    run(Command::new("dpkg-deb").arg("--extract").arg(std::path::absolute(package)?).arg(&tree))?;
    Ok(tree)
}

/// The release of the one kernel in `tree`, its compressed image, and the directory of its modules.
pub fn find(tree: &Path) -> Result<(String, PathBuf, PathBuf)> {
    let boot = tree.join("boot");
    let names = fs::read_dir(&boot).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let releases = Vec::from_iter(
        names.filter_map(|it| Some(it.to_str()?.strip_prefix("vmlinuz-")?.to_owned())),
    );
    let release = match &releases[..] {
        [only] => only,
        [] => bail!(
            "it has no boot/vmlinuz-RELEASE: give a kernel's own package, and not one that only depends on it"
        ),
        several => bail!("it has several kernels ({}): give one's package", several.join(", ")),
    };
    let modules = ["usr/lib/modules", "lib/modules"].map(|place| tree.join(place).join(release));
    let modules = modules.into_iter().find(|directory| directory.is_dir());
    let modules = modules.with_context(|| format!("it has no lib/modules/{release}"))?;
    Ok((release.clone(), boot.join(format!("vmlinuz-{release}")), modules))
}

/// apt lists the newest version first, backports included, and checks what it fetches.
fn download(work: &Path) -> Result<PathBuf> {
    let described = run(Command::new("apt-cache").args(["show", "--all-versions", NEWEST]))?;
    let depends = described.lines().find_map(|line| line.strip_prefix("Depends: "));
    let package = depends.and_then(|list| list.split([' ', ',']).next());
    let package = package
        .with_context(|| format!("apt knows no {NEWEST}: run `apt-get update`, or give --from"))?;
    run(Command::new("apt-get").args(["download", package]).current_dir(work))?;
    Ok(fs::read_dir(work)?.next().context("apt fetched nothing")??.path())
}

fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output =
        command.env("LC_ALL", "C").output().with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
