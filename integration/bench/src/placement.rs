//! Placement by the real scheduler, among simulated hosts.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_api::{mesh::v1::PlaceDataRequest, scheduler::v1::host::State};
use berth_client::Labels;
use futures::TryStreamExt;
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use tokio::time::sleep;

use crate::{
    fleet::{self, Fleet, PREFIX},
    memory,
    report::{Row, Target, Unit},
    rig::{HOST, Rig},
    sample::{Samples, milliseconds, timed},
};

const TENANTS: usize = 50;
const WARM_UP: usize = 300;
const CALLS: usize = 2000;
/// Spreads the calls over many rounds of whatever the scheduler does on a timer.
const GAP: Duration = Duration::from_millis(5);

/// The baseline is the same with 100 hosts. It runs first and not in turns, since the 1,000 hosts'
/// renewals would slow it too.
pub async fn thousand(rig: &Rig) -> Result<Vec<Row>> {
    // Each host is a connection, here and in the scheduler.
    let files = getrlimit(Resource::Nofile);
    for process in [None, Some(rig.mesh.pid("scheduler")?)] {
        prlimit(process, Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    }
    rig.admin.cordon_host(HOST).await?;
    let mut tenants = Vec::new();
    for _ in 0..TENANTS {
        let made = rig.admin.create_tenant(&rig.name(), <_>::default()).await?;
        tenants.push(made.tenant.unwrap_or_default().uid);
    }
    let mut fleet = Fleet::new(&rig.mesh.manifest)?;
    let few = among(100, rig, &mut fleet, &tenants).await?;
    let many = among(1000, rig, &mut fleet, &tenants).await?;
    let mut pairs = many.into_iter().zip(few).map(|(berth, baseline)| Samples { berth, baseline });
    let mut next = || pairs.next().unwrap_or_default();
    Ok(vec![
        Row::time("Place among 1,000 hosts", &next(), Some(Target::P99RatioAtMost(2.0)))?,
        Row::time("Renew a lease meanwhile", &next(), None)?,
        Row::new("The scheduler's memory", Unit::Mebibytes, &next(), None)?,
    ])
}

/// Gives the samples of placement, of renewal and of memory.
async fn among(
    hosts: usize,
    rig: &Rig,
    fleet: &mut Fleet,
    tenants: &[String],
) -> Result<[Vec<f64>; 3]> {
    fleet.grow_to(hosts).await?;
    // A placement may use a view of the hosts that is a moment old.
    sleep(memory::IDLE).await;
    let (mut scheduler, mut placements) = (fleet::connect(&rig.mesh.manifest).await?, Vec::new());
    for (call, tenant) in tenants.iter().cycle().take(WARM_UP + CALLS).enumerate() {
        if call == WARM_UP {
            placements.clear();
            fleet.renewals();
        }
        let request = PlaceDataRequest {
            tenant_uid: tenant.clone(),
            near: String::new(),
            ..Default::default()
        };
        let (time, chosen) = timed(scheduler.place_data(request)).await?;
        ensure!(chosen.get_ref().host.starts_with(PREFIX), "a cordoned host was chosen");
        placements.push(milliseconds(time));
        sleep(GAP).await;
    }
    let renewals = fleet.renewals().into_iter().map(|time| time.map(milliseconds));
    let renewals = renewals.collect::<Result<_, _>>().context("a renewal failed")?;
    let resident = memory::of_service(rig, "scheduler", "VmRSS")?;

    let all: Vec<_> = rig.admin.list_hosts(Labels::new()).try_collect().await?;
    let ready = all.iter().filter(|host| host.state() == State::Ready && !host.cordoned).count();
    ensure!(ready == hosts, "only {ready} of {hosts} hosts are ready");
    Ok([placements, renewals, vec![resident]])
}
