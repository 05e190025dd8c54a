//! A runtime that has seen nothing of any tenant. Every run begins as one, whether it was kept ready
//! or is made on the spot. It has no record, so it ends with the agent that made it.

use std::{fs, io, time::Duration};

use berth_pool::{Area, Tree};
use berth_runtime::{Instance, Kind, Process, Shape, Sources, Stage};
use berth_service::uid::TenantUid;
use tokio::time::timeout;

use crate::{error::Result, guest::Guest, host::Host};

const DYING: Duration = Duration::from_millis(500);

pub struct Spare {
    pub instance: Instance,
    pub guest: Guest,
    pub(super) process: Process,
    pub(super) shape: Shape,
    pub(super) stage: Stage,
}

impl Spare {
    /// The real cause, if `problem` is only what followed from it.
    pub fn blame(&self, problem: String) -> String {
        if self.instance.ran_out_of_memory() { "it needs more memory".into() } else { problem }
    }
}

impl Host {
    /// Waits for something from a spare's guest, or says why that will never come.
    pub async fn unless_it_ends(
        &self,
        spare: &Spare,
        answer: impl Future<Output = Result<(), String>>,
    ) -> Result<(), String> {
        let answer = tokio::select! {
            biased;
            answer = answer => answer,
            _ = spare.process.ended() => Err("its runtime ended".into()),
        };
        let Err(problem) = answer else { return Ok(()) };
        // A guest that dies closes its socket first.
        let died = timeout(DYING, spare.process.ended()).await.is_ok();
        let last_words = || self.runtime_of(&spare.instance).last_words(&spare.instance);
        Err(died.then(last_words).flatten().unwrap_or(problem))
    }

    /// Gets a spare while `files` are made ready for it.
    pub async fn with_spare<T>(
        &self,
        files: impl Future<Output = Result<T>>,
        kind: Kind,
        shape: Shape,
        stage: Stage,
    ) -> Result<(T, Spare)> {
        let spare = async {
            match self.spares.take(kind, &shape, stage) {
                Some(spare) => Ok(spare),
                None => self.make_spare(kind, shape, stage).await,
            }
        };
        match tokio::join!(files, spare) {
            (Ok(files), spare) => Ok((files, spare?)),
            (Err(error), Ok(spare)) => {
                self.clean_up(&spare.instance, None).await;
                self.spares.restock();
                Err(error)
            }
            (Err(error), Err(_)) => Err(error),
        }
    }

    pub(super) async fn make_spare(&self, kind: Kind, shape: Shape, stage: Stage) -> Result<Spare> {
        let instance = Instance::new(&self.data_dir, kind);
        let leftover = instance.clone();
        let made = self.blocking(move |host| {
            let (runtime, scratch) = (host.runtimes.get(kind)?, Tree::spare(instance.uid));
            fs::create_dir_all(instance.contract())?;
            host.pool.create(scratch, None, None)?;
            let guest = Guest::open(runtime.line(&instance))?;
            let sources = Sources {
                agent: host.agents.directory(&shape.guest_agent),
                scratch: host.pool.path(scratch),
            };
            let create = |network| runtime.create(&instance, &sources, &shape, stage, network);
            let process = host.boundary.with_network(create)??;
            Ok(Spare { instance, guest, process, shape, stage })
        });
        let made = made.await;
        if made.is_err() {
            self.clean_up(&leftover, None).await;
        }
        made
    }

    /// Blocks. Its filter goes only once nothing of the instance can wait for it.
    pub(super) fn destroy(&self, instance: &Instance) -> io::Result<()> {
        self.kill_instance(instance)?;
        self.remove_filter(instance)?;
        instance.destroy()
    }

    /// Removes an instance and its scratch space, which may have been given to `tenant`.
    pub(super) async fn clean_up(&self, instance: &Instance, tenant: Option<TenantUid>) {
        let instance = instance.clone();
        let cleaned = self.blocking(move |host| {
            host.destroy(&instance)?;
            let assigned = tenant.map(|tenant| Area::Scratch.tree(tenant, instance.uid));
            let mut places = assigned.into_iter().chain([Tree::spare(instance.uid)]);
            places.try_for_each(|tree| host.discard(tree))
        });
        if let Err(error) = cleaned.await {
            tracing::error!(%error, "what is left of a sandbox stays until the agent restarts");
        }
    }
}
