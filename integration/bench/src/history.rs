//! Fork, exec and list on a host with a long history, beside a second mesh with a short one.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_api::snapshot::v1::ListSnapshotsRequest;
use berth_client::{Labels, Sandbox};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    files::empty_volume,
    report::{Row, Target},
    rig::{IMAGE, Rig},
    sample::{Samples, sized, timed},
};

const FEW: usize = 10;
const AT_ONCE: usize = 8;
const WORK: [&str; 3] = ["Fork a sandbox", "Exec true", "List ten snapshots"];

pub async fn snapshots(rig: &Rig) -> Result<Vec<Row>> {
    let count = sized(10_000, 20);
    let prepare = async |rig: &Rig, count| {
        let (volume, tree) = empty_volume(rig).await?;
        let take = async |number: usize| {
            fs::write(tree.join("number"), number.to_string())?;
            anyhow::Ok(
                rig.client
                    .create_snapshot(&volume.name, &rig.name(), Labels::new())
                    .await
                    .map(drop)?,
            )
        };
        stream::iter(0..count).map(take).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        Ok(volume.name)
    };
    compare(rig, count, &format!("among {count} snapshots"), prepare).await
}

/// Each generation adds a file, and outlives its parent.
pub async fn generations(rig: &Rig) -> Result<Vec<Row>> {
    let count = sized(1000, 20);
    let prepare = async |rig: &Rig, count| {
        let mut volume = empty_volume(rig).await?.0;
        for number in 0..count {
            fs::write(rig.tree("volumes", &volume.uid).join(format!("file-{number}")), "content")?;
            let child = rig.client.fork_volume(&volume.name, &rig.name(), <_>::default()).await?;
            rig.client.delete_volume(&volume.name).await?;
            volume = child;
        }
        for _ in 0..FEW {
            rig.client.create_snapshot(&volume.name, &rig.name(), Labels::new()).await?;
        }
        Ok(volume.name)
    };
    compare(rig, count, &format!("{count} generations deep"), prepare).await
}

/// `prepare` makes a history of some length, and gives the volume at its end.
async fn compare(
    short: &Rig,
    length: usize,
    what: &str,
    prepare: impl AsyncFn(&Rig, usize) -> Result<String>,
) -> Result<Vec<Row>> {
    let long = Rig::start(short.directory.path(), short.setup).await?;
    let start = async |rig: &Rig, length| {
        let volume = prepare(rig, length).await?;
        let settings = Sandbox { image: IMAGE.into(), volume, ..Default::default() };
        let sandbox = rig.client.create_sandbox(&rig.name(), settings).await?;
        rig.rest().await.map(|()| sandbox)
    };
    let sandboxes = [start(&long, length).await?, start(short, FEW).await?];
    let berth = async || turn(&long, &sandboxes[0]).await;
    let baseline = async || turn(short, &sandboxes[1]).await;
    let rows = Samples::take_several(sized(30, 1), berth, baseline).await?;
    long.stop()?;
    let target = Some(Target::RatioAtMost(1.5));
    WORK.iter()
        .zip(rows)
        .map(|(work, it)| Row::time(&format!("{work}, {what}"), &it, target))
        .collect()
}

async fn turn(rig: &Rig, sandbox: &Sandbox) -> Result<[Duration; 3]> {
    let (mark, name) = (rig.mark(sandbox).await?, rig.name());
    let exec = timed(rig.exec(sandbox, &["true"])).await?.0;
    let request = ListSnapshotsRequest { page_size: FEW.try_into()?, ..Default::default() };
    let (list, page) = timed(rig.client.raw().snapshots().list_snapshots(request)).await?;
    ensure!(page.into_inner().snapshots.len() == FEW, "the page is short");

    let (fork, forked) =
        timed(rig.client.fork_sandbox(&sandbox.name, &name, 0, Labels::new())).await?;
    let child = forked.sandboxes.first().context("the fork made no child")?;
    ensure!(rig.exec(child, &["cat", "mark"]).await? == mark, "{} is stale", child.name);
    rig.client.stop_sandbox(&child.name).await?;
    rig.calm().await.map(|()| [fork, exec, list])
}
