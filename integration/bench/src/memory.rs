//! The memory of sandboxes and services, in MiB.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Write,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use berth_client::Volume;
use berth_runtime::Instance;

use crate::{
    dependencies::digest,
    durable::save,
    files::write_files,
    hosts::SECOND,
    quiet,
    report::{Row, Target, Unit},
    rig::{HOST, Rig},
    sample::Samples,
};

const SANDBOXES: usize = 8;
pub const IDLE: Duration = Duration::from_secs(3);

/// Both sides' sandboxes are alive together, so each pays the same part of the pages they share.
/// The host's spares share those pages too, and have rows of their own.
pub async fn sandboxes(rig: &Rig) -> Result<Vec<Row>> {
    let before = of_service(rig, HOST, "VmRSS")?;
    let mut containers = Vec::new();
    for _ in 0..SANDBOXES {
        let (sandbox, container) = rig.pair().await?;
        rig.exec(&sandbox, &["true"]).await?;
        container.exec(&["true"])?;
        containers.push(container);
    }
    tokio::time::sleep(IDLE).await;

    let growth = (of_service(rig, HOST, "VmRSS")? - before) / SANDBOXES as f64;
    let mut instances = Instance::all(&rig.host())?;
    instances.retain(|instance| instance.directory.join("run.v1.json").exists());
    ensure!(instances.len() == SANDBOXES, "the host runs {} sandboxes", instances.len());
    let samples = Samples {
        berth: of_instances(&instances)?,
        baseline: containers.iter().map(|one| of_cgroup(&one.id)).collect::<Result<_>>()?,
    };
    let target = Some(Target::RatioAtMost(1.15));
    let mut rows = vec![
        Row::new("Memory of an idle sandbox", Unit::Mebibytes, &samples, target)?,
        Row::size("Host agent's growth for each", growth, None)?,
    ];
    for kind in quiet::SPARES {
        let berth = of_instances(&quiet::spares(&rig.host(), kind)?)?;
        let (work, samples) =
            (format!("Memory of a {kind} spare"), Samples { berth, baseline: vec![] });
        rows.push(Row::new(&work, Unit::Mebibytes, &samples, None)?);
    }
    Ok(rows)
}

pub async fn services(rig: &Rig) -> Result<Vec<Row>> {
    tokio::time::sleep(IDLE).await;
    of_each_service(rig, "Idle memory", "VmRSS", Some(Target::Under(50.0)))
}

/// The host agent's peak in an upload and in a restore, each on an empty host with a new agent.
pub async fn transfers(rig: &Rig) -> Result<Vec<Row>> {
    type Fill = fn(&Path) -> Result<()>;
    let fills: [(_, Fill); 2] = [
        ("a 20 GiB file", |tree| write_huge(&tree.join("data"), 20 << 10)),
        ("a million files", |tree| write_files(tree, 1_000_000)),
    ];
    let (client, mut rows) = (&rig.client, Vec::new());
    let roomy = || Volume { size_bytes: 22 << 30, ..Default::default() };
    let mut note = |work: String| {
        let peak = of_service(rig, SECOND, "VmHWM")?;
        Row::size(&work, peak, Some(Target::Under(512.0))).map(|row| rows.push(row))
    };
    for (what, fill) in fills {
        rig.empty_second_host().await?;
        let volume = client.create_volume(&rig.name(), roomy()).await?;
        let tree = rig.second_volume(&volume.uid).await?;
        fill(&tree)?;
        let expected = digest(&tree)?;
        let snapshot = save(client, &volume.name, &rig.name()).await?;
        note(format!("Peak memory to upload {what}"))?;
        client.delete_volume(&volume.name).await?;

        rig.empty_second_host().await?;
        let copy = client.fork_volume(&snapshot.name, &rig.name(), roomy()).await?;
        note(format!("Peak memory to restore {what}"))?;
        ensure!(
            digest(&rig.second_volume(&copy.uid).await?)? == expected,
            "{what} came back wrong"
        );
        client.delete_volume(&copy.name).await?;
        client.delete_snapshot(&snapshot.name).await?;
    }
    Ok(rows)
}

/// No two chunks are alike. The first GiB does not compress, which fills packs fastest; the rest
/// compresses to a sixteenth, so that the store fits on the same disk.
fn write_huge(path: &Path, mib: usize) -> Result<()> {
    let (mut file, mut block) = (File::create(path)?, vec![0_u8; 1 << 20]);
    for number in 0..mib {
        let noise = if number < 1024 { 4096 } else { 256 };
        block.fill(b'-');
        block.chunks_mut(4096).for_each(|page| rand::fill(&mut page[..noise]));
        file.write_all(&block)?;
    }
    Ok(())
}

/// A row for each of Berth's own processes, from one `field` of its status.
pub fn of_each_service(
    rig: &Rig,
    work: &str,
    field: &str,
    target: Option<Target>,
) -> Result<Vec<Row>> {
    let ours = rig.mesh.manifest.processes.iter().filter(|(_, process)| process.metrics.is_some());
    let row = |name| Row::size(&format!("{work} of {name}"), of_service(rig, name, field)?, target);
    ours.map(|(name, _)| row(name.as_str())).collect()
}

pub fn of_service(rig: &Rig, name: &str, field: &str) -> Result<f64> {
    read(&format!("/proc/{}/status", rig.mesh.pid(name)?.as_raw_nonzero()), field)
}

pub fn cgroup(instance: &Instance) -> String {
    format!("berth-{}", instance.uid.simple())
}

pub fn of_instances(instances: &[Instance]) -> Result<Vec<f64>> {
    instances.iter().map(|instance| of_cgroup(&cgroup(instance))).collect()
}

/// The sum of its processes' proportional set sizes. Several of gVisor's processes may share one
/// address space and each report all of it, so those with the same mappings count once.
fn of_cgroup(name: &str) -> Result<f64> {
    let list = |hierarchy| fs::read_to_string(format!("{hierarchy}/{name}/cgroup.procs"));
    let members = list("/sys/fs/cgroup").or_else(|_| list("/sys/fs/cgroup/memory"))?;
    ensure!(!members.is_empty(), "nothing runs in the cgroup {name}");
    let mut spaces = HashMap::new();
    for pid in members.lines() {
        let size = read(&format!("/proc/{pid}/smaps_rollup"), "Pss")?;
        spaces.insert(fs::read(format!("/proc/{pid}/maps"))?, size);
    }
    Ok(spaces.values().sum())
}

/// Reads a line such as `Pss: 1024 kB`.
pub fn read(path: &str, field: &str) -> Result<f64> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let kib = value.and_then(|value| value.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    Ok(kib.with_context(|| format!("{path} has no {field}"))? / 1024.0)
}
