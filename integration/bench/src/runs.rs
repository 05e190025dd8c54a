//! Merges, sessions and the event log. Each is measured at a large size, beside itself at a small one.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_client::{Labels, Sandbox, Volume};
use futures::TryStreamExt;

use crate::{
    files::{empty_volume, file_path, write_files},
    report::{Row, Target},
    rig::{IMAGE, Rig, Setup},
    sample::{Samples, sized, timed},
};

const TWICE: Option<Target> = Some(Target::RatioAtMost(2.0));
const EXECS: usize = 50;
const TAIL: u32 = 10;

async fn sandbox_with_files(rig: &Rig, files: usize) -> Result<Sandbox> {
    let (volume, tree) = empty_volume(rig).await?;
    write_files(&tree, files)?;
    let settings = Sandbox { image: IMAGE.into(), volume: volume.name, ..Default::default() };
    Ok(rig.client.create_sandbox(&rig.name(), settings).await?)
}

/// Returns the line that each file now has.
async fn change_five(rig: &Rig, sandbox: &Sandbox) -> Result<String> {
    let line = format!("{:099}", rand::random::<u64>());
    let paths = Vec::from_iter((0..5).map(|n| file_path(n * 200))).join(" ");
    rig.exec(sandbox, &["sh", "-c", &format!("echo {line} | tee {paths}")]).await?;
    rig.flush().map(|()| line)
}

pub async fn merge(rig: &Rig) -> Result<Vec<Row>> {
    let pair = async |files| {
        let target = sandbox_with_files(rig, files).await?;
        let fork = rig.client.fork_sandbox(&target.name, &rig.name(), 0, Labels::new()).await?;
        anyhow::Ok([fork.sandboxes[0].clone(), target])
    };
    let merge = async |[from, into]: &[Sandbox; 2]| {
        let line = change_five(rig, from).await?;
        let (time, merged) = timed(rig.client.merge(&from.name, &into.name)).await?;
        let found = rig.exec(into, &["cat", &file_path(800)]).await?;
        ensure!(merged.change_count == 5 && found.trim() == line, "the merge is wrong");
        rig.client.wait_snapshot_with(&merged.before, true, None).await?;
        Ok(time)
    };
    let files = sized(200_000, 2000);
    let (large, small, mut samples) = (pair(files).await?, pair(1000).await?, Samples::default());
    samples.take(sized(20, 1), async || merge(&large).await, async || merge(&small).await).await?;
    let work = format!("Merge 5 changed files among {files} into a running sandbox, beside 1000");
    Ok(vec![Row::time(&work, &samples, TWICE)?])
}

pub async fn begin(rig: &Rig) -> Result<Vec<Row>> {
    let client = &rig.client;
    let session = async |sandbox: &Sandbox, drift: usize| {
        let (time, briefing) = timed(client.begin_session(&sandbox.name)).await?;
        ensure!(briefing.drift.unwrap_or_default().paths.len() == drift, "the briefing is wrong");
        client.ack_session(&sandbox.name, "", &briefing.handoff_digest).await?;
        client.end_session(&sandbox.name, "").await?;
        anyhow::Ok(time)
    };
    let begin = async |sandbox: &Sandbox| {
        rig.exec(sandbox, &["sh", "-c", "echo more >> PROGRESS.md; sleep 0.02"]).await?;
        change_five(rig, sandbox).await?;
        session(sandbox, 5).await
    };
    let files = sized(200_000, 2000);
    let (large, small) =
        (sandbox_with_files(rig, files).await?, sandbox_with_files(rig, 1000).await?);
    // The first uploads everything.
    session(&large, 0).await?;
    session(&small, 0).await?;
    let mut samples = Samples::default();
    samples.take(sized(20, 1), async || begin(&large).await, async || begin(&small).await).await?;
    let work = format!("Begin a session with 5 changed files among {files}, beside 1000");
    Ok(vec![Row::time(&work, &samples, TWICE)?])
}

/// A sample is the mean of a run of execs, and has the storing of their events in it.
pub async fn logging(rig: &Rig) -> Result<Vec<Row>> {
    let silent = Rig::start(rig.directory.path(), Setup { logging: false, ..rig.setup }).await?;
    let run = async |on: &Rig, sandbox: &Sandbox| {
        let work = async {
            for _ in 0..EXECS {
                on.exec(sandbox, &["true"]).await?;
            }
            anyhow::Ok(on.client.events(&sandbox.volume, 1).try_next().await?)
        };
        let (time, last) = timed(work).await?;
        ensure!(last.is_some() == on.setup.logging, "the log is wrong");
        Ok(time / EXECS as u32)
    };
    let (logged, unlogged, mut samples) =
        (rig.sandbox().await?, silent.sandbox().await?, Samples::default());
    samples
        .take(
            sized(40, 1),
            async || run(rig, &logged).await,
            async || run(&silent, &unlogged).await,
        )
        .await?;
    silent.stop()?;
    Ok(vec![Row::time(
        "Exec true, beside a mesh that logs nothing",
        &samples,
        Some(Target::RatioAtMost(1.1)),
    )?])
}

pub async fn million(rig: &Rig) -> Result<Vec<Row>> {
    let (client, events) = (&rig.client, sized(1_000_000, 10_000));
    let with_events = async |count: usize| {
        let volume = empty_volume(rig).await?.0;
        client.add_note(&volume.name, "One of many.").await?;
        // Through the API they would take an hour. These are copies, appended as any event is.
        let fill = format!(
            "SET search_path = volume;
             SELECT append_events(log_uid, array_agg(gen_random_uuid()), array_agg(body))
             FROM events, generate_series(2, {count}) WHERE log_uid = '{}' GROUP BY log_uid",
            volume.uid
        );
        rig.sql(&fill)?;
        anyhow::Ok(volume)
    };
    let append_and_tail = async |volume: &Volume| -> Result<[Duration; 2]> {
        let (append, note) = timed(client.add_note(&volume.name, "One more.")).await?;
        let (tail, last) = timed(client.events(&volume.name, TAIL).try_collect::<Vec<_>>()).await?;
        ensure!(last.len() == TAIL as usize && last.last() == Some(&note), "the tail is wrong");
        Ok([append, tail])
    };
    let long = with_events(events).await?;
    let whole = client.verify_events(&long.name, "").await?;
    ensure!(whole.events == events as u64, "the log is wrong");
    rig.rest().await?;
    // A new one each time, so that it stays at ten.
    let short = async || append_and_tail(&with_events(TAIL as usize).await?).await;
    let long = async || {
        with_events(TAIL as usize).await?;
        append_and_tail(&long).await
    };
    let [append, tail] = Samples::take_several(sized(50, 1), long, short).await?;
    let same = || Some(Target::RatioAtMost(1.2));
    Ok(vec![
        Row::time(&format!("Append to {events} events, beside 10"), &append, same())?,
        Row::time("Read the last 10 of them", &tail, same())?,
    ])
}
