//! What the rest of the mesh adds to a volume's log. Each event has a uid, so a repeat adds nothing.

use berth_api::{
    Reason,
    mesh::v1::TakeHoldRequest,
    volume::v1::{Event, event::Kind},
};
use berth_service::uid::{OperationUid, SnapshotUid, VolumeUid};
use berth_store::Result;
use prost::Message;
use uuid::Uuid;

use crate::{
    Volumes,
    store::{self, Volume, logs},
};

const CALL_BYTES: usize = 8 << 10;

impl Volumes {
    pub async fn record_event(
        &self,
        volume: VolumeUid,
        mut event: Option<Event>,
        lineages: &[Uuid],
    ) -> Result<()> {
        if let Some(event) = event.take_if(|event| event.kind() == Kind::Snapshot) {
            return logs::mark(&self.database.pool, volume, event).await;
        }
        let mut transaction = self.database.pool.begin().await?;
        store::join_lineages(&mut transaction, volume, lineages).await?;
        logs::append(&mut *transaction, volume, event.as_slice()).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn record_restore(
        &self,
        volume: VolumeUid,
        snapshot: SnapshotUid,
        operation: Option<OperationUid>,
        lineages: &[Uuid],
    ) -> Result<()> {
        let pool = &self.database.pool;
        let (name, found) =
            tokio::try_join!(logs::snapshot_name(pool, snapshot), store::get(pool, volume))?;
        let Some(Volume { tenant_uid, writer_id: writer, .. }) = found else { return Ok(()) };
        let name = name.unwrap_or_else(|| snapshot.into());
        // Its merges find their ancestors by way of the snapshot, also once that is deleted.
        let hold = TakeHoldRequest {
            tenant_uid: tenant_uid.into(),
            holder_uid: volume.into(),
            target_uid: snapshot.into(),
            capture: None,
            lineage_only: true,
        };
        self.mesh.snapshots().take_hold(hold).await?;
        let uid = operation.unwrap_or_else(OperationUid::generate);
        let event = Event::new(uid, Kind::Restore, format!("restored to {name}"));
        let event = event.about(&writer.unwrap_or_default()).with("snapshot", name);
        let mut transaction = pool.begin().await?;
        store::record_restore(&mut transaction, volume, snapshot).await?;
        store::join_lineages(&mut transaction, volume, lineages).await?;
        logs::append(&mut *transaction, volume, &[event]).await?;
        Ok(transaction.commit().await?)
    }

    /// Keeps only what is that host's to say.
    pub async fn record_calls(
        &self,
        host: &str,
        volume: VolumeUid,
        mut events: Vec<Event>,
    ) -> Result<()> {
        events.retain(|event| {
            matches!(event.kind(), Kind::Command | Kind::File | Kind::Gap)
                && event.encoded_len() <= CALL_BYTES
        });
        match self.held_by(host, volume).await {
            Ok(_) => logs::append(&self.database.pool, volume, &events).await,
            Err(error) if error.reason() == Reason::NotAllowed => {
                let text = "a host that it had left still had calls of it";
                let gap = events.first().map(|first| Event::new(&first.uid, Kind::Gap, text));
                logs::append(&self.database.pool, volume, gap.as_slice()).await
            }
            Err(error) => Err(error),
        }
    }
}
