//! Simulated hosts. Like an agent, each has its own certificate and connection, registers, and
//! then sends a heartbeat and renews its lease every second. They run no sandboxes.

use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use berth_api::mesh::v1::{
    RegisterHostRequest, RenewLeaseRequest, ReportHostRequest,
    scheduler_mesh_service_client::SchedulerMeshServiceClient,
};
use berth_dev::{Background, Manifest, Member, Peer};
use tokio::time::sleep;
use tonic::Status;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

pub const PREFIX: &str = "simulated-";
const SECOND: Duration = Duration::from_secs(1);

pub type Scheduler = SchedulerMeshServiceClient<Peer>;

/// As the volume service, which asks for placements.
pub async fn connect(manifest: &Manifest) -> Result<Scheduler> {
    connect_as(manifest, &Member::Volume).await
}

/// Returns once the connection is made, so that no timed call includes a handshake.
async fn connect_as(manifest: &Manifest, caller: &Member) -> Result<Scheduler> {
    let peer = manifest.dial("scheduler", caller)?;
    HealthClient::new(peer.clone()).check(HealthCheckRequest::default()).await?;
    Ok(SchedulerMeshServiceClient::new(peer))
}

/// Has a thread of its own, so that a timed call does not queue behind its work.
pub struct Fleet {
    runtime: Background,
    manifest: Manifest,
    /// The address that they all give. Placement calls no host, so nothing answers there.
    port: TcpListener,
    size: usize,
    renewals: Arc<Mutex<Vec<Result<Duration, Status>>>>,
}

impl Fleet {
    pub fn new(manifest: &Manifest) -> Result<Self> {
        let runtime = Background::with_one_thread()?;
        let (port, manifest) = (TcpListener::bind("127.0.0.1:0")?, manifest.clone());
        Ok(Self { runtime, manifest, port, size: 0, renewals: Arc::default() })
    }

    /// Returns once every new host has had its first lease.
    pub async fn grow_to(&mut self, size: usize) -> Result<()> {
        for number in self.size..size {
            let registration = RegisterHostRequest {
                host: format!("{PREFIX}{number}"),
                address: format!("http://{}", self.port.local_addr()?),
                labels: [("zone".into(), (number % 3).to_string())].into(),
                cpus: 32 << (number % 3),
                memory_bytes: 128 << 30 << (number % 3),
                runtime_version: "simulated".into(),
                pool_uid: format!("00000000-0000-4000-8000-{number:012}"),
                max_sandboxes: 1000,
                durable: true,
                ..Default::default()
            };
            let (manifest, renewals) = (self.manifest.clone(), self.renewals.clone());
            let join = async move {
                let host = registration.host.clone();
                let mut scheduler = connect_as(&manifest, &Member::Host(host.clone())).await?;
                scheduler.register_host(registration).await?;
                let free_bytes = rand::random_range(1 << 40..2 << 40);
                let ask =
                    RenewLeaseRequest { host, free_bytes, lapsed: true, running_uids: vec![] };
                scheduler.renew_lease(ask.clone()).await?.into_inner().lease.context("no lease")?;
                tokio::spawn(report(scheduler.clone(), ask.host.clone()));
                tokio::spawn(renew(scheduler, ask, renewals));
                anyhow::Ok(())
            };
            self.runtime.spawn(join).await??;
        }
        self.size = size;
        Ok(())
    }

    /// How each renewal since the last call went.
    pub fn renewals(&self) -> Vec<Result<Duration, Status>> {
        std::mem::take(&mut self.renewals.lock().expect("nothing panics with the lock"))
    }
}

async fn report(mut scheduler: Scheduler, host: String) {
    sleep(SECOND.mul_f64(rand::random())).await;
    loop {
        scheduler
            .report_host(ReportHostRequest { host: host.clone(), ..<_>::default() })
            .await
            .ok();
        sleep(SECOND).await;
    }
}

async fn renew(
    mut scheduler: Scheduler,
    ask: RenewLeaseRequest,
    renewals: Arc<Mutex<Vec<Result<Duration, Status>>>>,
) {
    sleep(SECOND.mul_f64(rand::random())).await;
    loop {
        let start = Instant::now();
        let answer =
            scheduler.renew_lease(RenewLeaseRequest { lapsed: false, ..ask.clone() }).await;
        let outcome = answer.and_then(|answer| match answer.get_ref().lease {
            Some(_) => Ok(start.elapsed()),
            None => Err(Status::deadline_exceeded("its lease lapsed")),
        });
        renewals.lock().expect("nothing panics with the lock").push(outcome);
        sleep(SECOND).await;
    }
}
