//! Uploading to an S3 server, and restoring from it. Set-up writes straight into subvolumes.

use std::{
    cell::RefCell,
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use berth_client::{Client, Labels, Snapshot, SnapshotOptions, Volume};
use berth_minio::BUCKET;
use berth_sys::btrfs;
use futures::TryStreamExt;
use walkdir::WalkDir;

use crate::{
    dependencies::{Dependencies, ENOUGH, digest},
    files::{empty_volume, file_path, write_files},
    program::output,
    report::{Row, Target, Unit},
    restic::Repository,
    rig::Rig,
    sample::{Samples, timed},
};

/// The baseline is `restic backup` into a new repository. Berth has a new tenant each time, so that
/// nothing is there to deduplicate against. Each reads a snapshot that nothing has read before.
pub async fn upload(rig: &Rig) -> Result<Vec<Row>> {
    let original = rig.subvolume(None, false)?;
    let tree = Dependencies::copy_to(&original)?;
    let example = fs::read(original.join(&tree.example))?;
    let sizes = RefCell::new(Samples::default());
    let berth = async || {
        let made = rig.admin.create_tenant(&rig.name(), <_>::default()).await?;
        let client = rig.client.with_token(&made.token)?;
        let volume = client.create_volume("tree", Volume::default()).await?;
        let tenant = rig.host().join("pool/tenants").join(made.tenant.unwrap_or_default().uid);
        let mut cp = Command::new("cp");
        cp.args(["-a", "--reflink"]).arg(original.join("."));
        output(cp.arg(tenant.join("volumes").join(&volume.uid)))?;
        rig.rest().await?;
        let before = stored_mib(rig)?;
        let (time, snapshot) = timed(save(&client, &volume.name, "first")).await?;
        sizes.borrow_mut().berth = vec![stored_mib(rig)? - before];
        ensure!(read(&client, &snapshot, &tree.example).await? == example, "the upload is wrong");
        Ok(time)
    };
    let baseline = async || {
        let (repository, copy) =
            (Repository::new(rig).await?, rig.subvolume(Some(&original), true)?);
        rig.rest().await?;
        let before = stored_mib(rig)?;
        let time = repository.back_up(&copy).await?;
        sizes.borrow_mut().baseline = vec![stored_mib(rig)? - before];
        ensure!(repository.read(&tree.example).await? == example, "restic's backup is wrong");
        Ok(time)
    };
    let mut samples = Samples::default();
    samples.take(3, berth, baseline).await?;
    let target = (tree.files >= ENOUGH).then_some(Target::SpeedAtLeast(1.5));
    Ok(vec![
        Row::time(&format!("First upload of {}", tree.describe()), &samples, target)?,
        Row::new("Its size in the store", Unit::Mebibytes, &sizes.take(), None)?,
    ])
}

/// The baseline is `restic restore`. Each side writes to a new pool, and counts until it is synced.
pub async fn restore(rig: &Rig) -> Result<Vec<Row>> {
    let (volume, original) = empty_volume(rig).await?;
    let tree = Dependencies::copy_to(&original)?;
    let snapshot = save(&rig.client, &volume.name, &rig.name()).await?;
    let repository = Repository::new(rig).await?;
    repository.back_up(&original).await?;
    let expected = digest(&original)?;
    let finish = |time: Duration, copy: PathBuf| {
        let start = Instant::now();
        btrfs::sync(&File::open(&copy)?)?;
        let time = time + start.elapsed();
        ensure!(digest(&copy)? == expected, "{} came back wrong", copy.display());
        Ok(time)
    };
    let berth = async || {
        rig.empty_second_host().await?;
        let name = rig.name();
        let (time, copy) =
            timed(rig.client.fork_volume(&snapshot.name, &name, <_>::default())).await?;
        let time = finish(time, rig.second_volume(&copy.uid).await?)?;
        rig.client.delete_volume(&copy.name).await?;
        Ok(time)
    };
    let baseline = async || {
        rig.empty_second_host().await?;
        btrfs::create(&File::open(rig.second_pool())?, "restic".as_ref(), None, None, false)?;
        let copy = rig.second_pool().join("restic");
        finish(repository.restore(&copy).await?, copy)
    };
    let mut samples = Samples::default();
    samples.take(3, berth, baseline).await?;
    let target = (tree.files >= ENOUGH).then_some(Target::SpeedAtLeast(2.0));
    Ok(vec![Row::time(&format!("Restore {} on an empty host", tree.describe()), &samples, target)?])
}

/// The baseline is the same change in a volume of 1,000 files, which are all in one directory.
pub async fn upload_changed(rig: &Rig) -> Result<Vec<Row>> {
    let filled = async |files| {
        let (volume, tree) = empty_volume(rig).await?;
        write_files(&tree, files)?;
        save(&rig.client, &volume.name, &rig.name()).await.map(|_| (volume, tree))
    };
    let change = async |(volume, tree): &(Volume, PathBuf), apart: usize| {
        let name = rig.name();
        let files = [0, 1, 2, 3, 4].map(|n| (file_path(n * apart), format!("{name} {n:090}\n")));
        files.iter().try_for_each(|(path, text)| fs::write(tree.join(path), text))?;
        rig.flush()?;
        let (time, snapshot) = timed(save(&rig.client, &volume.name, &name)).await?;
        for (path, text) in files {
            let stored = read(&rig.client, &snapshot, path.as_ref()).await?;
            ensure!(stored == text.as_bytes(), "the upload of {path} is stale");
        }
        Ok(time)
    };
    let (large, small) = (filled(200_000).await?, filled(1000).await?);
    rig.rest().await?;
    let berth = async || Ok([change(&large, 200).await?, change(&large, 40_000).await?]);
    let baseline = async || Ok([change(&small, 200).await?, change(&small, 200).await?]);
    let [same, spread] = Samples::take_several(20, berth, baseline).await?;
    Ok(vec![
        Row::time("Upload 5 changed files among 200,000", &same, Some(Target::RatioAtMost(2.0)))?,
        Row::time("The same, in five directories", &spread, None)?,
    ])
}

/// Takes a snapshot, and returns once it is durable.
pub async fn save(client: &Client, source: &str, id: &str) -> Result<Snapshot> {
    let options = SnapshotOptions { memory: false, durable: true };
    Ok(client.create_snapshot_with(source, id, Labels::new(), options).await?)
}

/// From the store, and not from a host.
async fn read(client: &Client, snapshot: &Snapshot, path: &Path) -> Result<Vec<u8>> {
    let chunks = client.read_snapshot_file(&snapshot.name, path.as_os_str().as_bytes()).await?;
    Ok(chunks.try_collect::<Vec<_>>().await?.concat())
}

/// What the bucket's files add up to on the server's disk.
fn stored_mib(rig: &Rig) -> Result<f64> {
    let mut bytes = 0;
    for entry in WalkDir::new(rig.minio()?.drive().join(BUCKET)) {
        bytes += Some(entry?.metadata()?).filter(|it| it.is_file()).map_or(0, |it| it.len());
    }
    Ok(bytes as f64 / f64::from(1 << 20))
}
