//! Draining. The host's row says that a drain is wanted, and whoever has the drain's lock goes over
//! all that the host still holds. After a crash or an outage the reconciler does so again.

use berth_api::{
    Fault, Reason,
    mesh::v1::{DrainVolumesRequest, FlushHostRequest},
    name::Kind,
};
use berth_service::uid::{self, HostUid, SandboxUid};
use berth_store::{Error, Lock, Request, Result};
use futures::StreamExt;
use uuid::Uuid;

use crate::{
    Scheduler,
    store::{
        hosts::{self, DrainFailure, Order},
        moves, sandboxes,
    },
};

const MOVES_AT_ONCE: usize = 4;
/// The error has to fit in a header.
const NAMED: usize = 8;
const CAUSE_BYTES: usize = 300;

/// What could not be moved.
#[derive(Default)]
struct Left {
    count: usize,
    named: Vec<String>,
    reason: Option<Reason>,
}

impl Left {
    fn add(&mut self, what: &str, error: &Error) {
        self.count += 1;
        // While anything may yet pass, the drain is not over.
        if self.reason.is_none() || !error.is_final() {
            self.reason = Some(error.reason());
        }
        if self.named.len() < NAMED {
            let cause = error.to_string().replace('\0', "?");
            self.named
                .push(format!("{what}: {}", &cause[..cause.floor_char_boundary(CAUSE_BYTES)]));
        }
    }

    fn fault(mut self, host: &str) -> Option<Fault> {
        if self.count > NAMED {
            self.named.push(format!("and {} more", self.count - NAMED));
        }
        let message = format!("host \"{host}\" is not drained: {}", self.named.join("; "));
        Some(self.reason?.because(message))
    }
}

/// Names a host's drain, for its lock and its request ids.
fn drain_of(host: HostUid) -> Uuid {
    uid::derive(host, "drain")
}

impl Scheduler {
    pub async fn drain(&self, id: &str, request: &Request) -> Result<()> {
        let pool = &self.database.pool;
        let drain = drain_of(hosts::find(pool, id).await?.uid);
        let first = self.order(id, Order::Drain, drain, request).await?;
        let lock = self.database.lock(drain).await?;
        self.finish_drain(id, &lock).await?;

        let host = hosts::find(pool, id).await?;
        let fault = match host.drain_failure {
            Some(failure) => {
                Reason::parse(&failure.reason).unwrap_or(Reason::Internal).because(&failure.message)
            }
            None if host.draining => Reason::Unavailable.because("another drain has begun"),
            None if host.drained || !first => return Ok(()),
            None => Reason::Conflict.because(format!("host \"{id}\" was uncordoned meanwhile")),
        };
        Err(fault.about(Kind::Host, id).into())
    }

    pub async fn carry_on_drain(self, id: String) -> Result<()> {
        let drain = drain_of(hosts::find(&self.database.pool, &id).await?.uid);
        match self.database.try_lock(drain).await? {
            Some(lock) => self.finish_drain(&id, &lock).await,
            None => Ok(()),
        }
    }

    /// Fails only if the drain is to go on. Any other outcome is in the host's row.
    async fn finish_drain(&self, id: &str, _lock: &Lock) -> Result<()> {
        let (pool, mut left) = (&self.database.pool, Left::default());
        if !hosts::find(pool, id).await?.draining {
            return Ok(());
        }
        let mut page = moves::on_host(pool, id, None).await?;
        while let Some(&last) = page.last() {
            let moves: Vec<_> = page.iter().map(|&uid| self.send_away(uid, id)).collect();
            let moves = futures::stream::iter(moves).buffer_unordered(MOVES_AT_ONCE);
            for (name, error) in moves.collect::<Vec<_>>().await.into_iter().flatten() {
                left.add(&name, &error);
            }
            page = moves::on_host(pool, id, Some(last)).await?;
        }
        let host = hosts::find(pool, id).await?;
        if !host.draining {
            return Ok(());
        }
        // It was uncordoned for a moment, or a sandbox came back from a move that failed.
        if left.count == 0 && !moves::on_host(pool, id, None).await?.is_empty() {
            return Err(Reason::Unavailable.because("a sandbox came during the drain").into());
        }

        let volumes = DrainVolumesRequest { host: id.into() };
        if let Err(status) = self.mesh.volumes().drain_volumes(volumes).await {
            left.add("its volumes", &status.into());
        }
        let flush = FlushHostRequest { host: id.into() };
        if let Err(status) = self.mesh.snapshots().flush_host(flush).await {
            left.add("its images and snapshots", &status.into());
        }
        // A drained host may be switched off at once, and should hold no copy of what has moved.
        if let Err(error) = self.deliver_discards(id).await {
            tracing::warn!(host = id, %error, "cannot clear a drained host yet");
        }

        let mut transaction = pool.begin().await?;
        let failure = match left.fault(id) {
            Some(fault) if fault.reason.is_transient() => return Err(fault.into()),
            Some(Fault { reason, message, .. }) => {
                Request::forget(&mut transaction, drain_of(host.uid)).await?;
                Some(DrainFailure { reason: reason.as_str().into(), message })
            }
            None => None,
        };
        hosts::end_drain(&mut *transaction, host.uid, failure).await?;
        Ok(transaction.commit().await?)
    }

    /// Returns the sandbox's name and the cause, if it stays.
    async fn send_away(&self, uid: SandboxUid, host: &str) -> Option<(String, Error)> {
        let error = self.vacate(uid, host).await.err()?;
        match sandboxes::get(&self.database.pool, uid).await {
            // It was deleted, or the failure came after it had left for good.
            Ok(None) => None,
            Ok(Some(now)) if now.host != host && now.plan.is_none() => None,
            Ok(Some(now)) => {
                Some((format!("tenants/{}/sandboxes/{}", now.tenant_id, now.id), error))
            }
            Err(error) => Some((format!("sandbox {uid}"), error)),
        }
    }
}
