//! What becomes of volumes when the database has been restored from a backup.

use berth_api::volume::v1::{Event, event::Kind};
use berth_service::uid;
use berth_store::{Result, time_in};
use prost_types::Timestamp;

use crate::{
    Volumes,
    store::{homes, logs},
};

impl Volumes {
    /// Puts every new generation above those that the database has forgotten, and a gap in every log.
    pub async fn mark_restored(&self, backup: Timestamp) -> Result<()> {
        homes::raise_epoch(&self.database.pool).await?;
        let (mut after, time) = (None, time_in("backup_time", backup)?);
        while let Some(volume) = homes::next(&self.database.pool, after, time).await? {
            let uid = uid::derive(volume.0, backup.seconds.to_be_bytes());
            let gap = Event::new(uid, Kind::Gap, "the database was restored from a backup");
            let mut transaction = self.database.pool.begin().await?;
            homes::copy_anew(&mut transaction, volume, uid).await?;
            logs::append(&mut *transaction, volume, &[gap.with("ledger", backup)]).await?;
            transaction.commit().await?;
            after = Some(volume);
        }
        Ok(())
    }
}
