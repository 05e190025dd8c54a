//! One run, and the task that watches it until it ends.

use std::{
    fs, io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use berth_api::{
    mesh::v1::EndedRun,
    scheduler::v1::{Ending, ending::Cause},
};
use berth_gvisor::{Instance, Process};
use berth_pool::{Area, Tree};
use berth_service::uid::{SandboxUid, TenantUid, VolumeUid};
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tonic::transport::Channel;

use crate::{error::Result, host::Host};

/// Written once the guest has booted. An instance without one is never adopted.
const RECORD: &str = "run.v1.json";
/// So that one sandbox cannot take all the streams of a connection that it shares with others.
const CALLS: usize = 2048;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub tenant: TenantUid,
    pub sandbox: SandboxUid,
    pub sandbox_id: String,
    pub volume: VolumeUid,
    /// The revision and generation that it was last started under.
    pub revision: u64,
    pub generation: u64,
}

impl Identity {
    pub(super) fn load(instance: &Instance) -> Option<Self> {
        serde_json::from_slice(&fs::read(instance.directory.join(RECORD)).ok()?).ok()
    }

    pub(super) fn save(&self, instance: &Instance) -> io::Result<()> {
        let partial = instance.directory.join("run.partial");
        fs::write(&partial, serde_json::to_vec(self)?)?;
        fs::rename(partial, instance.directory.join(RECORD))
    }

    pub(super) fn scratch(&self, instance: &Instance) -> Tree {
        Area::Scratch.tree(self.tenant, instance.uid)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// It writes no more, and is out of the index.
    Gone,
    /// The scheduler has been told too, if it could be.
    Ended(Cause),
}

pub struct Run {
    pub identity: Identity,
    pub instance: Instance,
    pub guest: Channel,
    pub calls: Arc<Semaphore>,
    pub(super) revision: AtomicU64,
    process: Process,
    requested: AtomicBool,
    phase: watch::Sender<Phase>,
}

impl Run {
    pub fn has_ended(&self) -> bool {
        self.process.has_ended()
    }

    pub async fn ending(&self) -> Cause {
        let mut phases = self.phase.subscribe();
        loop {
            if let Phase::Ended(cause) = *phases.borrow_and_update() {
                return cause;
            }
            phases.changed().await.expect("`self` holds the sender");
        }
    }

    pub(super) async fn gone(&self) {
        self.phase
            .subscribe()
            .wait_for(|phase| *phase != Phase::Running)
            .await
            .expect("`self` holds the sender");
    }
}

impl Host {
    /// Takes charge of an instance whose guest has booted.
    pub(super) fn watch(
        &self,
        identity: Identity,
        instance: Instance,
        process: Process,
        guest: Channel,
        room: Option<OwnedSemaphorePermit>,
    ) {
        let run = Arc::new(Run {
            revision: identity.revision.into(),
            identity,
            instance,
            guest,
            calls: Arc::new(Semaphore::new(CALLS)),
            process,
            requested: false.into(),
            phase: watch::Sender::new(Phase::Running),
        });
        self.runs.insert(&run);
        let host = self.clone();
        self.tasks.spawn(async move {
            if let Err(error) = run.process.ended().await {
                tracing::error!(%error, "cannot watch a sandbox, so it is ended");
            }
            host.bury(&run, room).await;
        });
    }

    /// Ends a run's processes, and returns once it writes no more.
    pub(super) async fn end(&self, run: &Run) -> Result<()> {
        run.requested.store(!run.has_ended(), SeqCst);
        self.kill(run).await?;
        run.gone().await;
        Ok(())
    }

    pub async fn kill(&self, run: &Run) -> Result<()> {
        let instance = run.instance.clone();
        self.blocking(move |_| Ok(instance.kill()?)).await
    }

    async fn bury(&self, run: &Run, room: Option<OwnedSemaphorePermit>) {
        let sandbox = run.identity.sandbox;
        while let Err(error) = self.kill(run).await {
            tracing::error!(%sandbox, %error, "a sandbox's processes will not end");
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        let (cause, message) = if run.requested.load(SeqCst) {
            (Cause::Requested, "a caller stopped it")
        } else if run.instance.ran_out_of_memory() {
            (Cause::OutOfMemory, "it ran out of memory")
        } else {
            tracing::error!(%sandbox, panic = run.instance.panic_message(), "a sandbox crashed");
            (Cause::Crashed, "its runtime ended by itself")
        };
        self.runs.remove(run);
        drop(room);
        run.phase.send_replace(Phase::Gone);

        if cause != Cause::Requested {
            let ending = Some(Ending { cause: cause.into(), message: message.into(), time: None });
            let revision = run.revision.load(SeqCst);
            self.report_ending(EndedRun { sandbox_uid: sandbox.into(), revision, ending }).await;
        }
        run.phase.send_replace(Phase::Ended(cause));
        self.clean_up(&run.identity, &run.instance).await;
    }

    pub(super) async fn clean_up(&self, identity: &Identity, instance: &Instance) {
        let (scratch, instance) = (identity.scratch(instance), instance.clone());
        let cleaned = self.blocking(move |host| {
            instance.destroy()?;
            host.discard(scratch)
        });
        if let Err(error) = cleaned.await {
            tracing::error!(%error, "what is left of a sandbox stays until the agent restarts");
        }
    }
}
