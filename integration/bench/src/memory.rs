//! The memory of sandboxes and services, in MiB.

use std::{collections::HashMap, fs, time::Duration};

use anyhow::{Context, Result, ensure};

use crate::{
    report::{Row, Target, Unit},
    rig::Rig,
    sample::Samples,
};

const SANDBOXES: usize = 8;
const IDLE: Duration = Duration::from_secs(3);
const HOST: &str = "host-1";

/// Both sides' sandboxes are alive together, so each pays the same part of the pages they share.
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
    let instances = berth_gvisor::instances(&rig.mesh.directory.join("hosts").join(HOST))?;
    ensure!(instances.len() == SANDBOXES, "the host runs {} sandboxes", instances.len());
    let berth = instances.iter().map(|one| of_cgroup(&format!("berth-{}", one.uid.simple())));
    let samples = Samples {
        berth: berth.collect::<Result<_>>()?,
        baseline: containers.iter().map(|one| of_cgroup(&one.id)).collect::<Result<_>>()?,
    };
    let target = Some(Target::RatioAtMost(1.15));
    Ok(vec![
        Row::new("Memory of an idle sandbox", Unit::Mebibytes, &samples, target)?,
        Row::size("Host agent's growth for each", growth, None)?,
    ])
}

pub async fn services(rig: &Rig) -> Result<Vec<Row>> {
    tokio::time::sleep(IDLE).await;
    of_each_service(rig, "Idle memory", "VmRSS", Some(Target::Under(50.0)))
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

fn of_service(rig: &Rig, name: &str, field: &str) -> Result<f64> {
    read(&format!("/proc/{}/status", rig.mesh.pid(name)?.as_raw_nonzero()), field)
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
