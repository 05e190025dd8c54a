//! Meshes with several hosts, and what happens to those hosts.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use berth_api::{
    common::v1::{DurablePoint, Recovery},
    scheduler::v1::{Sandbox, host, sandbox::State},
};
use rustix::process::Pid;

use super::{Instance, Mesh, Tenant, eventually, eventually_none, names, processes_whose};

/// A variable for `berth dev`.
pub type Setting<'a> = (&'a str, &'a str);

/// Nothing becomes durable unasked, but for images and snapshots.
pub const NO_TIMER: Setting = ("BERTH_DURABLE_INTERVAL", "0");
pub const FAST_TIMER: Setting = ("BERTH_DURABLE_INTERVAL", "1s");
/// Only for tests that wait for a lease to lapse, since a busy machine may miss a short one.
pub const SHORT_LEASE: Setting = ("BERTH_HOST_LEASE", "5s");

pub const HOSTS: [&str; 2] = ["host-1", "host-2"];

impl Mesh {
    /// A mesh for one test, with one host.
    pub fn with(settings: &[Setting]) -> Arc<Self> {
        Self::private(|dev| _ = dev.envs(settings.iter().copied()))
    }

    /// A mesh for one test, with two hosts.
    pub fn pair(settings: &[Setting]) -> Arc<Self> {
        Self::private(|dev| _ = dev.args(["--hosts", "2"]).envs(settings.iter().copied()))
    }

    pub async fn cordon(&self, host: &str) {
        assert!(self.admin().cordon_host(host).await.unwrap().cordoned);
    }

    pub async fn uncordon(&self, host: &str) {
        assert!(!self.admin().uncordon_host(host).await.unwrap().cordoned);
    }

    /// Leaves `host` as the only one of a pair that takes new work.
    pub async fn favour(&self, host: &str) {
        self.uncordon(host).await;
        self.cordon(other_host(host)).await;
    }

    pub async fn await_host(&self, host: &str, state: host::State) {
        let admin = self.admin();
        let is_so = async || admin.get_host(host).await.is_ok_and(|host| host.state() == state);
        eventually(&format!("{host} is {state:?}"), is_so).await;
    }

    /// Ends a host and deletes all that it had. It stays away.
    pub fn destroy(&self, host: &str) {
        self.dev.destroy_host(host).unwrap();
    }

    /// Ends one of the mesh's processes, and keeps it from starting again.
    pub fn take_down(&self, process: &str) {
        self.dev.take_down(process).unwrap();
    }

    pub fn bring_up(&self, process: &str) {
        self.dev.bring_up(process).unwrap();
    }

    pub fn directory_of(&self, host: &str) -> PathBuf {
        self.dev.directory.join("hosts").join(host)
    }

    /// The egress proxy that a host's agent runs.
    pub fn proxy_of(&self, host: &str) -> Option<Pid> {
        let children =
            processes_whose("status", &format!("\nPPid:\t{}\n", self.dev.pid(host).ok()?));
        let proxies = processes_whose("comm", "berth-egress\n");
        Pid::from_raw(children.iter().find(|pid| proxies.contains(pid))?.parse().ok()?)
    }

    /// The instances of a host, with its spares.
    pub fn instances_on(&self, host: &str) -> Vec<Instance> {
        Instance::all(&self.directory_of(host))
    }
}

/// Those of a tenant's part of a pool, but for the one whose trees come and go with its images.
pub(super) fn areas(pool: &Path) -> Vec<String> {
    names(pool).into_iter().filter(|area| area != "disks").collect()
}

pub fn other_host(host: &str) -> &'static str {
    HOSTS[usize::from(host == HOSTS[0])]
}

impl Tenant {
    /// A tenant on the first host of a pair. The second is cordoned, so all that it makes lands on
    /// the first, and is still free to move.
    pub async fn on_first_of(mesh: &Arc<Mesh>) -> Self {
        mesh.cordon("host-2").await;
        Self::on(mesh).await.patient()
    }

    /// This tenant's part of a host's pool.
    pub fn pool_on(&self, host: &str) -> PathBuf {
        self.mesh.directory_of(host).join("pool/tenants").join(&self.uid)
    }

    /// This tenant's subvolumes on a host, as `AREA/UID`.
    pub fn trees_on(&self, host: &str) -> Vec<String> {
        let pool = self.pool_on(host);
        let of = |area: String| {
            names(&pool.join(&area)).into_iter().map(move |uid| format!("{area}/{uid}"))
        };
        areas(&pool).into_iter().flat_map(of).collect()
    }

    /// Waits until a host runs nothing, and has no subvolume of this tenant's outside `areas`.
    pub async fn await_vacated(&self, host: &str, areas: &[&str]) {
        eventually_none(&format!("instances on {host}"), || self.mesh.instances_on(host)).await;
        eventually_none(&format!("left on {host}"), || {
            let mut trees = self.trees_on(host);
            trees.retain(|tree| !areas.iter().any(|area| tree.starts_with(area)));
            trees
        })
        .await;
    }

    pub async fn host_of(&self, sandbox: &str) -> String {
        self.get_sandbox(sandbox).await.unwrap().host
    }

    pub async fn point_of(&self, volume: &str) -> Option<DurablePoint> {
        self.get_volume(volume).await.unwrap().durable_point
    }

    /// Waits until a sandbox runs on `host`, and does nothing to bring that about.
    pub async fn await_running_on(&self, sandbox: &str, host: &str) -> Sandbox {
        let is_there = |found: Sandbox| found.host == host && found.state() == State::Running;
        let arrived = async || self.get_sandbox(sandbox).await.is_ok_and(is_there);
        eventually(&format!("{sandbox} runs on {host}"), arrived).await;
        self.get_sandbox(sandbox).await.unwrap()
    }

    /// Waits until a sandbox runs again, having gone back to the point with this uid.
    pub async fn await_recovery(&self, sandbox: &str, point: &str) -> Sandbox {
        let is_back = |found: Sandbox| {
            let went_to = found.last_recovery.as_ref().and_then(|back| back.point.as_ref());
            found.state() == State::Running && went_to.is_some_and(|to| to.uid == point)
        };
        let recovered = async || self.get_sandbox(sandbox).await.is_ok_and(is_back);
        eventually(&format!("{sandbox} is back at {point}"), recovered).await;
        self.get_sandbox(sandbox).await.unwrap()
    }

    /// Retries for long enough to outlast any restart.
    pub fn patient(self) -> Self {
        self.retrying_for(super::patience())
    }
}

/// Asserts that something went back to `point` because `host` was lost.
#[track_caller]
pub fn went_back(recovery: Option<Recovery>, host: &str, point: &DurablePoint) {
    let recovery = recovery.expect("it should say which point it went back to");
    assert_eq!((&*recovery.host, recovery.point.as_ref()), (host, Some(point)));
    assert!(recovery.time.is_some());
}
