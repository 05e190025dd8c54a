//! Taking and deleting snapshots. A crash leaves one `Making`, and it is captured a little later:
//! its caller has had no answer yet, so no earlier instant was promised.

use std::time::Instant;

use berth_api::{
    Fault, Reason,
    common::v1::SavedMemory,
    limits::Labels,
    mesh::v1::{
        CompareSnapshotRequest, EnsureMemorySnapshotRequest, EnsureSnapshotRequest,
        ForgetSnapshotRequest, Source,
    },
    name::Kind,
    volume::v1::{Event, event},
};
use berth_service::uid::{SnapshotUid, TenantUid};
use berth_store::{Attempt, Lock, Request, Result};

use crate::{
    Snapshots,
    error::Refusal,
    store::{
        State,
        snapshots::{self, Snapshot},
    },
};

pub enum Subject<'a> {
    Sandbox { id: &'a str, with_memory: bool },
    Volume(&'a str),
}

impl Snapshots {
    /// Returns the snapshot `unless_same_as` instead, if nothing has been written since that.
    pub async fn create_snapshot(
        &self,
        tenant: TenantUid,
        id: &str,
        labels: &Labels,
        subject: Subject<'_>,
        unless_same_as: Option<Snapshot>,
        request: &Request,
    ) -> Result<Snapshot> {
        let commit = async {
            let uid = SnapshotUid::generate();
            let source = match subject {
                Subject::Sandbox { id, with_memory } => {
                    Source { with_memory, ..self.mesh.describe_sandbox(tenant, id).await? }
                }
                Subject::Volume(id) => self.mesh.describe_volume(tenant, id).await?,
            };
            let lock = self.database.lock(uid).await?;
            let mut transaction = self.database.begin(request, uid).await?;
            let snapshot =
                snapshots::insert(&mut transaction, uid, tenant, Some(id), labels, source).await?;
            transaction.commit().await?;
            Ok((Some(snapshot), lock))
        };
        let (snapshot, lock) = match request.once(&self.database, commit).await? {
            Attempt::First(first) => first,
            Attempt::Repeat(uid) => {
                let lock = request.relock(&self.database, uid).await?;
                (snapshots::get(&self.database.pool, uid.into()).await?, lock)
            }
        };
        match snapshot {
            Some(snapshot) if snapshot.state == State::Making => {
                self.capture_unless(snapshot, unless_same_as, &lock).await
            }
            Some(snapshot) if snapshot.state == State::Ready => Ok(snapshot),
            _ => Err(Fault::not_found(Kind::Snapshot, id).into()),
        }
    }

    /// Has the host take a snapshot that is `Making`, or undoes it if the host cannot. The row of an
    /// automatic one stays while it is held, so that a fork's other children do not try again.
    pub async fn capture(&self, snapshot: Snapshot, lock: &Lock) -> Result<Snapshot> {
        self.capture_unless(snapshot, None, lock).await
    }

    /// Only a capture flushes all that was written, so the comparison comes after it.
    async fn capture_unless(
        &self,
        mut snapshot: Snapshot,
        same_as: Option<Snapshot>,
        _lock: &Lock,
    ) -> Result<Snapshot> {
        let taken = self.ask_host(&snapshot).await;
        let answered = self.durable.is_some().then(Instant::now);
        if let Err(error) = &taken
            && error.is_final()
        {
            let missing = matches!(error.reason(), Reason::FilesMissing | Reason::NotFound);
            let moved = missing && self.has_moved(&snapshot).await?;
            self.undo_capture(snapshot.uid).await?;
            if moved {
                // A retry of a named one starts afresh. A fork would come back with the same source.
                let named = snapshot.id.is_some();
                return Err(if named { Refusal::Undone } else { Refusal::SourceMoved }.into());
            }
        }
        snapshot.source.0.memory = taken?;
        if let Some(earlier) = same_as
            && self.is_same_as(&snapshot, &earlier).await?
            // It may have been deleted meanwhile.
            && let Some(earlier) = snapshots::get(&self.database.pool, earlier.uid).await?
            && earlier.state == State::Ready
        {
            return self.undo_capture(snapshot.uid).await.map(|()| earlier);
        }
        if let Some(id) = &snapshot.id {
            let source = &snapshot.source.0;
            let event =
                Event::new(snapshot.uid, event::Kind::Snapshot, id).about(&source.sandbox_id);
            let event = event.with("snapshot", id);
            self.mesh.record(snapshot.tenant_uid, &source.volume_uid, event).await?;
        }
        // An automatic snapshot lasts only while it is held, so that it never keeps a volume full.
        let state = if snapshot.id.is_some() { State::Ready } else { State::Deleted };
        if !snapshots::record_capture(&self.database.pool, &snapshot, state, answered).await? {
            // Its event may have come after its collection, and would keep the log for ever.
            let forget = ForgetSnapshotRequest { snapshot_uid: snapshot.uid.into() };
            self.mesh.volumes().forget_snapshot(forget).await?;
            return Err(Refusal::Overtaken.into());
        }
        if state == State::Ready {
            self.wake_queue();
        }
        Ok(Snapshot { state, ..snapshot })
    }

    async fn has_moved(&self, snapshot: &Snapshot) -> Result<bool> {
        let source = &snapshot.source.0;
        match self.mesh.lineage(snapshot.tenant_uid, &source.volume_uid).await {
            Err(fault) if !fault.reason.is_transient() => Ok(false),
            // A service of the release before names no host.
            now => Ok(!["", source.host.as_str()].contains(&now?.host.as_str())),
        }
    }

    /// Leaves alone what another has captured: a restart of Postgres frees a lock without telling its
    /// holder.
    async fn undo_capture(&self, uid: SnapshotUid) -> Result<()> {
        let mut transaction = self.database.pool.begin().await?;
        Request::forget(&mut transaction, uid).await?;
        if !snapshots::abandon(&mut transaction, uid).await? {
            return Err(Refusal::Overtaken.into());
        }
        Ok(transaction.commit().await?)
    }

    async fn is_same_as(&self, snapshot: &Snapshot, earlier: &Snapshot) -> Result<bool> {
        let (new, old) = (&snapshot.source.0, &earlier.source.0);
        if new.with_memory || old.with_memory || new.machine != old.machine || new.host != old.host
        {
            return Ok(false);
        }
        let (snapshot, earlier_uid) = (Some(files_of(snapshot)), earlier.uid.into());
        let mut host = self.mesh.host(&new.host).await?;
        let compared =
            host.compare_snapshot(CompareSnapshotRequest { snapshot, earlier_uid }).await;
        match compared.map_err(Fault::from) {
            // A host of the release before.
            Err(fault) if fault.reason == Reason::UnknownMethod => Ok(false),
            compared => Ok(compared?.into_inner().same),
        }
    }

    async fn ask_host(&self, snapshot: &Snapshot) -> Result<Option<SavedMemory>> {
        let (source, files) = (&snapshot.source.0, files_of(snapshot));
        let mut host = self.mesh.host(&source.host).await?;
        if !source.with_memory {
            host.ensure_snapshot(files).await?;
            return Ok(None);
        }
        let request =
            EnsureMemorySnapshotRequest { snapshot: Some(files), fleeting: snapshot.id.is_none() };
        Ok(Some(host.ensure_memory_snapshot(request).await?.into_inner()))
    }

    /// Frees the name. The reconciler frees the files.
    pub async fn delete_snapshot(
        &self,
        tenant: TenantUid,
        id: &str,
        request: &Request,
    ) -> Result<()> {
        let commit = async {
            let uid = snapshots::find(&self.database.pool, tenant, id).await?.uid;
            let mut transaction = self.database.begin(request, uid).await?;
            snapshots::advance(&mut *transaction, uid, State::Deleted).await?;
            Ok(transaction.commit().await?)
        };
        request.once(&self.database, commit).await.map(drop)
    }

    pub async fn find_captured(&self, tenant: TenantUid, id: &str) -> Result<Snapshot> {
        match snapshots::find(&self.database.pool, tenant, id).await? {
            snapshot if snapshot.state == State::Ready => Ok(snapshot),
            _ => Err(Fault::not_ready(Kind::Snapshot, id, "still being captured").into()),
        }
    }
}

fn files_of(snapshot: &Snapshot) -> EnsureSnapshotRequest {
    EnsureSnapshotRequest {
        tenant_uid: snapshot.tenant_uid.into(),
        snapshot_uid: snapshot.uid.into(),
        volume_uid: snapshot.source.0.volume_uid.clone(),
        sandbox_uid: snapshot.source.0.sandbox_uid.clone(),
    }
}
