//! Stopping a run, saving its memory, and letting it run on.
//!
//! A mark in its directory says that its guest may be held. The mark goes only once the guest has
//! been released, so whoever finds it, after a failure or a crash, can finish that.

use std::{fs, io, path::PathBuf, sync::Arc, time::Duration};

use berth_api::{
    Fault,
    guest::v1::{HoldRequest, ReleaseRequest},
    limits::quote,
    scheduler::v1::ending::Cause,
};
use berth_runtime::{Instance, Shape};
use tokio::time::{sleep, timeout};

use crate::{
    error::{Error, Result},
    files::Staged,
    guest::{Guest, present},
    host::Host,
    sandbox::Run,
};

const GUEST_WAIT: Duration = Duration::from_secs(30);
const RELEASE_WAIT: Duration = Duration::from_secs(90);
const RETRY: Duration = Duration::from_secs(1);

/// Why a guest is held.
#[derive(Clone, Copy, PartialEq)]
pub enum Held {
    ForSave,
    SinceLoad,
}

impl Held {
    pub fn mark(self, instance: &Instance) -> io::Result<()> {
        fs::write(self.path(instance), "")
    }

    pub fn find(instance: &Instance) -> Option<Self> {
        [Self::ForSave, Self::SinceLoad].into_iter().find(|held| held.path(instance).exists())
    }

    fn path(self, instance: &Instance) -> PathBuf {
        instance.directory.join(if self == Self::ForSave { "saving" } else { "loaded" })
    }
}

/// Holds a guest's processes. If they are held already, this only shows that it answers.
pub async fn hold(guest: &Guest, files_only: bool) -> Result<(), String> {
    match timeout(GUEST_WAIT, guest.agent().hold(HoldRequest { files_only })).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(status)) => {
            Err(format!("its agent failed: {}", quote(&Fault::from(status).message)))
        }
        Err(_) => Err(format!("its agent did not answer in {GUEST_WAIT:?}")),
    }
}

impl Host {
    /// Saves a run's memory in a staged tree, which has no record yet. Whatever the result, the run
    /// writes nothing more until [`Self::run_on`]. The caller has the volume's lock.
    pub async fn save(&self, run: &Run) -> Result<(Staged, Shape)> {
        // What an older runtime saves, this host could not load.
        const OLD: &str =
            "an earlier release of Berth or its runtime started it; stop and start it once";
        let current = |shape: &Shape| {
            shape.runtime_version == self.runtime_of(&run.instance).engine().version
        };
        let shape = run.origin.shape.clone().filter(current).ok_or(Error::Save(OLD.into()))?;
        self.spares.expect((run.instance.kind, shape.limits));
        let tenant = run.identity.tenant;
        let image = self.blocking(move |host| host.stage(tenant, None, None)).await?;

        // A release that is still owed must not be mistaken for this one.
        self.run_on(run).await?;
        Held::ForSave.mark(&run.instance)?;
        let held = hold(&run.guest, false).await;
        held.map_err(|why| self.unless_full(&run.instance, tenant, Error::Save(why)))?;
        let parted = run.guest.part().await;
        parted.map_err(|error| Error::Save(format!("its agent kept its socket: {error}")))?;
        let instance = run.instance.clone();
        self.blocking(move |host| match host.runtime_of(&instance).save(&instance, &host.pool.path(image.tree)) {
            Ok(()) => {
                host.note_open_files(&instance, &host.pool.path(image.tree)).map(|()| (image, shape))
            }
            Err(berth_runtime::Error::Io(error)) => Err(error.into()),
            Err(berth_runtime::Error::DeletedFile(path)) => Err(Error::Save(format!(
                "a process still uses the deleted file {}; close it, or keep such files in /tmp",
                quote(&path)
            ))),
            Err(error) => Err(Error::Save(quote(&error.to_string()))),
        })
        .await
    }

    /// Lets a run go on if it is held. One that cannot be made to is of no more use, and is ended.
    /// The caller has the volume's lock.
    pub async fn run_on(&self, run: &Run) -> Result<()> {
        let sandbox = run.identity.sandbox;
        let released = async {
            while let Err(error) = self.release(run).await {
                tracing::warn!(%sandbox, %error, "cannot release a sandbox yet");
                sleep(RETRY).await;
            }
        };
        tokio::select! {
            biased;
            () = run.gone() => return Err(Error::NotRunning),
            released = timeout(RELEASE_WAIT, released) => if released.is_ok() { return Ok(()) },
        }
        let why = (Cause::Crashed, "it did not go on after its memory was saved or loaded");
        self.end_as(run, why).await.map_err(Error::unfinished)?;
        Err(Error::NotRunning)
    }

    /// [`Self::run_on`], once the volume's lock is free.
    pub fn run_on_soon(&self, run: Arc<Run>) {
        let host = self.clone();
        self.tasks.spawn(async move {
            let _lock = host.fences.lock(run.identity.volume).await;
            if let Err(error) = host.run_on(&run).await {
                tracing::warn!(sandbox = %run.identity.sandbox, %error, "a sandbox did not run on");
            }
        });
    }

    /// One attempt of [`Self::run_on`].
    pub async fn release(&self, run: &Run) -> Result<()> {
        let Some(held) = Held::find(&run.instance) else { return Ok(()) };
        if held == Held::ForSave {
            let instance = run.instance.clone();
            self.blocking(move |host| Ok(host.runtime_of(&instance).resume(&instance)?)).await?;
            run.guest.rejoin().await?;
        }
        let hostname = run.identity.sandbox_id.clone();
        let request =
            ReleaseRequest { hostname, revived: held == Held::SinceLoad, present: Some(present()) };
        let released = run.guest.agent().release(request).await;
        released.map_err(|status| io::Error::other(quote(&Fault::from(status).message)))?;
        fs::remove_file(held.path(&run.instance))?;
        if held == Held::SinceLoad {
            run.traffic.open(Duration::ZERO);
        }
        Ok(())
    }
}
