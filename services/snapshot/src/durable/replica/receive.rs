//! The receiving side. An arrival writes packs again under their own names, as a collection does, so
//! the two exclude each other: none begins while the tenant has a collector, and a collector outwaits
//! those that have begun.
//!
//! One that is cut off leaves packs that nothing refers to. The next finds them, and is sent the rest.

use berth_api::{
    Fault,
    mesh::v1::{self as mesh, BeginReplicaResponse},
};
use berth_service::{Slot, step, uid::TenantUid};
use berth_store::Result;
use berth_tree::Archive;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::{super::fault, decode, encode};
use crate::{
    Snapshots,
    error::Refusal,
    store::{
        State, heads, images,
        replicas::{self, Original, Replica},
        snapshots,
        stored::{self, Kind, Stage, Stored},
        tenants, uploads,
    },
};

const INDEXES_AT_ONCE: usize = 8;

impl Snapshots {
    pub async fn begin_replica(&self, replica: &Replica) -> Result<BeginReplicaResponse> {
        if let Some(present) = self.present(replica).await? {
            // The call that committed it may have been cut off before this.
            self.write_record(&present).await?;
            return Ok(BeginReplicaResponse::default());
        }
        let (mut transaction, tenant) = tenants::lock(&self.database.pool, replica.tenant).await?;
        if tenant.destroyed {
            return Err(Refusal::TenantDestroyed.into());
        } else if tenant.collector.is_some() {
            return Err(Refusal::Occupied("a collection").into());
        } else if let Some(kind) = replicas::clashes(&mut transaction, replica).await? {
            return Err(Fault::already_exists(kind, &replica.id).into());
        }
        let (pinned, base) = replicas::base(&mut transaction, replica).await?.unzip();
        let attempt =
            uploads::insert(&mut transaction, replica.tenant, replica.uid, pinned.as_slice());
        let attempt = attempt.await?.ok_or(Refusal::Occupied("an earlier try"))?;
        transaction.commit().await?;
        Ok(BeginReplicaResponse { attempt_uid: attempt.into(), base: base.map(|trees| trees.0) })
    }

    /// Its row, or that of a head which is no older.
    async fn present(&self, replica: &Replica) -> Result<Option<Stored>> {
        let pool = &self.database.pool;
        let Original::Head(_) = replica.of else { return stored::get(pool, replica.uid).await };
        let head = heads::of(pool, &[replica.uid]).await?.pop().map(|head| head.stored);
        Ok(head.filter(|head| {
            let is_same = head.trees.as_ref().is_some_and(|it| it.0.volume == replica.trees.volume);
            is_same && head.start_time >= replica.time
        }))
    }

    /// Renews an attempt's lease, and says whose it is.
    async fn renew_arrival(&self, attempt: Uuid) -> Result<TenantUid> {
        Ok(replicas::renew(&self.database.pool, attempt).await?.ok_or(Refusal::UploadStopped)?)
    }

    async fn arriving(&self, attempt: Uuid) -> Result<Archive> {
        let tenant = self.renew_arrival(attempt).await?;
        Ok(self.durable()?.archive(tenant).await?)
    }

    pub async fn missing(&self, attempt: Uuid, blobs: &[mesh::Blobs]) -> Result<Vec<mesh::Blobs>> {
        let archive = self.arriving(attempt).await?;
        let asked: Vec<_> = blobs.iter().map(decode).collect::<Result<_, _>>()?;
        let found =
            stream::iter(asked).map(|blobs| archive.missing(blobs)).buffered(INDEXES_AT_ONCE);
        let found: Vec<_> = found.try_collect().await.map_err(fault)?;
        Ok(found.iter().filter(|blobs| !blobs.ids.is_empty()).map(encode).collect())
    }

    /// Room in memory for one pack of an attempt that is still running.
    pub async fn room_for_pack(&self, attempt: Uuid) -> Result<Slot> {
        let tenant = self.renew_arrival(attempt).await?;
        Ok(self.durable()?.receiving.take(tenant).await)
    }

    pub async fn absorb(&self, attempt: Uuid, pack: Uuid, excerpt: Bytes) -> Result<()> {
        let _slot = self.durable()?.absorbing.acquire().await;
        let _lock = self.database.lock(pack).await?;
        Ok(self.arriving(attempt).await?.absorb(pack, excerpt).await.map_err(fault)?)
    }

    pub async fn commit_replica(&self, attempt: Uuid, replica: &Replica) -> Result<()> {
        let (mut transaction, _) = tenants::lock(&self.database.pool, replica.tenant).await?;
        if !replicas::end(&mut *transaction, attempt, replica).await? {
            return Err(Refusal::UploadStopped.into());
        }
        let stored = replicas::insert(&mut transaction, Uuid::now_v7(), replica).await?;
        if stored.kind == Kind::Point
            && heads::admits(&mut transaction, replica.uid.into(), 0).await?
        {
            heads::advance(&mut transaction, &stored).await?;
        }
        transaction.commit().await?;
        step("replica.committed")?;
        self.write_record(&stored).await
    }

    /// After the commit, since no collection frees a record that the database has never heard of.
    async fn write_record(&self, stored: &Stored) -> Result<()> {
        if stored.state != Stage::Durable || stored.retired && stored.kind != Kind::Point {
            return Ok(());
        }
        let archive = self.durable()?.archive(stored.tenant_uid).await?;
        Ok(archive.put_record(&self.record(stored).await?).await.map_err(fault)?)
    }

    pub async fn delete_replica(&self, tenant: TenantUid, uid: Uuid) -> Result<()> {
        let pool = &self.database.pool;
        let found = stored::get(pool, uid).await?;
        match found.filter(|it| it.tenant_uid == tenant && it.host.is_empty()).map(|it| it.kind) {
            Some(Kind::Image) => images::advance(pool, uid.into(), State::Deleted).await,
            Some(Kind::Snapshot) => snapshots::advance(pool, uid.into(), State::Deleted).await,
            Some(Kind::Point) | None => Ok(()),
        }
    }
}
