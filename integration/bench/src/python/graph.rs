//! A step of a LangGraph graph whose node changes a file in a sandbox's root and one in its workspace.
//!
//! The baselines are the same graph on `PostgresSaver` alone, and a snapshot after the same change,
//! through the Rust client. Both graphs store to the mesh's Postgres before their next step. Each turn
//! begins once the uploads of the one before have ended.

use std::fs;

use anyhow::{Context, Result, ensure};
use berth_client::{Labels, Snapshot};
use futures::TryStreamExt;

use super::Script;
use crate::{
    report::{Row, Target},
    rig::{IMAGE, Rig, WRITE_MARK},
    sample::{Samples, sized, timed},
};

const SCRIPT: &str = include_str!("graph.py");

pub fn check() -> Result<()> {
    super::check(
        "berth.langgraph, langgraph.checkpoint.postgres",
        "Berth's SDK with its langgraph extra, psycopg and langgraph-checkpoint-postgres",
    )
}

pub async fn step(rig: &Rig) -> Result<Vec<Row>> {
    rig.sql("CREATE DATABASE tied")?;
    rig.sql("CREATE DATABASE plain")?;
    let tied = Script::start(rig, SCRIPT, &["tied", IMAGE])?;
    let plain = Script::start(rig, SCRIPT, &["plain", IMAGE])?;
    let sandbox = rig.sandbox().await?;

    let berth = async || {
        let mark = rig.name();
        rig.rest().await?;
        let time = tied.time(&["sh", "-c", WRITE_MARK, &mark]).await?;
        check_captured(rig, &mark).await.map(|()| [time; 2])
    };
    let baselines = async || {
        rig.rest().await?;
        let step = plain.time(&["sh", "-c", WRITE_MARK, &rig.name()]).await?;
        rig.rest().await?;
        let mark = rig.mark(&sandbox).await?;
        let capture = rig.client.create_snapshot(&sandbox.name, &mark, Labels::new());
        let snapshot = timed(capture).await?.0;
        check_captured(rig, &mark).await.map(|()| [step, snapshot])
    };
    let [steps, snapshots] = Samples::take_several(sized(40, 5), berth, baselines).await?;
    let added = steps.berth.iter().zip(&steps.baseline).map(|(tied, plain)| tied - plain);
    let added = Samples { berth: added.collect(), ..snapshots };
    Ok(vec![
        Row::time("A graph step, against PostgresSaver alone", &steps, None)?,
        Row::time("What that adds, against a snapshot", &added, Some(Target::RatioAtMost(1.5)))?,
    ])
}

async fn check_captured(rig: &Rig, mark: &str) -> Result<()> {
    let snapshots: Vec<Snapshot> = rig.client.list_snapshots(Labels::new()).try_collect().await?;
    let latest = snapshots.last().context("there is no snapshot")?;
    let saved = fs::read_to_string(rig.tree("saved-volumes", &latest.uid).join("mark"))?;
    ensure!(saved == mark, "the latest snapshot lacks the step's change");
    Ok(())
}
