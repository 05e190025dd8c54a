//! The object store: what goes into it, what is read from it, and when that is let go.
//!
//! Hosts write packs. Only this service writes records, markers and keys. A row becomes durable
//! after its record is written, and gets its marker after it is dropped, so the bucket alone always
//! describes at least what the database promises. Nothing here keeps a connection while it waits
//! for a host or the store.

mod ancestry;
pub mod browse;
mod collect;
pub mod diff;
mod handoff;
mod head;
mod keys;
pub mod lint;
mod locate;
pub mod manifest;
pub mod merge;
mod point;
mod queue;
mod record;
mod recovery;
mod release;
pub mod replica;
mod scrub;
mod survey;
mod upload;
mod workspace;

use std::sync::Arc;

use anyhow::Context;
use berth_api::{Fault, Reason};
use berth_service::{
    Shared, Slots,
    uid::{TenantUid, VolumeUid},
};
use berth_store::Result;
use berth_tree::{Archive, Bucket, MasterKeys};
use moka::sync::Cache;
use tokio::sync::{Mutex, Notify, Semaphore};

use crate::{
    Snapshots,
    error::{Refusal, fault},
};

/// Uploads that a call waits for, points included.
const URGENT_PER_REPLICA: usize = 64;
const URGENT_PER_TENANT: usize = 16;
/// Collections, scrubs and rewraps.
const CHORES_PER_REPLICA: usize = 4;
/// Packs from other regions that are in memory. A tenant's half has room for all that a sender has
/// under way, so a long link stays full.
const RECEIVED_PER_REPLICA: usize = 96;
/// Those of them that are being written. Each keeps a lock.
const ABSORBED_PER_REPLICA: usize = 16;

pub struct Durable {
    bucket: Bucket,
    /// Wakes the queue.
    work: Notify,
    background: Arc<Semaphore>,
    urgent: Slots,
    points: Shared<VolumeUid, Mutex<()>>,
    destroying: Shared<TenantUid, Mutex<()>>,
    chores: Semaphore,
    receiving: Slots,
    absorbing: Semaphore,
    /// By region.
    sending: Shared<String, Semaphore>,
    surveys: Shared<TenantUid, Semaphore>,
    surveyed: Slots,
    entrusted: Cache<(TenantUid, String), ()>,
}

impl Durable {
    /// Nothing if no store is set.
    pub async fn open(options: &berth_objects::Options) -> anyhow::Result<Option<Arc<Self>>> {
        let Some(store) = options.open().await? else { return Ok(None) };
        let keys = MasterKeys::from_env()?.context("an object store needs BERTH_MASTER_KEY")?;
        Ok(Some(Arc::new(Self {
            bucket: Bucket::new(store, keys),
            work: Notify::new(),
            background: Arc::new(Semaphore::new(queue::BACKGROUND_PER_REPLICA)),
            urgent: Slots::with_share(URGENT_PER_REPLICA, URGENT_PER_TENANT),
            points: Shared::default(),
            destroying: Shared::default(),
            chores: Semaphore::new(CHORES_PER_REPLICA),
            receiving: Slots::new(RECEIVED_PER_REPLICA),
            absorbing: Semaphore::new(ABSORBED_PER_REPLICA),
            sending: Shared::default(),
            surveys: Shared::default(),
            surveyed: Slots::with_share(survey::FILES_PER_REPLICA, survey::FILES_PER_TENANT),
            entrusted: Cache::builder().time_to_live(locate::ENTRUSTED_FOR).build(),
        })))
    }

    /// For a tenant that has stored something. It never makes a key.
    async fn archive(&self, tenant: TenantUid) -> Result<Archive, Fault> {
        let archive = self.bucket.existing(tenant.0).await.map_err(fault)?;
        archive.ok_or_else(|| Reason::DataDamaged.because("the tenant's key is not in the bucket"))
    }
}

impl Snapshots {
    pub fn durable(&self) -> Result<&Durable> {
        Ok(self.durable.as_deref().ok_or(Refusal::NoStore)?)
    }

    /// Starts the background work, if there is a store.
    pub fn keep_durable(&self) {
        if self.durable.is_some() {
            self.tasks.spawn(self.clone().run_queue());
            self.tasks.reconcile(self.clone(), Self::release);
            // Apart, so that a store which is down holds up nothing else.
            self.tasks.reconcile(self.clone(), Self::write_markers);
        }
    }

    /// Says that there may be something new to upload.
    pub fn wake_queue(&self) {
        if let Some(durable) = &self.durable {
            durable.work.notify_one();
        }
    }
}
