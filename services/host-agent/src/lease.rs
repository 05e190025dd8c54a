//! The host's right to run its sandboxes. It cannot tell a partition from an outage, so when its
//! lease lapses it freezes them all, before the scheduler may start them elsewhere. With the next
//! lease it ends those that were replaced, and thaws the rest.
//!
//! A lease counts from when it was asked for, so a slow answer only shortens it.

use std::{
    collections::HashSet,
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use berth_api::{Fault, Reason, mesh::v1::RenewLeaseRequest, scheduler::v1::ending::Cause};
use berth_service::uid::SandboxUid;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};

use crate::{
    error::{Error, Result},
    host::Host,
    sandbox::Run,
};

const RENEWAL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(250);
const ANSWER_WAIT: Duration = Duration::from_secs(5);
/// How long a new agent lets what it adopted run with no lease.
const FIRST_WAIT: Duration = Duration::from_secs(10);
/// This file tells a new agent that the last one had no lease, and so to freeze all at once.
const LAPSED: &str = "lapsed";

#[derive(Clone, Copy, Default, PartialEq)]
enum Standing {
    /// A host with no object store is never replaced, and so needs no lease.
    #[default]
    Exempt,
    Awaited,
    Until(Instant),
    Lapsed,
}

#[derive(Default)]
pub struct Lease {
    standing: watch::Sender<Standing>,
    /// Which scheduler to ask.
    replica: AtomicUsize,
    /// Whether the scheduler knows this agent. It must have seen its pool before it grants a lease.
    pub registered: watch::Sender<bool>,
}

struct Grant {
    until: Instant,
    stale: HashSet<SandboxUid>,
}

/// The stale sandboxes, once the scheduler has named them.
type Verdict = watch::Receiver<Option<HashSet<SandboxUid>>>;

impl Lease {
    /// Reads the clock itself, since this process may have been stopped for a long time.
    pub fn check(&self) -> Result<(), Fault> {
        match *self.standing.borrow() {
            Standing::Exempt | Standing::Awaited => Ok(()),
            Standing::Until(end) if Instant::now() < end => Ok(()),
            _ => Err(lapsed()),
        }
    }

    /// [`Self::check`], for a call into a run that a new agent may not yet know to be stale.
    pub async fn confirm(&self) -> Result<(), Fault> {
        let mut standing = self.standing.subscribe();
        standing.wait_for(|now| *now != Standing::Awaited).await.expect("`self` holds the sender");
        self.check()
    }

    /// What to say of a sandbox that has neither a run nor saved memory here. Until the scheduler has
    /// seen this pool, it would take one that went with an earlier pool to have crashed.
    pub fn absence(&self) -> Error {
        if *self.registered.borrow() {
            return Error::NotRunning;
        }
        Reason::Unavailable.because("the sandbox's host has yet to register").into()
    }
}

fn lapsed() -> Fault {
    Reason::Unavailable
        .because("the sandbox's host cannot reach the scheduler, and keeps it frozen until it can")
}

impl Host {
    /// Keeps a lease for ever.
    pub fn keep_lease(self) -> impl Future<Output = ()> {
        self.lease.standing.send_replace(Standing::Awaited);
        async move {
            let mut grant = match self.data_dir.join(LAPSED).exists() {
                true => None,
                false => timeout(FIRST_WAIT, self.ask_until_granted(true)).await.ok(),
            };
            loop {
                let mut until = self.regain(grant.take()).await;
                loop {
                    self.lease.standing.send_replace(Standing::Until(until));
                    let now = Instant::now();
                    sleep_until(now + RENEWAL.min(until.saturating_duration_since(now) / 4)).await;
                    match timeout_at(until, self.ask_until_granted(false)).await {
                        Ok(grant) => until = grant.until,
                        Err(_) => break,
                    }
                }
            }
        }
    }

    /// Keeps every run frozen until there is a grant, and then ends those that it calls stale.
    async fn regain(&self, grant: Option<Grant>) -> Instant {
        let (verdict, mut keepers) = (watch::Sender::new(None), JoinSet::new());
        let mut kept = HashSet::new();
        let mut keep = |run: Arc<Run>| {
            if kept.insert(run.instance.uid) {
                keepers.spawn(self.clone().keep_frozen(run, verdict.subscribe()));
            }
        };
        let Grant { until, stale } = match grant {
            Some(grant) => grant,
            None => {
                tracing::warn!("the lease has lapsed, so every sandbox is frozen");
                self.lease.standing.send_replace(Standing::Lapsed);
                fs::write(self.data_dir.join(LAPSED), "").ok();
                // A start that was let in just before the lapse ends after it.
                let freeze = async {
                    loop {
                        self.runs.all().into_iter().for_each(&mut keep);
                        sleep(RETRY).await;
                    }
                };
                tokio::select! {
                    biased;
                    never = freeze => never,
                    grant = self.ask_until_granted(true) => grant,
                }
            }
        };
        let ending: Vec<_> = self
            .runs
            .all()
            .into_iter()
            .filter(|run| stale.contains(&run.identity.sandbox))
            .collect();
        for run in &ending {
            // From now on a call for it is sent to its new host.
            run.traffic.close(|_| true);
            keep(run.clone());
        }
        verdict.send_replace(Some(stale));
        fs::remove_file(self.data_dir.join(LAPSED)).ok();
        self.tasks.spawn(async move { drop(keepers.join_all().await) });
        until
    }

    /// Has the volume's lock meanwhile, so that no snapshot thaws the run.
    async fn keep_frozen(self, run: Arc<Run>, mut verdict: Verdict) {
        let sandbox = run.identity.sandbox;
        let _lock = self.fences.lock(run.identity.volume).await;
        let instance = run.instance.clone();
        let frozen = self.blocking(move |_| Ok(instance.freeze()?)).await;
        if let Err(error) = &frozen {
            tracing::error!(%sandbox, %error, "cannot freeze a sandbox");
        }
        let stale = verdict.wait_for(Option::is_some).await;
        if stale.is_ok_and(|stale| stale.iter().any(|stale| stale.contains(&sandbox))) {
            tracing::warn!(%sandbox, "ending a sandbox that was replaced");
            if let Err(error) = self.end_as(&run, (Cause::HostLost, "it was replaced")).await {
                tracing::error!(%sandbox, %error, "cannot end a stale sandbox");
            }
        }
    }

    async fn ask_until_granted(&self, lapsed: bool) -> Grant {
        loop {
            let mut registered = self.lease.registered.subscribe();
            registered.wait_for(|known| *known).await.expect("`self` holds the sender");
            match timeout(ANSWER_WAIT, self.ask(lapsed)).await {
                Ok(Ok(Some(grant))) => return grant,
                Ok(Ok(None)) => tracing::warn!("the scheduler has declared this host lost"),
                Ok(Err(error)) => tracing::warn!(%error, "cannot renew the lease"),
                Err(error) => tracing::warn!(%error, "cannot renew the lease"),
            }
            // One that has lost its database must not get this host declared lost by the others.
            self.lease.replica.fetch_add(1, Relaxed);
            sleep(RETRY).await;
        }
    }

    async fn ask(&self, lapsed: bool) -> Result<Option<Grant>> {
        let request = RenewLeaseRequest {
            host: self.name.clone(),
            free_bytes: self.pool.free_bytes()?,
            lapsed,
            running_uids: if lapsed { self.running_uids() } else { Vec::new() },
        };
        let asked = Instant::now();
        let answer = self
            .mesh
            .scheduler_replica(self.lease.replica.load(Relaxed))
            .renew_lease(request)
            .await
            .map_err(Fault::from);
        if answer.as_ref().is_err_and(|fault| fault.reason == Reason::NotFound) {
            self.lease.registered.send_replace(false);
        }
        let answer = answer?.into_inner();
        let stale = answer.stale_uids.iter().map(|uid| SandboxUid::parse(uid));
        let stale = stale.collect::<Result<_, _>>()?;
        let lease = answer.lease.and_then(|lease| Duration::try_from(lease).ok());
        Ok(lease.map(|lease| Grant { until: asked + lease, stale }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_sandbox_is_said_to_have_ended_before_its_host_has_registered() {
        let lease = Lease::default();
        assert!(lease.absence().is(Reason::Unavailable));
        lease.registered.send_replace(true);
        assert!(matches!(lease.absence(), Error::NotRunning));
    }
}
