//! What diffs, lints, merges, manifests and briefings share: each goes over durable workspaces, so it does not matter which hosts
//! have them.
//!
//! A survey holds none of them, so a crash leaves nothing. If one is let go and collected while it is
//! read, the stream ends with an error.

use std::sync::Arc;

use berth_api::{Fault, Reason, mesh::v1::Source, name::Kind};
use berth_service::uid::{TenantUid, VolumeUid};
use berth_store::{Error, Result};
use berth_tree::{Archive, Entry, Root};
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task,
};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::{Durable, fault};
use crate::{
    Snapshots,
    error::Refusal,
    store::stored::{self, Stage, Stored},
};

/// Each may have a few files' results in memory for as long as its caller does not read.
const OPEN_PER_TENANT: usize = 16;
/// How many files are worked on at once.
pub const FILES_PER_REPLICA: usize = 16;
pub const FILES_PER_TENANT: usize = 4;

/// It counts as open until its last clone is dropped.
#[derive(Clone)]
pub(super) struct Survey {
    snapshots: Snapshots,
    durable: Arc<Durable>,
    tenant: TenantUid,
    _open: Arc<OwnedSemaphorePermit>,
}

pub(super) enum Subject {
    Snapshot(Uuid),
    /// A sandbox or a volume.
    Live(Box<Source>),
}

/// For what was there when it was found. It may only have moved, or have a later point: a retry
/// finds that, or says what is gone.
pub(super) fn look_again(error: Error) -> Error {
    match error.reason() {
        Reason::NotFound => Reason::Unavailable.because(error).into(),
        _ => error,
    }
}

impl Survey {
    pub fn open(snapshots: &Snapshots, tenant: TenantUid) -> Result<Self> {
        let durable = snapshots.durable.clone().ok_or(Refusal::NoStore)?;
        let open = durable.surveys.get(tenant, || Semaphore::new(OPEN_PER_TENANT));
        let open =
            open.try_acquire_owned().map_err(|_| Refusal::TooManySurveys(OPEN_PER_TENANT))?;
        Ok(Self { snapshots: snapshots.clone(), durable, tenant, _open: Arc::new(open) })
    }

    pub async fn find(&self, (kind, id): (Kind, &str)) -> Result<Subject> {
        let snapshots = &self.snapshots;
        let source = match kind {
            Kind::Sandbox => snapshots.mesh.describe_sandbox(self.tenant, id).await?,
            Kind::Volume => snapshots.mesh.describe_volume(self.tenant, id).await?,
            _ => {
                return Ok(Subject::Snapshot(
                    snapshots.find_captured(self.tenant, id).await?.uid.0,
                ));
            }
        };
        Ok(Subject::Live(source.into()))
    }

    /// The snapshot or point, and its workspace.
    pub async fn store(&self, subject: &Subject) -> Result<(Stored, Root)> {
        let Self { snapshots, tenant, .. } = self;
        let stored = match subject {
            Subject::Snapshot(uid) => snapshots.make_durable(*tenant, *uid).await?,
            Subject::Live(source) => {
                let volume = VolumeUid::parse(&source.volume_uid)?;
                let head = snapshots.take_point(*tenant, volume, &source.host, None).await;
                head.map_err(look_again)?.stored
            }
        };
        let root = stored.workspace()?;
        Ok((stored, root))
    }

    pub async fn archive(&self) -> Result<Archive, Fault> {
        self.durable.archive(self.tenant).await
    }

    /// Fetches something, and computes with it. That has a task of its own, so that a caller who stops
    /// reading keeps no slot.
    pub async fn work<T: Send + 'static, U: Send + 'static>(
        self,
        fetch: impl Future<Output = berth_tree::Result<T>> + Send + 'static,
        compute: impl FnOnce(T) -> U + Send + 'static,
    ) -> Result<U, Fault> {
        let work = AbortOnDropHandle::new(task::spawn(async move {
            let slot = self.durable.surveyed.take(self.tenant).await;
            let fetched = fetch.await.map_err(fault)?;
            let computed = task::spawn_blocking(move || (compute(fetched), slot).0);
            computed.await.map_err(|error| Reason::Internal.because(error))
        }));
        work.await.map_err(|error| Reason::Internal.because(error))?
    }

    /// Keeps it open for as long as the results are. `stored` is what they come from.
    pub fn send<T: Send + 'static, const N: usize>(
        self,
        results: impl Stream<Item = Result<T, Fault>> + Send + 'static,
        stored: [Uuid; N],
    ) -> BoxStream<'static, Result<T>> {
        let explain = move |fault| {
            let survey = self.clone();
            async move { Err(survey.explain(fault, &stored).await?.into()) }
        };
        results.or_else(explain).boxed()
    }

    /// Bytes that are missing are damage only if something still needs them.
    pub async fn explain(&self, fault: Fault, stored: &[Uuid]) -> Result<Fault> {
        for &uid in stored.iter().filter(|_| fault.reason == Reason::DataDamaged) {
            let found = stored::get(&self.snapshots.database.pool, uid).await?;
            if found.is_none_or(|found| found.state != Stage::Durable) {
                return Err(Refusal::SurveyOvertaken.into());
            }
        }
        Ok(fault)
    }
}

pub(super) async fn read_whole(archive: &Archive, file: &Entry) -> berth_tree::Result<Vec<u8>> {
    Ok(archive.read(file, 0..file.size).try_collect::<Vec<_>>().await?.concat())
}
