//! One run, and the task that watches it until it ends.

use std::{
    io,
    sync::{Arc, OnceLock},
    time::SystemTime,
};

use berth_api::{
    mesh::v1::EndedRun,
    scheduler::v1::{Ending, ending::Cause},
};
use berth_runtime::{Instance, Process};
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::{
    Identity, Launch, Terms,
    record::{Origin, Record, Settings},
    traffic::Traffic,
};
use crate::{
    boundary::Bounds, durable::When, error::Result, guest::Guest, host::Host, memory::Held,
};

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
    pub origin: Origin,
    pub guest: Guest,
    pub traffic: Traffic,
    pub bounds: Bounds,
    /// When this agent took charge of it.
    pub since: SystemTime,
    pub(super) terms: watch::Sender<Terms>,
    process: Process,
    /// Why the host is ending it, if it is.
    verdict: OnceLock<(Cause, &'static str)>,
    phase: watch::Sender<Phase>,
}

impl Run {
    pub fn has_ended(&self) -> bool {
        self.process.has_ended()
    }

    pub fn terms(&self) -> Terms {
        *self.terms.borrow()
    }

    /// What would launch it again as it is now, unless an earlier release started it.
    pub fn launch(&self) -> Option<Launch> {
        Some(Launch { terms: self.terms(), root_source: None, ..self.bounds.launch()? })
    }

    /// Goes on under new terms. False if it has ended, and then it is gone on return.
    pub async fn renew(&self, terms: Terms) -> io::Result<bool> {
        // Stored first: a run that ends from now on is reported under the new revision.
        let old = self.terms.send_replace(terms);
        if self.has_ended() {
            self.terms.send_replace(old);
            self.gone().await;
            return Ok(false);
        }
        self.record(self.launch().as_ref()).map(|()| true)
    }

    /// The caller has the volume's lock.
    pub fn record(&self, launch: Option<&Launch>) -> io::Result<()> {
        let (identity, origin) = (self.identity.clone(), self.origin.clone());
        let settings = launch.map(Settings::of);
        Record { identity, terms: self.terms(), origin, settings }.save(&self.instance)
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

    pub async fn gone(&self) {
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
        Record { identity, terms, origin, .. }: Record,
        instance: Instance,
        process: Process,
        guest: Guest,
        bounds: Bounds,
        room: Option<OwnedSemaphorePermit>,
    ) -> Arc<Run> {
        // Its guest would take a call that came before its release for one made to its source.
        let traffic = Traffic::default();
        traffic.close(|_| Held::find(&instance) == Some(Held::SinceLoad));
        let run = Arc::new(Run {
            origin,
            terms: watch::Sender::new(terms),
            identity,
            instance,
            guest,
            traffic,
            bounds,
            since: SystemTime::now(),
            process,
            verdict: OnceLock::new(),
            phase: watch::Sender::new(Phase::Running),
        });
        self.runs.insert(&run);
        self.keep_bounds(&run);
        self.attend(&run);
        self.timer.begin(run.identity.tenant, run.identity.volume);
        let (host, watched) = (self.clone(), run.clone());
        self.tasks.spawn(async move {
            tokio::select! {
                ended = watched.process.ended() => if let Err(error) = ended {
                    tracing::error!(%error, "cannot watch a sandbox, so it is ended");
                },
                () = watched.look_on() => {}
            }
            host.bury(&watched, room).await;
        });
        run
    }

    /// Ends a run's processes, and returns once it writes no more.
    pub async fn end(&self, run: &Run) -> Result<()> {
        self.end_as(run, (Cause::Requested, "a caller stopped it")).await
    }

    pub async fn end_as(&self, run: &Run, why: (Cause, &'static str)) -> Result<()> {
        if !run.has_ended() {
            run.verdict.get_or_init(|| why);
        }
        self.kill(run).await?;
        run.gone().await;
        Ok(())
    }

    pub async fn kill(&self, run: &Run) -> Result<()> {
        self.read_for_the_last_time(run);
        let instance = run.instance.clone();
        self.blocking(move |host| Ok(host.kill_instance(&instance)?)).await
    }

    async fn bury(&self, run: &Arc<Run>, room: Option<OwnedSemaphorePermit>) {
        let sandbox = run.identity.sandbox;
        while let Err(error) = self.kill(run).await {
            tracing::error!(%sandbox, %error, "a sandbox's processes will not end");
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        let (cause, message) = if let Some(&verdict) = run.verdict.get() {
            verdict
        } else if run.instance.ran_out_of_memory() {
            (Cause::OutOfMemory, "it ran out of memory")
        } else {
            tracing::error!(%sandbox, panic = self.runtime_of(&run.instance).last_words(&run.instance), "a sandbox crashed");
            match self.is_pool_full() {
                true => (Cause::Crashed, "its runtime ended while its host's pool was full"),
                false => (Cause::Crashed, "its runtime ended by itself"),
            }
        };
        self.drop_bounds(run).await;
        self.runs.remove(run);
        drop(room);
        // Whoever asked for the end has more to do, and tells the timer when that is done.
        let when = if cause == Cause::Requested { When::Soon } else { When::Now };
        self.timer.look(run.identity.tenant, run.identity.volume, when);
        run.phase.send_replace(Phase::Gone);

        if cause != Cause::Requested {
            let ending = Some(Ending { cause: cause.into(), message: message.into(), time: None });
            let revision = run.terms().revision;
            self.report_ending(EndedRun { sandbox_uid: sandbox.into(), revision, ending }).await;
        }
        run.phase.send_replace(Phase::Ended(cause));
        self.clean_up(&run.instance, Some(run.identity.tenant)).await;
    }
}
