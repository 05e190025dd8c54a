//! Everyday work on real code, beside the same under bare runsc. The repository is this machine's
//! Python library, which also runs from there, and the tests are its doctests.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use berth_client::Sandbox;

use crate::{
    files::empty_volume,
    program::output,
    report::{Row, Target},
    rig::Rig,
    sample::{Samples, sized, timed},
    toolbox::Toolbox,
};

const PYTHON: &str = "/usr/bin/python3";
const GIT: &str = "/usr/bin/git";
/// Each is long enough to hide that `runsc exec` is slow to start.
const STATUS: &str =
    "for _ in 0 1 2 3 4 5 6 7 8 9; do /usr/bin/git status --porcelain || exit; done";
const TEST: &str = "cd lib/* && export PYTHONHOME=/workspace && for module in difflib pickletools statistics; do \
    /usr/bin/python3 -m doctest $module.py || exit; done";

pub async fn work(rig: &Rig) -> Result<Vec<Row>> {
    let tools = Toolbox::new(rig)?;
    [GIT, PYTHON].into_iter().try_for_each(|program| tools.program(program))?;
    let (settings, (volume, tree)) = (tools.import().await?, empty_volume(rig).await?);
    let files = commit_library(&tree)?;
    let copy = rig.subvolume(Some(&tree), false)?;
    let sandbox = Sandbox { volume: volume.name, ..settings };
    let sandbox = rig.client.create_sandbox(&rig.name(), sandbox).await?;
    let image = rig.client.get_image(&sandbox.image).await?.uid;
    let container = rig.container_with(&image, &sandbox, &["sleep", "86400"], copy)?;
    container.start()?;
    rig.rest().await?;

    let mut rows = Vec::new();
    let status = format!("git status ten times, on {files} files");
    for (work, script) in [(&*status, STATUS), ("Run three modules' tests", TEST)] {
        let program = ["sh", "-c", script];
        let silent = |(time, said): (_, String)| {
            ensure!(said.is_empty(), "{script} said {said}");
            Ok(time)
        };
        let berth = async || silent(timed(rig.exec(&sandbox, &program)).await?);
        let baseline = async || silent(timed(async { container.exec(&program) }).await?);
        let mut samples = Samples::default();
        samples.take(sized(15, 1), berth, baseline).await?;
        rows.push(Row::time(work, &samples, Some(Target::RatioAtMost(1.05)))?);
    }
    Ok(rows)
}

/// Returns how many files the commit has.
fn commit_library(tree: &Path) -> Result<usize> {
    let ask = "import sysconfig; print(sysconfig.get_path('stdlib'), end='')";
    let library = output(Command::new(PYTHON).args(["-I", "-c", ask]))?;
    let name = Path::new(&library).file_name().context("Python has no library")?;
    fs::create_dir(tree.join("lib"))?;
    output(Command::new("cp").args(["-a", &library]).arg(tree.join("lib").join(name)))?;
    fs::write(tree.join(".gitignore"), "__pycache__\n")?;
    let git = |arguments: &[&str]| {
        let author = ["-c", "user.name=Berth", "-c", "user.email=bench@berth.invalid"];
        let mut git = Command::new(GIT);
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(tree);
        output(git.args(author).args(arguments))
    };
    git(&["init"])?;
    git(&["add", "."])?;
    git(&["commit", "--message=Add the library"])?;
    Ok(git(&["ls-files"])?.lines().count())
}
