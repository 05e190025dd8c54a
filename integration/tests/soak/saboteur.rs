//! Causes mishaps, and ends each one that would not end by itself.

use std::time::Duration;

use berth_api::scheduler::v1::host::State;
use rand::{RngExt, rngs::StdRng, seq::IteratorRandom};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{process::Command, task::spawn_blocking, time::sleep};

use super::{HOSTS, footprint::is_spared, mishap::Mishap, tally::Tally};
use crate::harness::{Mesh, SmallDisk, names, with_full_pool};

pub struct Saboteur<'a> {
    pub mesh: &'a Mesh,
    pub store: &'a SmallDisk,
    pub tally: &'a Tally,
    pub random: StdRng,
}

/// Wakes a process when dropped, so that even a test that fails can stop its mesh.
struct Stopped(Pid);

impl Drop for Stopped {
    fn drop(&mut self) {
        kill_process(self.0, Signal::CONT).ok();
    }
}

impl Saboteur<'_> {
    pub async fn cause(&mut self, mishap: Mishap) {
        let (mesh, tally) = (self.mesh, self.tally);
        let lasts = Duration::from_millis(self.random.random_range(200..2500));
        let Some(victim) = self.victim(mishap) else { return };
        tally.fault(mishap, &victim);
        match mishap {
            Mishap::KillService
            | Mishap::KillHostAgent
            | Mishap::KillPostgres
            | Mishap::KillRedis => mesh.crash(&victim).await,
            Mishap::KillProxy | Mishap::KillDriver => {
                // It may have ended by itself.
                kill_process(Pid::from_raw(victim.parse().unwrap()).unwrap(), Signal::KILL).ok();
            }
            Mishap::Hang => {
                let _stopped = self.stop(&victim);
                sleep(lasts).await;
            }
            Mishap::Cut => self.cut(&victim, lasts).await,
            Mishap::FillPool => {
                // A host that has just lost its disk has no pool yet.
                let host = mesh.directory_of(&victim);
                if host.join("pool/tenants").exists() {
                    with_full_pool(&host, async { sleep(lasts).await }).await;
                }
            }
            Mishap::FillStore => {
                let _full = self.store.fill();
                sleep(lasts).await;
            }
            Mishap::LoseHost => {
                let _stopped = self.stop(&victim);
                mesh.await_host(&victim, State::Lost).await;
                sleep(lasts).await;
            }
            Mishap::DestroyHost => {
                let directory = mesh.dev.directory.clone();
                let replace = move || {
                    berth_dev::destroy_host(&directory, &victim)?;
                    berth_dev::bring_up(&directory, &victim)
                };
                spawn_blocking(replace).await.unwrap().unwrap();
            }
        }
        tally.mended();
        // One in four meets the next before the mesh has got over it.
        if self.random.random_ratio(3, 4) {
            mesh.await_serving().await;
            sleep(lasts / 3).await;
        }
    }

    pub async fn await_calm(&self) {
        self.mesh.await_serving().await;
        for host in HOSTS {
            self.mesh.await_host(host, State::Ready).await;
        }
    }

    /// A name in the manifest, or for what a host runs, a process id.
    fn victim(&mut self, mishap: Mishap) -> Option<String> {
        let all = self.mesh.dev.manifest.processes.keys().map(String::as_str);
        let own = self.mesh.dev.manifest.members().map(|(name, _)| name);
        let mortal = |name: &&str| !is_spared(name);
        let candidates: Vec<String> = match mishap {
            Mishap::KillService => {
                own.filter(|name| !HOSTS.contains(name)).filter(mortal).map(Into::into).collect()
            }
            Mishap::KillHostAgent | Mishap::DestroyHost => {
                HOSTS.into_iter().filter(mortal).map(Into::into).collect()
            }
            Mishap::KillPostgres => vec!["postgres".into()],
            Mishap::KillRedis => vec!["redis".into()],
            Mishap::KillProxy => HOSTS
                .iter()
                .filter_map(|it| self.mesh.proxy_of(it))
                .map(|pid| pid.to_string())
                .collect(),
            Mishap::KillDriver => HOSTS.iter().flat_map(|it| self.drivers_on(it)).collect(),
            Mishap::Hang => own.map(Into::into).collect(),
            Mishap::Cut => all.map(Into::into).collect(),
            Mishap::FillPool | Mishap::LoseHost => HOSTS.map(Into::into).into(),
            Mishap::FillStore => vec!["objects".into()],
        };
        // Drawn apart, so that the number of candidates changes no later choice.
        let mut random: StdRng = rand::SeedableRng::seed_from_u64(self.random.random());
        candidates.into_iter().choose(&mut random)
    }

    /// The processes that serve data mounts: drivers, and their helpers.
    fn drivers_on(&self, host: &str) -> Vec<String> {
        let stations = names(&self.mesh.directory_of(host).join("mounts"));
        stations.iter().flat_map(|uid| crate::harness::processes_whose("cgroup", uid)).collect()
    }

    fn stop(&self, process: &str) -> Option<Stopped> {
        let pid = self.mesh.dev.pid(process).ok()?;
        kill_process(pid, Signal::STOP).ok().map(|()| Stopped(pid))
    }

    /// The table is in the test's own network namespace.
    async fn cut(&mut self, process: &str, lasts: Duration) {
        let manifest = &self.mesh.dev.manifest;
        let ports = manifest.replicas(process).chain([process]);
        let ports =
            Vec::from_iter(ports.map(|it| manifest.processes[it].address.port().to_string()));
        let verdict = if self.random.random() { "drop" } else { "reject with tcp reset" };
        let rule = format!("tcp dport {{ {} }} {verdict}", ports.join(", "));
        nft(&format!(
            "table inet cut {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}"
        ))
        .await;
        sleep(lasts).await;
        nft("delete table inet cut").await;
    }
}

async fn nft(script: &str) {
    let output = Command::new("nft").arg(script).output().await.unwrap();
    assert!(output.status.success(), "nft {script}: {output:?}");
}
