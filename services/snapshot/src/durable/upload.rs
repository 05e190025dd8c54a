//! One try at making something durable: the host sends its packs, their trees are saved in its row,
//! its record is written, and then it is committed.
//!
//! A try counts only while it has its row in `uploads`, which also pins its bases. A crash leaves
//! that row until its lease lapses, and the next try goes on from the saved trees if there are any.

use std::time::Duration;

use berth_api::{
    Fault, Reason,
    mesh::v1::{self as mesh, Files, MeasureVolumeRequest, StoreAccess, UploadFilesRequest},
};
use berth_service::step;
use berth_store::{Result, Transaction};
use berth_tree::TenantKey;
use tokio::{sync::watch, time::timeout};
use uuid::Uuid;

use super::{fault, head};
use crate::{
    Snapshots,
    error::Refusal,
    store::{
        bases,
        stored::{Kind, Stored, any_damaged},
        tenants::{self, Tenant},
        uploads::{self, Moved},
    },
};

const RENEWAL: Duration = Duration::from_secs(1);
/// A host says each second how far it is.
const SILENCE: Duration = Duration::from_secs(60);
const MEASURING: Duration = Duration::from_secs(5);

/// A try that has its row.
pub struct Upload {
    pub stored: Stored,
    attempt: Uuid,
    bases: Vec<mesh::Stored>,
    epoch: u64,
    deduplicate: bool,
}

impl Upload {
    /// Commits `transaction`, which has the tenant's row. Nothing if another try runs.
    pub async fn begin(
        mut transaction: Transaction,
        tenant: &Tenant,
        stored: Stored,
    ) -> Result<Option<Self>> {
        if tenant.destroyed {
            return Err(Refusal::TenantDestroyed.into());
        }
        let bases = bases::of(&mut transaction, &stored, &stored.host).await?;
        let (uids, bases): (Vec<_>, _) =
            bases.into_iter().map(|(uid, trees)| (uid, trees.0)).unzip();
        let attempt =
            uploads::insert(&mut transaction, stored.tenant_uid, stored.uid, &uids).await?;
        // Otherwise good bytes would be left out for the sake of their damaged twins.
        let damaged = any_damaged(&mut transaction, stored.tenant_uid).await?;
        transaction.commit().await?;
        let (epoch, deduplicate) = (tenant.epoch, tenant.collector.is_none() && !damaged);
        Ok(attempt.map(|attempt| Self { stored, attempt, bases, epoch, deduplicate }))
    }
}

impl Snapshots {
    /// Makes the try, and records how it ended. Returns the row, now durable.
    pub(super) async fn upload(&self, upload: Upload) -> Result<Stored, Fault> {
        let attempt = upload.attempt;
        let tried = async {
            let (progress, moved) = watch::channel(Moved::default());
            let stored = tokio::select! {
                stored = self.store(upload, &progress) => stored?,
                () = self.keep_lease(attempt, moved) => return Err(Refusal::UploadStopped.into()),
            };
            self.commit(attempt, &stored).await
        };
        let fault = match tried.await {
            Ok(durable) => return Ok(durable),
            Err(error) => Fault::from(error),
        };
        if let Err(error) = uploads::fail(&self.database.pool, attempt, &fault).await {
            tracing::warn!(%attempt, %error, "a failed upload is left until its lease lapses");
        }
        Err(fault)
    }

    /// Returns when the try is to stop. One that outlasts a database outage may still have its row.
    async fn keep_lease(&self, attempt: Uuid, moved: watch::Receiver<Moved>) {
        loop {
            tokio::time::sleep(RENEWAL).await;
            let moved = *moved.borrow();
            match uploads::renew(&self.database.pool, attempt, moved).await {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => tracing::warn!(%attempt, %error, "cannot renew an upload's lease"),
            }
        }
    }

    /// Does all that comes before the commit.
    async fn store(&self, mut upload: Upload, progress: &watch::Sender<Moved>) -> Result<Stored> {
        let (durable, tenant) = (self.durable()?, upload.stored.tenant_uid.0);
        step("upload.begun")?;
        if upload.stored.kind == Kind::Point {
            self.capture_point(&mut upload.stored).await?;
        }
        let key = durable.bucket.key(tenant).await.map_err(fault)?;
        if upload.stored.trees.is_none() {
            let (trees, used) =
                tokio::join!(self.send(&upload, &key, progress), self.measure(&upload.stored));
            let (trees, moved) = (trees?, *progress.borrow());
            let source = &mut upload.stored.source;
            source.0.volume_used_bytes = used.or(source.0.volume_used_bytes);
            step("upload.sent")?;
            let saved = uploads::save(&self.database.pool, upload.attempt, &trees, source, moved);
            upload.stored = saved.await?.ok_or(Refusal::UploadStopped)?;
            step("upload.saved")?;
        }
        let record = self.record(&upload.stored).await?;
        durable.bucket.with_key(tenant, key).put_record(&record).await.map_err(fault)?;
        step("upload.recorded")?;
        Ok(upload.stored)
    }

    async fn send(
        &self,
        upload: &Upload,
        key: &TenantKey,
        progress: &watch::Sender<Moved>,
    ) -> Result<mesh::Stored, Fault> {
        let stored = &upload.stored;
        let request = |bases, deduplicate| UploadFilesRequest {
            tenant_uid: stored.tenant_uid.into(),
            files: Some(Files { owner: Some(stored.kind.owner(stored.uid)) }),
            access: Some(StoreAccess { key: key.expose().to_vec().into(), bases }),
            epoch: upload.epoch,
            deduplicate,
            workspace_only: stored.source.0.sandbox_uid.is_empty(),
        };
        let usual = request(upload.bases.clone(), upload.deduplicate);
        match self.follow(&stored.host, usual, progress).await {
            // Damage to what is there already must not keep new files out.
            Err(fault) if fault.reason == Reason::DataDamaged => {
                self.follow(&stored.host, request(Vec::new(), false), progress).await
            }
            sent => sent,
        }
    }

    async fn follow(
        &self,
        host: &str,
        request: UploadFilesRequest,
        progress: &watch::Sender<Moved>,
    ) -> Result<mesh::Stored, Fault> {
        let mut reports = self.mesh.host(host).await?.upload_files(request).await?.into_inner();
        while let Ok(report) = timeout(SILENCE, reports.message()).await
            && let Some(report) = report?
        {
            let (read_bytes, sent_bytes) = (report.read_bytes, report.sent_bytes);
            progress.send_replace(Moved { read_bytes, sent_bytes });
            if let Some(trees) = report.stored {
                return Ok(trees);
            }
        }
        Err(Reason::Unavailable.because(format!("host \"{host}\" went silent during an upload")))
    }

    /// What a volume uses, for a snapshot that may become its head. The volume may well be gone.
    async fn measure(&self, stored: &Stored) -> Option<u64> {
        let volume = stored.volume_uid.filter(|_| stored.id.is_some() && head::may_be(stored))?;
        let request = MeasureVolumeRequest {
            tenant_uid: stored.tenant_uid.into(),
            volume_uid: volume.into(),
        };
        let mut host = self.mesh.host(&stored.host).await.ok()?;
        let measured = timeout(MEASURING, host.measure_volume(request)).await.ok()?.ok()?;
        Some(measured.into_inner().used_bytes)
    }

    async fn commit(&self, attempt: Uuid, stored: &Stored) -> Result<Stored> {
        let (mut transaction, _) = tenants::lock(&self.database.pool, stored.tenant_uid).await?;
        let durable = uploads::commit(&mut transaction, attempt).await?;
        let durable = durable.ok_or(Refusal::UploadStopped)?;
        head::offer(&mut transaction, &durable).await?;
        transaction.commit().await?;
        Ok(durable)
    }
}
