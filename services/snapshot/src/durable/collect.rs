//! Garbage collection, one tenant at a time, beside running uploads.
//!
//! While a tenant has a collector, new uploads refer only to their own packs and to their pinned
//! bases. The collector lists the packs, outwaits the uploads that began before that ended, and only
//! then reads the roots. So whatever refers to a listed pack, now or later, is reached from a root.
//!
//! A collection that fails or is cut off stays the tenant's collector until another succeeds or a
//! quarter of an hour has passed, since its last deletion may still land.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use berth_api::{
    Reason,
    snapshot::v1::{CollectGarbageResponse, SkippedTenant},
};
use berth_service::{step, uid::TenantUid};
use berth_store::{Deadline, Result};
use berth_tree::{Archive, Collected, Packs, Root};
use tokio::{sync::watch, time::Instant};
use uuid::Uuid;

use super::{fault, record};
use crate::{
    Snapshots,
    error::Refusal,
    store::{release, stored, tenants, uploads},
};

const LEASE: Duration = Duration::from_secs(15);
/// How long after asking for its lease a collector still starts to delete.
const TRUST: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);
/// For another collection, and again for uploads.
const PATIENCE: Duration = Duration::from_mins(10);
const POLL: Duration = Duration::from_millis(200);
const MOST_SKIPPED: usize = 1000;

impl Snapshots {
    pub async fn collect_garbage(
        &self,
        only: Option<TenantUid>,
        dry_run: bool,
    ) -> Result<CollectGarbageResponse> {
        let durable = self.durable()?;
        let _chore = durable.chores.acquire().await;
        let mut total = CollectGarbageResponse::default();
        let destroyed = durable.bucket.destroyed().await.map_err(fault)?;
        let destroyed = BTreeSet::from_iter(destroyed.into_iter().map(TenantUid));
        let all: BTreeSet<_> = match only {
            Some(tenant) => [tenant].into(),
            None => {
                let keyed = durable.bucket.tenants().await.map_err(fault)?;
                let known = tenants::all(&self.database.pool).await?;
                keyed.into_iter().map(TenantUid).chain(known).chain(destroyed.clone()).collect()
            }
        };
        for tenant in all {
            if destroyed.contains(&tenant) || self.is_destroyed(tenant).await? {
                if !dry_run {
                    durable.bucket.destroy(tenant.0).await.map_err(fault)?;
                }
                continue;
            }
            match self.collect_tenant(tenant, dry_run).await {
                Ok(None) => {}
                Ok(Some(collected)) => {
                    total.deleted_packs += collected.deleted_packs;
                    total.repacked_packs += collected.repacked_packs;
                    total.freed_bytes += collected.freed_bytes;
                    total.kept_bytes += collected.kept_bytes;
                }
                Err(error) if !error.is_final() || error.reason() == Reason::StoreFailed => {
                    return Err(error);
                }
                Err(_) if self.is_destroyed(tenant).await? => {}
                Err(error) if total.skipped.len() < MOST_SKIPPED => {
                    let message = error.to_string();
                    total.skipped.push(SkippedTenant { tenant_uid: tenant.into(), message });
                }
                Err(error) => tracing::warn!(%tenant, %error, "a collection skipped a tenant"),
            }
        }
        Ok(total)
    }

    /// Nothing for a tenant that has never stored anything.
    async fn collect_tenant(&self, tenant: TenantUid, dry_run: bool) -> Result<Option<Collected>> {
        let (durable, pool) = (self.durable()?, &self.database.pool);
        let archive = match durable.bucket.existing(tenant.0).await.map_err(fault)? {
            Some(archive) => archive,
            None if stored::durable(pool, tenant).await?.is_empty() => return Ok(None),
            None => durable.archive(tenant).await?,
        };
        tenants::get(pool, tenant).await?.ok_or(Refusal::UnknownTenant)?;
        self.release_now(tenant).await?;
        if dry_run {
            let packs = archive.packs().await.map_err(fault)?;
            let roots = self.roots(tenant, &archive, true).await?;
            return Ok(Some(archive.collect(packs, &roots, true, || true).await.map_err(fault)?));
        }

        let collector = Uuid::now_v7();
        let (renewals, renewed) = watch::channel(self.become_collector(tenant, collector).await?);
        let collect = async {
            let (packs, roots) = self.survey(tenant, &archive).await?;
            let mine = || renewed.borrow().elapsed() < TRUST;
            archive.collect(packs, &roots, false, mine).await.map_err(|error| match error {
                berth_tree::Error::Cancelled => Refusal::CollectionStopped.into(),
                error => fault(error).into(),
            })
        };
        let collected: Result<_> = tokio::select! {
            collected = collect => collected,
            () = self.stay_collector(tenant, collector, renewals) => {
                return Err(Refusal::CollectionStopped.into());
            }
        };
        step("collect.swept")?;
        if collected.is_ok() {
            tenants::end_collection(pool, tenant, collector).await?;
        } else {
            tenants::renew_collection(pool, tenant, collector, Duration::ZERO).await?;
        }
        collected.map(Some)
    }

    /// Returns when it asked for the lease that it got.
    async fn become_collector(&self, tenant: TenantUid, collector: Uuid) -> Result<Instant> {
        let deadline = Deadline::after(PATIENCE);
        while !deadline.has_passed() {
            let asked = Instant::now();
            if tenants::begin_collection(&self.database.pool, tenant, collector, LEASE).await? {
                return Ok(asked);
            }
            tokio::time::sleep(POLL).await;
        }
        Err(Refusal::Occupied("another collection").into())
    }

    /// Returns once another has taken over.
    async fn stay_collector(
        &self,
        tenant: TenantUid,
        collector: Uuid,
        renewals: watch::Sender<Instant>,
    ) {
        loop {
            tokio::time::sleep(RENEWAL).await;
            let asked = Instant::now();
            match tenants::renew_collection(&self.database.pool, tenant, collector, LEASE).await {
                Ok(true) => drop(renewals.send_replace(asked)),
                Ok(false) => return,
                Err(error) => tracing::warn!(%tenant, %error, "cannot renew a collection's lease"),
            }
        }
    }

    async fn survey(&self, tenant: TenantUid, archive: &Archive) -> Result<(Packs, Vec<Root>)> {
        let pool = &self.database.pool;
        step("collect.begun")?;
        // Only a record whose marker is listed with the packs is removed.
        for uid in release::dropped_of(pool, tenant).await? {
            self.mark(archive, uid).await?;
        }
        let packs = archive.packs().await.map_err(fault)?;
        step("collect.listed")?;
        let (earlier, deadline) =
            (uploads::attempts(pool, tenant).await?, Deadline::after(PATIENCE));
        while uploads::attempts(pool, tenant).await?.iter().any(|running| earlier.contains(running))
        {
            if deadline.has_passed() {
                return Err(Refusal::Occupied("an upload").into());
            }
            tokio::time::sleep(POLL).await;
        }
        // Those uploads have let go of their bases, and may have replaced heads.
        self.release_now(tenant).await?;
        Ok((packs, self.roots(tenant, archive, false).await?))
    }

    /// What the database needs, and every record that it has not itself dropped: after a restore
    /// from a backup, the bucket knows more than it does.
    async fn roots(
        &self,
        tenant: TenantUid,
        archive: &Archive,
        dry_run: bool,
    ) -> Result<Vec<Root>> {
        let records = archive.record_uids().await.map_err(fault)?;
        let known: HashMap<_, _> =
            stored::roots(&self.database.pool, tenant).await?.into_iter().collect();
        let mut roots = Vec::new();
        for trees in known.values().flatten() {
            roots.extend(record::trees(&trees.0)?.into_values());
        }
        for uid in records {
            match known.get(&uid) {
                // Its marker must be there before its packs go.
                Some(None) if !dry_run => self.mark(archive, uid).await?,
                Some(_) => {}
                None => {
                    let record = archive.record(uid).await.map_err(fault)?;
                    roots.extend(record.into_iter().flat_map(|record| record.trees.into_values()));
                }
            }
        }
        Ok(roots)
    }
}
