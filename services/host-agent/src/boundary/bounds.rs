//! Putting a run's grant in force. Egress changes at once, and so does the scope of a run that has a
//! filter. A first scope, and clearing the guest's caches, wait for the volume's lock, since they may
//! replace the run. The guest's contract shows a grant once all that is done.

use std::{io, mem, sync::Arc, time::Duration};

use berth_api::{Reason, mesh::v1::Grant, policy::v1::Scope, scheduler::v1::ending::Cause};
use berth_egress::Admission;
use berth_runtime::Instance;
use berth_scope::{Filter, Stale};
use tokio::{
    sync::{Mutex, MutexGuard, watch},
    time::sleep,
};

use crate::{
    error::Result,
    files::Unwritten,
    host::Host,
    sandbox::{Identity, Launch, Run, contract},
};

/// How long a new scope waits for a microVM to hand over what it has written to mapped files.
const TIME_TO_WRITE_OUT: Duration = Duration::from_secs(2);

pub struct Bounds {
    /// With the latest grant. `None` for a run of a release that did not record it.
    pub(super) launch: watch::Sender<Option<Launch>>,
    /// `None` with no network, and after the run. Whoever changes `launch` holds this meanwhile.
    admission: Mutex<Option<Admission>>,
    /// The scope that is in force. `None` while it changes, or if the last agent put it there.
    scope: watch::Sender<Option<Scope>>,
    /// Held while its filter is given a scope, so that no older one arrives later.
    filtered: Mutex<Filtered>,
}

#[derive(Default)]
struct Filtered {
    /// What its filter has, if that is known.
    scope: Option<Scope>,
    /// What the guest has yet to drop.
    stale: Stale,
}

impl Bounds {
    pub fn launch(&self) -> Option<Launch> {
        self.launch.borrow().clone()
    }

    /// Returns once its volume has had a session.
    pub async fn gated(&self) {
        let has_gate =
            |launch: &Option<Launch>| launch.as_ref().is_some_and(|it| it.gate.revision > 0);
        self.launch.subscribe().wait_for(has_gate).await.expect("`self` is the sender");
    }

    /// Replaces the grant, unless the run has another policy by now.
    pub(super) async fn regrant(&self, policy: &str, change: impl FnOnce(&Grant) -> Grant) {
        let admission = self.admission.lock().await;
        if let Some(launch) = self.launch().filter(|it| it.machine.policy_uid == policy) {
            let grant = Arc::new(change(&launch.grant));
            if grant != launch.grant {
                self.replace(&admission, Launch { grant, ..launch }).await;
            }
        }
    }

    /// Catches up with what the run before heard while this one was being made from `launch`.
    pub async fn succeed(&self, before: &Self, launch: &Launch) {
        if let Some(last) = before.launch() {
            let later =
                |own: &Grant| if *own == *launch.grant { &*last.grant } else { own }.clone();
            self.regrant(&last.machine.policy_uid, later).await;
        }
    }

    async fn replace(&self, admission: &Option<Admission>, launch: Launch) {
        if let Some(admission) = admission {
            admission.grant(Grant::clone(&launch.grant)).await;
        }
        self.launch.send_replace(Some(launch));
    }

    fn scope_wanted(&self) -> Option<Scope> {
        self.launch.borrow().as_ref().filter(|it| it.has_grant()).map(Launch::scope)
    }

    /// The scope that its grant has, if that is not known to be in force.
    fn scope_owed(&self) -> Option<Scope> {
        self.scope_wanted().filter(|wanted| self.scope.borrow().as_ref() != Some(wanted))
    }

    pub(super) fn may_be_scoped(&self) -> bool {
        self.scope.borrow().as_ref() != Some(&Scope::default())
    }
}

impl Host {
    /// For an instance that already runs. Nothing goes out until it has a grant.
    pub fn adopt_bounds(
        &self,
        instance: &Instance,
        who: &Identity,
        launch: Option<Launch>,
    ) -> Result<Bounds> {
        let doors = match (&self.boundary.proxy, instance.gate()?) {
            (Some(proxy), Some(gate)) => Some((proxy, gate.open_doors()?)),
            _ => None,
        };
        Ok(Bounds {
            // A release that recorded no launch had no filters either.
            scope: watch::Sender::new(launch.is_none().then(Scope::default)),
            launch: watch::Sender::new(launch),
            filtered: Mutex::default(),
            admission: Mutex::new(
                doors.map(|(proxy, doors)| proxy.admit(who.sandbox.into(), doors)),
            ),
        })
    }

    /// For an instance that has been furnished for `launch`, and whose processes do not run yet.
    pub async fn set_bounds(&self, instance: &Instance, launch: &Launch) -> Result<Bounds> {
        let bounds = self.adopt_bounds(instance, &launch.identity, Some(launch.clone()))?;
        bounds.scope.send_replace(Some(launch.scope()));
        bounds.filtered.lock().await.scope = Some(launch.scope());
        if !launch.machine.policy_uid.is_empty() {
            let admission = bounds.admission.lock().await;
            check_network(&admission, &launch.grant)?;
            bounds.replace(&admission, launch.clone()).await;
        }
        Ok(bounds)
    }

    /// Gives a run the policy of `launch` and the latest gate, and returns once they are in force. The run
    /// may have been replaced by then. If it refuses them, it keeps those before. The caller has the
    /// volume's lock.
    pub async fn rebind(&self, run: &Arc<Run>, launch: Launch) -> Result<()> {
        let mut launch = self.behind_latest_gate(launch);
        let policy = launch.machine.policy_uid.clone();
        let current =
            || run.launch().filter(|it| it.machine.policy_uid == policy && it.has_grant());
        if current().is_none() {
            launch = self.granted(launch).await?;
        }
        let admission = run.bounds.admission.lock().await;
        match current() {
            // It is being followed, so no grant is later.
            Some(current) => launch.grant = current.grant,
            None => check_network(&admission, &launch.grant)?,
        }
        let before = run.launch().unwrap_or_else(|| without_policy(launch.clone()));
        let gate = launch.gate.revision;
        run.record(Some(&launch))?;
        run.bounds.replace(&admission, launch).await;
        drop(admission);
        if let Err(error) = self.apply_scope(run).await {
            let same_policy = before.machine.policy_uid == policy;
            if (!same_policy || before.gate.revision != gate) && !run.has_ended() {
                let admission = run.bounds.admission.lock().await;
                // Another policy's grant may have changed meanwhile, so it is asked for again.
                let grant =
                    current().filter(|_| same_policy).map(|it| it.grant).unwrap_or_default();
                let before = Launch { grant, ..before };
                run.record(Some(&before))?;
                run.bounds.replace(&admission, before).await;
                drop(admission);
                self.run_on(run).await?;
            }
            return Err(error);
        }
        self.show_grant(run).await
    }

    /// Keeps a run's policy in force until it is gone.
    pub fn keep_bounds(&self, run: &Arc<Run>) {
        self.boundary.audit.open(&run.identity);
        let (host, run) = (self.clone(), run.clone());
        let mut launches = run.bounds.launch.subscribe();
        if run.bounds.scope_owed().is_some() {
            launches.mark_changed();
        }
        self.tasks.spawn(async move {
            let follow = async {
                tokio::select! {
                    () = run.gone() => {}
                    () = host.follow_grants(&run) => {}
                }
            };
            // A new scope can end the run, and must not be cancelled by that.
            let mut early = launches.clone();
            let settle = async {
                while next_launch(&run, &mut launches).await {
                    if let Err(error) = host.settle(&run).await {
                        let sandbox = run.identity.sandbox;
                        tracing::error!(%sandbox, %error, "cannot apply a policy");
                    }
                }
            };
            // A failure here is met again there.
            let filter = async {
                while next_launch(&run, &mut early).await {
                    if host.caches_writes(&run) && run.bounds.scope_owed().is_some() {
                        sleep(TIME_TO_WRITE_OUT).await;
                    }
                    host.tell_filter(&run).await.ok();
                }
            };
            tokio::join!(follow, settle, filter);
        });
    }

    /// For a run whose processes have ended.
    pub async fn drop_bounds(&self, run: &Arc<Run>) {
        run.bounds.admission.lock().await.take();
        self.audit_scopes(vec![run.clone()]).await;
        self.boundary.audit.close(run.identity.sandbox);
    }

    async fn settle(&self, run: &Arc<Run>) -> Result<()> {
        if run.bounds.scope_owed().is_some() {
            let _lock = self.fences.lock(run.identity.volume).await;
            if let Err(error) = self.apply_scope(run).await {
                self.end_as(run, (Cause::Crashed, "its policy's scope could not be applied"))
                    .await?;
                return Err(error);
            }
        }
        self.show_grant(run).await
    }

    /// The caller has the volume's lock.
    async fn apply_scope(&self, run: &Arc<Run>) -> Result<()> {
        let Some(scope) = run.bounds.scope_owed().filter(|_| !run.has_ended()) else {
            return Ok(());
        };
        // Otherwise a change back to the old scope would seem to be in force already.
        run.bounds.scope.send_replace(None);
        if self.caches_writes(run) && Filter::find(&run.instance.directory)?.is_some() {
            self.write_out(run, Unwritten::IsLeftOut).await?;
        }
        let stale = self.tell_filter(run).await?.map(|mut told| mem::take(&mut told.stale));
        self.rescope(run, &scope, stale).await?;
        // What the old scope refused is not left in a filter that nobody asks any more.
        self.audit_scopes(vec![run.clone()]).await;
        run.bounds.scope.send_replace(Some(scope));
        Ok(())
    }

    /// Gives the run's filter the scope of its latest grant. `None` if it has no filter.
    async fn tell_filter<'r>(&self, run: &'r Run) -> Result<Option<MutexGuard<'r, Filtered>>> {
        let Some(filter) = Filter::find(&run.instance.directory)? else { return Ok(None) };
        let mut filtered = run.bounds.filtered.lock().await;
        let wanted = run.bounds.scope_wanted();
        if let Some(scope) = wanted.filter(|it| filtered.scope.as_ref() != Some(it)) {
            run.bounds.scope.send_replace(None);
            filtered.scope = None;
            let given = scope.clone();
            let enforce = move |_: &Host| Ok(filter.enforce(&given).map_err(io::Error::from)?);
            let stale = self.blocking(enforce).await?.max(filtered.stale);
            *filtered = Filtered { scope: Some(scope), stale };
        }
        Ok(Some(filtered))
    }

    async fn show_grant(&self, run: &Run) -> Result<()> {
        let _turn = run.bounds.admission.lock().await;
        let in_force = !run.has_ended() && run.bounds.scope_owed().is_none();
        let Some(launch) = run.launch().filter(|it| in_force && it.has_grant()) else {
            return Ok(());
        };
        let directory = run.instance.contract();
        let show = move |host: &Host| {
            Ok(contract::update(&directory, &launch, &host.boundary.public_roots)?)
        };
        self.blocking(show).await
    }
}

/// False once the run is gone.
async fn next_launch(run: &Run, launches: &mut watch::Receiver<Option<Launch>>) -> bool {
    tokio::select! {
        biased;
        () = run.gone() => false,
        _ = launches.changed() => true,
    }
}

fn without_policy(mut launch: Launch) -> Launch {
    launch.machine.policy_id.clear();
    launch.machine.policy_uid.clear();
    launch
}

fn check_network(admission: &Option<Admission>, grant: &Grant) -> Result<()> {
    const NONE: &str = "the policy has egress rules, and the sandbox has no network: an earlier \
        release started it, so stop and start it once; or its host gives none";
    match admission {
        None if !grant.egress.is_empty() => Err(Reason::NotConfigured.because(NONE).into()),
        _ => Ok(()),
    }
}
