//! Forking a volume. Set-up writes straight into the volume's subvolume.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use berth_client::Volume;
use sqlx::{Connection, PgConnection};
use tokio::{process::Command, sync::Mutex};
use tonic::transport::Endpoint;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{
    files::{check_files, check_size, empty_volume, write_files, write_noise},
    report::{Row, Target},
    rig::Rig,
    sample::{Samples, timed},
};

pub async fn small(rig: &Rig) -> Result<Vec<Row>> {
    let (fill, check) = (|tree: &Path| write_files(tree, 10), |tree: &Path| check_files(tree, 10));
    beside_its_parts(rig, "Fork a volume of 10 files", fill, check).await
}

pub async fn large(rig: &Rig) -> Result<Vec<Row>> {
    let fill = |tree: &Path| write_noise(&tree.join("data"), 2048);
    let check = |tree: &Path| check_size(&tree.join("data"), 2048);
    beside_its_parts(rig, "Fork a volume of 2 GiB", fill, check).await
}

/// The baseline is `cp -a --reflink` of the same volume.
pub async fn many(rig: &Rig) -> Result<Vec<Row>> {
    const FILES: usize = 200_000;
    let (volume, tree) = empty_volume(rig).await?;
    write_files(&tree, FILES)?;
    rig.flush()?;
    let berth = async || fork(rig, &volume, |tree| check_files(tree, FILES)).await;
    let baseline = async || {
        let (mut cp, copy) = (Command::new("cp"), rig.subvolume(None, false)?);
        cp.args(["-a", "--reflink"]).arg(tree.join(".")).arg(&copy).kill_on_drop(true);
        let (time, status) = timed(async { cp.process_group(0).status().await }).await?;
        ensure!(status.success(), "cp failed ({status})");
        check_files(&copy, FILES)?;
        rig.flush()?;
        Ok(time)
    };
    let mut samples = Samples::default();
    samples.take_uneven(3, 10, berth, baseline).await?;
    let target = Some(Target::SpeedAtLeast(500.0));
    Ok(vec![Row::time("Fork a volume of 200,000 files", &samples, target)?])
}

/// The baseline is one snapshot ioctl, after the same write.
pub async fn dirty(rig: &Rig) -> Result<Vec<Row>> {
    const MIB: u64 = 100;
    let ((volume, tree), bare) = (empty_volume(rig).await?, rig.subvolume(None, false)?);
    let soil = |tree: &Path| {
        let name = rig.name();
        rig.flush()?;
        write_noise(&tree.join(&name), MIB).map(|()| name)
    };
    let berth = async || {
        let name = soil(&tree)?;
        fork(rig, &volume, |tree| check_size(&tree.join(name), MIB)).await
    };
    let baseline = async || {
        let name = soil(&bare)?;
        let (time, copy) = timed(async { rig.subvolume(Some(&bare), false) }).await?;
        check_size(&copy.join(name), MIB).map(|()| time)
    };
    let mut samples = Samples::default();
    samples.take(15, berth, baseline).await?;
    Ok(vec![Row::time("Fork with 100 MiB not yet flushed", &samples, None)?])
}

/// The baseline is two snapshot ioctls, four Postgres commits and four empty RPCs, one by one.
async fn beside_its_parts(
    rig: &Rig,
    work: &str,
    fill: impl Fn(&Path) -> Result<()>,
    check: impl Fn(&Path) -> Result<()>,
) -> Result<Vec<Row>> {
    let (volume, tree) = empty_volume(rig).await?;
    fill(&tree)?;
    let bare = rig.subvolume(Some(&tree), false)?;
    let mut database = PgConnection::connect(&rig.mesh.manifest.database_url()).await?;
    let schema = "CREATE SCHEMA IF NOT EXISTS baseline;
        CREATE TABLE IF NOT EXISTS baseline.commits (id bigserial PRIMARY KEY)";
    sqlx::raw_sql(schema).execute(&mut database).await?;
    let database = Mutex::new(database);
    let gateway = Endpoint::try_from(rig.mesh.manifest.url("gateway"))?.connect().await?;
    rig.flush()?;

    let parts = async || {
        let saved = rig.subvolume(Some(&bare), true)?;
        let copy = rig.subvolume(Some(&saved), false)?;
        for _ in 0..4 {
            let insert = sqlx::query("INSERT INTO baseline.commits DEFAULT VALUES");
            insert.execute(&mut *database.lock().await).await?;
            HealthClient::new(gateway.clone()).check(HealthCheckRequest::default()).await?;
        }
        anyhow::Ok(copy)
    };
    let baseline = async || {
        let (time, copy) = timed(parts()).await?;
        check(&copy).map(|()| time)
    };
    let mut samples = Samples::default();
    samples.take(100, async || fork(rig, &volume, &check).await, baseline).await?;
    Ok(vec![Row::time(work, &samples, Some(Target::RatioAtMost(1.5)))?])
}

async fn fork(
    rig: &Rig,
    source: &Volume,
    check: impl FnOnce(&Path) -> Result<()>,
) -> Result<Duration> {
    let name = rig.name();
    let (time, child) = timed(rig.client.fork_volume(&source.name, &name, <_>::default())).await?;
    check(&rig.tree("volumes", &child.uid)).map(|()| time)
}
