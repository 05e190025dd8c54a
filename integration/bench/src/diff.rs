//! Finding five changed files. They are changed anew for each sample, so each has their upload in it.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use berth_client::{DiffRequest, Snapshot, Volume};
use futures::TryStreamExt;
use tokio::process::Command;

use crate::{
    durable::save,
    files::{empty_volume, file_path, write_files},
    report::{Row, Target},
    rig::Rig,
    sample::{Samples, sized, timed},
};

/// A volume, and a durable snapshot of how it began.
struct Subject {
    volume: Volume,
    tree: PathBuf,
    start: Snapshot,
}

pub async fn five_files(rig: &Rig) -> Result<Vec<Row>> {
    let files = sized(200_000, 2000);
    let (large, small) = (Subject::new(rig, files).await?, Subject::new(rig, 1000).await?);
    rig.rest().await?;
    let (mut by_size, mut by_tool) = (Samples::default(), Samples::default());
    let berth = async || large.diff(rig).await;
    by_size.take(sized(20, 1), berth, async || small.diff(rig).await).await?;
    by_tool.take_uneven(sized(3, 1), sized(5, 1), berth, async || large.bare(rig).await).await?;
    let work = format!("Diff 5 changed files among {files}");
    Ok(vec![
        Row::time(&format!("{work}, beside 1000"), &by_size, Some(Target::RatioAtMost(2.0)))?,
        Row::time("The same, beside diff -rq", &by_tool, Some(Target::SpeedAtLeast(20.0)))?,
    ])
}

impl Subject {
    async fn new(rig: &Rig, files: usize) -> Result<Self> {
        let (volume, tree) = empty_volume(rig).await?;
        write_files(&tree, files)?;
        let start = save(&rig.client, &volume.name, &rig.name()).await?;
        Ok(Self { volume, tree, start })
    }

    async fn diff(&self, rig: &Rig) -> Result<Duration> {
        let line = format!("{:099}\n", rand::random::<u64>());
        (0..5).try_for_each(|n| fs::write(self.tree.join(file_path(n * 200)), &line))?;
        rig.flush()?;
        let (from, to) = (self.start.name.clone(), self.volume.name.clone());
        let request = DiffRequest { from, to, patch: true, ..Default::default() };
        let diff = async { rig.client.diff_with(request).await?.try_collect::<Vec<_>>().await };
        let (time, found) = timed(diff).await?;
        let all_new = found.iter().all(|change| change.patch.ends_with(line.as_bytes()));
        ensure!(found.len() == 5 && all_new, "the diff is wrong");
        Ok(time)
    }

    async fn bare(&self, rig: &Rig) -> Result<Duration> {
        let mut diff = Command::new("diff");
        diff.arg("-rq").arg(rig.tree("saved-volumes", &self.start.uid)).arg(&self.tree);
        let (time, output) = timed(diff.process_group(0).kill_on_drop(true).output()).await?;
        ensure!(output.stdout.split_inclusive(|&it| it == b'\n').count() == 5, "{output:?}");
        Ok(time)
    }
}
