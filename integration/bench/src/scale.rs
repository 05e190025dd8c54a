//! Lists and creates in a large region, with two replicas of each service.

use anyhow::{Result, ensure};
use berth_api::scheduler::v1::ListSandboxesRequest;
use berth_client::{Labels, Sandbox};
use futures::TryStreamExt;
use tokio::time::sleep;

use crate::{
    fleet::{Fleet, PREFIX},
    memory,
    report::{Row, Target},
    rig::Rig,
    sample::{Samples, milliseconds, sized, timed},
};

/// By default.
const PAGE: usize = 100;

/// The baseline runs first and not in turns, since the scheduler's reading of its rows would slow it too.
pub async fn hundred_thousand(rig: &Rig) -> Result<Vec<Row>> {
    let rig =
        Rig::start_with(rig.directory.path(), rig.setup, |dev| _ = dev.args(["--replicas", "2"]));
    let rig = rig.await?;
    let (hosts, few, many) = sized((200, 1000, 100_000), (4, 1000, 2000));
    let mut fleet = Fleet::new(&rig.mesh.manifest)?;
    fleet.grow_to(hosts).await?;
    // They can start nothing, so each create goes to the real one.
    for number in 0..hosts {
        rig.admin.cordon_host(&format!("{PREFIX}{number}")).await?;
    }
    let model = rig.sandbox().await?;
    copy(&rig, &model, hosts, 1, few)?;
    let baseline = measure(&rig, few).await?;
    copy(&rig, &model, hosts, few, many)?;
    let berth = measure(&rig, many).await?;
    drop(fleet);
    rig.stop()?;

    let names = ["List the first 100", "Find one by its label", "Create a sandbox"];
    let rows = names.into_iter().zip(berth.into_iter().zip(baseline));
    rows.map(|(name, (berth, baseline))| {
        let work = format!("{name} among {many}, beside {few}");
        Row::time(&work, &Samples { berth, baseline }, Some(Target::RatioAtMost(2.0)))
    })
    .collect()
}

/// Adds rows for running sandboxes and their volumes on the simulated hosts. A tenth are the tenant's own.
fn copy(rig: &Rig, model: &Sandbox, hosts: usize, from: usize, to: usize) -> Result<()> {
    let fill = format!(
        "CREATE TEMP TABLE copies AS
             SELECT gen_random_uuid() AS sandbox, gen_random_uuid() AS volume, 'copy-' || n AS name,
                 '{PREFIX}' || n % {hosts} AS place, nullif(n % 10, 1) AS stranger,
                 jsonb_build_object('number', n::text) AS numbered
             FROM generate_series({from}, {to} - 1) AS n;
         SET search_path = scheduler;
         INSERT INTO sandboxes (uid, tenant_uid, tenant_id, id, labels, host, machine, volume_uid,
                 volume_id, state, creation, operation, micro_cpus, memory_bytes)
             SELECT sandbox, coalesce(md5(stranger::text)::uuid, tenant_uid), tenant_id, name, numbered,
                 place, machine, volume, name, state, sandbox, sandbox, micro_cpus, memory_bytes
             FROM sandboxes, copies WHERE uid = '{uid}';
         SET search_path = volume;
         INSERT INTO volumes (uid, tenant_uid, id, labels, state, size_bytes, host, writer_uid, writer_id,
                 generation, holding)
             SELECT volume, coalesce(md5(stranger::text)::uuid, tenant_uid), name, labels, state,
                 size_bytes, place, sandbox, name, generation, false
             FROM volumes, pg_temp.copies WHERE writer_uid = '{uid}';
         ANALYZE",
        uid = model.uid
    );
    rig.sql(&fill)
}

/// The samples of each row.
async fn measure(rig: &Rig, sandboxes: usize) -> Result<[Vec<f64>; 3]> {
    sleep(memory::IDLE).await;
    let hosts: Vec<_> = rig.admin.list_hosts(Labels::new()).try_collect().await?;
    let counted: usize = hosts.iter().map(|host| host.sandboxes as usize).sum();
    ensure!(counted == sandboxes, "the hosts have {counted} sandboxes, not {sandboxes}");
    let list = async |labels: Labels, wanted| {
        let request = ListSandboxesRequest { labels, ..<_>::default() };
        let (time, page) = timed(rig.client.raw().sandboxes().list_sandboxes(request)).await?;
        let found = page.into_inner().sandboxes;
        ensure!(found.len() == wanted, "a list had {} sandboxes, not {wanted}", found.len());
        Ok(time)
    };
    let (rounds, mut rows) = (sized(50, 1), [(); 3].map(|()| Vec::new()));
    for round in 0..5 + rounds {
        let first = list(Labels::new(), PAGE).await?;
        let one = list([("number".into(), "501".into())].into(), 1).await?;
        let (create, made) = timed(rig.sandbox()).await?;
        rig.client.delete_sandbox(&made.name, true).await?;
        for (row, time) in rows.iter_mut().zip([first, one, create]) {
            row.extend((round >= 5).then_some(milliseconds(time)));
        }
    }
    Ok(rows)
}
