//! What sandboxes and tenants use. CPU time and bytes sent are the kernel's running totals, and the
//! scheduler adds what each has gained. So a reading that is lost or repeated changes no sum, but for
//! the last of a run.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, SystemTime},
};

use berth_api::{
    Fault,
    mesh::v1::{RecordUsageRequest, StorageMeter},
    scheduler::v1::Meter,
};
use berth_pool::Area;
use berth_service::{Metric, Reading, uid::TenantUid};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::{error::Result, host::Host, sandbox::Run};

const METERS_PER_CALL: usize = 5000;
const TREES_PER_TENANT: usize = 20_000;
/// For a scheduler that is away for long.
const MOST_ENDED: usize = 100_000;
const AT_SHUTDOWN: Duration = Duration::from_secs(2);

const POOL_SIZE: Metric = Metric("pool_size_bytes", "The size of the host's pool");
const POOL_FREE: Metric = Metric("pool_free_bytes", "What is free of it");
const RUNS: Metric = Metric("host_sandboxes", "Sandboxes that the host runs");
const LAG: Metric = Metric("durability_lag_seconds", "How late its latest durable point is");

/// The last readings of runs that have ended, until the scheduler has them.
#[derive(Default)]
pub struct Ended(Mutex<HashMap<String, Meter>>);

impl Host {
    fn read(&self, run: &Run) -> Meter {
        let (instance, identity) = (&run.instance, &run.identity);
        Meter {
            run_uid: instance.uid.into(),
            tenant_uid: identity.tenant.into(),
            sandbox_uid: identity.sandbox.into(),
            sandbox_id: identity.sandbox_id.clone(),
            host: self.name.clone(),
            time: Some(SystemTime::now().into()),
            start_time: Some(run.since.into()),
            cpu_seconds: instance.cgroup.cpu_time().as_secs_f64(),
            memory_bytes: instance.cgroup.memory_bytes(),
            egress_bytes: instance.sent_bytes().unwrap_or_default(),
        }
    }

    /// Before its processes are killed, since its network goes with them.
    pub fn read_for_the_last_time(&self, run: &Run) {
        let (last, mut ended) = (self.read(run), self.ended.0.lock());
        if ended.len() < MOST_ENDED {
            ended.entry(last.run_uid.clone()).or_insert(last);
        }
    }

    pub async fn read_meters(&self, tenant: Option<TenantUid>) -> Result<Vec<Meter>> {
        let mut runs = self.runs.all();
        runs.retain(|run| tenant.is_none_or(|tenant| run.identity.tenant == tenant));
        self.blocking(move |host| Ok(runs.iter().map(|run| host.read(run)).collect())).await
    }

    fn read_storage(&self) -> Result<Vec<StorageMeter>> {
        let mut tenants = BTreeMap::<Uuid, BTreeMap<String, u64>>::new();
        for area in [Area::Volumes, Area::Roots, Area::Paused, Area::Images, Area::SavedVolumes] {
            for tree in self.pool.list(area)? {
                let owned = tenants.entry(tree.tenant).or_default();
                if !matches!(area, Area::Images | Area::SavedVolumes)
                    && owned.len() < TREES_PER_TENANT
                {
                    // It may have been removed meanwhile.
                    *owned.entry(tree.uid.into()).or_default() += self.pool.used(tree).unwrap_or(0);
                }
            }
        }
        let time = Some(SystemTime::now().into());
        let meters = tenants.into_iter().filter_map(|(tenant, bytes)| {
            let total_bytes = self.pool.stored_by(tenant).ok()?;
            Some(StorageMeter { tenant_uid: tenant.into(), time, total_bytes, bytes })
        });
        Ok(meters.collect())
    }

    pub async fn record_usage(self) -> Result<()> {
        let running = self.read_meters(None).await?;
        let mut meters = self.ended.0.lock().clone();
        let ended = Vec::from_iter(meters.keys().cloned());
        running
            .into_iter()
            .for_each(|meter| _ = meters.entry(meter.run_uid.clone()).or_insert(meter));
        for some in Vec::from_iter(meters.into_values()).chunks(METERS_PER_CALL) {
            self.send_usage(some.into(), Vec::new()).await?;
        }
        ended.iter().for_each(|run| _ = self.ended.0.lock().remove(run));

        let mut storage = self.blocking(Self::read_storage).await?;
        while !storage.is_empty() {
            let mut trees = 0;
            let fits = storage.extract_if(.., |meter| {
                trees += 1 + meter.bytes.len();
                trees <= 2 * TREES_PER_TENANT
            });
            self.send_usage(Vec::new(), fits.collect()).await?;
        }
        Ok(())
    }

    async fn send_usage(&self, meters: Vec<Meter>, storage: Vec<StorageMeter>) -> Result<()> {
        let request = RecordUsageRequest { host: self.name.clone(), meters, storage };
        Ok(self.mesh.scheduler().record_usage(request).await.map(drop).map_err(Fault::from)?)
    }

    pub async fn record_last_usage(&self) {
        if !self.ended.0.lock().is_empty() {
            tokio::time::timeout(AT_SHUTDOWN, self.clone().record_usage()).await.ok();
        }
    }

    pub async fn gauges(self) -> Result<Vec<Reading>> {
        let space = self.blocking(|host| Ok((host.pool.size_bytes()?, host.pool.free_bytes()?)));
        let (size, free) = space.await?;
        Ok(vec![
            POOL_SIZE.is(size as f64),
            POOL_FREE.is(free as f64),
            RUNS.is(self.runs.all().len() as f64),
            LAG.is(self.timer.lag().as_secs_f64()),
        ])
    }
}
