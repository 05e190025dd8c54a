//! A runtime that has seen nothing of any tenant. Every run begins as one, whether it was kept ready
//! or is made on the spot. It has no record, so it ends with the agent that made it.

use std::{fs, io};

use berth_gvisor::{Instance, Process, Shape, Sources, Stage};
use berth_pool::{Area, Tree};
use berth_service::uid::TenantUid;

use super::contract;
use crate::{error::Result, guest::Guest, host::Host};

pub struct Spare {
    pub instance: Instance,
    pub guest: Guest,
    pub(super) process: Process,
    pub(super) shape: Shape,
    pub(super) stage: Stage,
}

impl Spare {
    /// Waits for something from its guest, or says why that will never come.
    pub async fn unless_it_ends(
        &self,
        answer: impl Future<Output = Result<(), String>>,
    ) -> Result<(), String> {
        tokio::select! {
            biased;
            answer = answer => answer,
            _ = self.process.ended() => {
                Err(self.instance.panic_message().unwrap_or("its runtime ended".into()))
            }
        }
    }

    /// The real cause, if `problem` is only what followed from it.
    pub fn blame(&self, problem: String) -> String {
        if self.instance.ran_out_of_memory() { "it needs more memory".into() } else { problem }
    }
}

impl Host {
    /// Gets a spare while `files` are made ready for it.
    pub async fn with_spare<T>(
        &self,
        files: impl Future<Output = Result<T>>,
        shape: Shape,
        stage: Stage,
    ) -> Result<(T, Spare)> {
        let spare = async {
            match self.spares.take(&shape, stage) {
                Some(spare) => Ok(spare),
                None => self.make_spare(shape, stage).await,
            }
        };
        match tokio::join!(files, spare) {
            (Ok(files), spare) => Ok((files, spare?)),
            (Err(error), Ok(spare)) => {
                self.clean_up(&spare.instance, None).await;
                Err(error)
            }
            (Err(error), Err(_)) => Err(error),
        }
    }

    pub(super) async fn make_spare(&self, shape: Shape, stage: Stage) -> Result<Spare> {
        let instance = self.gvisor.instance();
        let leftover = instance.clone();
        let made = self.blocking(move |host| {
            let (contract, scratch) = (contract::directory(&instance), Tree::spare(instance.uid));
            fs::create_dir_all(&contract)?;
            host.pool.create(scratch, None, None)?;
            let guest = Guest::listen(&contract)?;
            let sources = Sources { contract, scratch: host.pool.path(scratch) };
            let create = |network| instance.create(&host.gvisor, &sources, &shape, stage, network);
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
