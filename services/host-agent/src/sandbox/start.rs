//! Starting a sandbox afresh. A crash leaves an instance with no record, which the next agent
//! destroys.

use std::time::Duration;

use berth_api::{Fault, guest::v1::BootRequest, limits::quote, policy::v1::Scope};
use berth_runtime::Stage;

use super::{Incarnation, Launch, Spare};
use crate::{
    error::{Error, Result},
    guest::present,
    host::Host,
    scope::with_filter,
};

const BOOT_TIMEOUT: Duration = Duration::from_secs(60);

impl Host {
    pub async fn ensure_running(&self, launch: Launch) -> Result<()> {
        let _pin = self.need_for(launch.identity.root(), launch.root_source).await?;
        let _lock = self.admit(&launch).await?;
        if let Some(run) = self.runs.on_volume(launch.identity.volume)
            && run.renew(launch.terms).await?
        {
            return self.rebind(&run, launch).await;
        }
        let (kind, room) = (launch.runtime(), self.runs.reserve()?);
        let shape = self.shape(kind, launch.limits())?;
        let asked = launch.clone();
        let files = self.blocking(move |host| {
            host.ensure_files(&asked)?;
            host.forget_pause(asked.identity.paused())
        });

        let granted = async {
            let (files, granted) = tokio::join!(files, self.granted(launch));
            self.behind_closed_gate(files.and(granted)?).await
        };
        let (launch, spare) = self.with_spare(granted, kind, shape, Stage::Booted).await?;
        let tenant = launch.identity.tenant;
        let headroom = self.headroom(&spare.instance, tenant);
        let booted = self.boot(&spare, &launch).await;
        let booted = booted.map_err(|error| self.unless_full(&spare.instance, tenant, error));
        let run = self.begin_run(booted, spare, &launch, Some(room)).await?;
        headroom.close_after(&run).await
    }

    async fn boot(&self, spare: &Spare, launch: &Launch) -> Result<()> {
        let who = &launch.identity;
        self.furnish(spare, launch, [who.root(), who.workspace()], Incarnation::Started).await?;
        // The boot gives an empty volume to the image's user. It follows the root's links, so it gets to
        // write no other.
        let (ungated, gated) = (launch.grant.scope.clone().unwrap_or_default(), launch.scope());
        let lifted = ungated != gated
            && tokio::fs::read_dir(self.pool.path(who.workspace()))
                .await?
                .next_entry()
                .await?
                .is_none();
        if lifted {
            self.enforce(spare, ungated).await?;
        }
        let machine = Some(launch.machine.clone());
        let request =
            BootRequest { hostname: who.sandbox_id.clone(), machine, present: Some(present()) };
        let boot = async {
            match tokio::time::timeout(BOOT_TIMEOUT, spare.guest.agent().boot(request)).await {
                Ok(Ok(_)) => Ok(()),
                Ok(Err(status)) => Err(quote(&Fault::from(status).message)),
                Err(_) => Err(format!("its guest agent did not answer in {BOOT_TIMEOUT:?}")),
            }
        };
        if let Err(problem) = self.unless_it_ends(spare, boot).await {
            self.check_mounts_lasted(&spare.instance, launch).await?;
            return Err(Error::Start(spare.blame(problem)));
        }
        if lifted { self.enforce(spare, gated).await } else { Ok(()) }
    }

    async fn enforce(&self, spare: &Spare, scope: Scope) -> Result<()> {
        let instance = spare.instance.clone();
        self.blocking(move |_| {
            Ok(with_filter(&instance, |filter| filter.enforce(&scope)).map(drop)?)
        })
        .await
    }
}
