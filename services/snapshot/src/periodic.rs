//! Periodic snapshots. The scheduler says when, and this decides whether, and which to keep.
//!
//! The mark is asked for before the capture. A change between the two then costs one snapshot too
//! many, where the other order would lose it. A crash leaves a snapshot `Making`, as any capture's.

use berth_api::{
    Fault, Reason,
    common::v1::SnapshotSchedule,
    limits::{self, Labels},
    mesh::v1::{MarkSandboxRequest, MeasureVolumeRequest, Source},
};
use berth_service::uid::{SandboxUid, SnapshotUid, TenantUid};
use berth_store::{Error, Result};
use time::OffsetDateTime;

use crate::{
    Snapshots,
    store::{State, periodic, snapshots},
};

/// What the time and the suffix leave of the longest name.
const PREFIX_BYTES: usize = 39;
/// A volume is nearly full with less than one part in this many free.
const FREE_PARTS: u64 = 10;

impl Snapshots {
    /// Returns the new snapshot's id, unless the sandbox is unchanged. If its memory cannot be saved
    /// and its files are, the failure has that id as its `snapshot`.
    pub async fn take_periodic(&self, tenant: TenantUid, source: Source) -> Result<Option<String>> {
        let sandbox = SandboxUid::parse(&source.sandbox_uid)?;
        let schedule =
            source.machine.as_ref().and_then(|machine| machine.lifecycle?.snapshot_schedule);
        let schedule = schedule.ok_or_else(|| Fault::invalid("source", "it has no schedule"))?;

        let take = |with_memory| {
            self.take_if_changed(tenant, sandbox, Source { with_memory, ..source.clone() })
        };
        let taken = match take(schedule.memory).await {
            Err(Error::Fault(fault))
                if schedule.memory
                    && matches!(fault.reason, Reason::SaveFailed | Reason::NoSpace) =>
            {
                match take(false).await {
                    Ok(Some(id)) => Err(fault.with("snapshot", id).into()),
                    Ok(None) => Err(fault.into()),
                    failed => failed,
                }
            }
            taken => taken,
        };
        // The caller must hear of the snapshot even so, and the next period does this again.
        if let Err(error) = self.retain(tenant, sandbox, &source, schedule).await {
            tracing::warn!(%sandbox, %error, "cannot delete old periodic snapshots");
        }
        taken
    }

    async fn take_if_changed(
        &self,
        tenant: TenantUid,
        sandbox: SandboxUid,
        source: Source,
    ) -> Result<Option<String>> {
        let pool = &self.database.pool;
        let newest = periodic::newest(pool, sandbox).await?;
        if let Some(cut_off) = newest.as_ref().filter(|newest| newest.state == State::Making) {
            let lock = self.database.lock(cut_off.uid).await?;
            match snapshots::get(pool, cut_off.uid).await? {
                Some(snapshot) if snapshot.state == State::Making => {
                    return Ok(self.capture(snapshot, &lock).await?.id);
                }
                Some(snapshot) if snapshot.state == State::Ready => return Ok(snapshot.id),
                _ => {}
            }
        }

        let request = MarkSandboxRequest {
            tenant_uid: tenant.into(),
            sandbox_uid: sandbox.into(),
            volume_uid: source.volume_uid.clone(),
            memory: source.with_memory,
        };
        let mark = self.mesh.host(&source.host).await?.mark_sandbox(request).await?;
        let mark = mark.into_inner().mark;
        if newest.is_some_and(|newest| {
            newest.state == State::Ready
                && newest.source.0.with_memory == source.with_memory
                && newest.mark.as_ref() == Some(&mark)
        }) {
            return Ok(None);
        }

        let uid = SnapshotUid::generate();
        let id = name(&source.sandbox_id, OffsetDateTime::now_utc(), uid);
        let lock = self.database.lock(uid).await?;
        let mut transaction = pool.begin().await?;
        let snapshot =
            snapshots::insert(&mut transaction, uid, tenant, Some(&id), &Labels::new(), source)
                .await?;
        periodic::enroll(&mut transaction, uid, sandbox, &mark).await?;
        transaction.commit().await?;
        Ok(self.capture(snapshot, &lock).await?.id)
    }

    /// Runs after the capture, so that the one snapshot which a full volume keeps holds none of the
    /// files that were deleted to make room.
    async fn retain(
        &self,
        tenant: TenantUid,
        sandbox: SandboxUid,
        source: &Source,
        schedule: SnapshotSchedule,
    ) -> Result<()> {
        let pool = &self.database.pool;
        periodic::keep_age(pool, sandbox, limits::period("keep_age", schedule.keep_age)?).await?;
        periodic::keep_count(pool, sandbox, schedule.keep_count.max(1)).await?;

        let request = MeasureVolumeRequest {
            tenant_uid: tenant.into(),
            volume_uid: source.volume_uid.clone(),
        };
        let measured = self.mesh.host(&source.host).await?.measure_volume(request).await?;
        let free = source.volume_size_bytes.saturating_sub(measured.into_inner().used_bytes);
        if free < source.volume_size_bytes / FREE_PARTS {
            periodic::keep_count(pool, sandbox, 1).await?;
        }
        Ok(())
    }
}

/// The suffix, from the uid's random end, tells apart sandboxes whose ids begin alike.
fn name(sandbox: &str, time: OffsetDateTime, uid: SnapshotUid) -> String {
    let prefix = &sandbox[..sandbox.floor_char_boundary(PREFIX_BYTES)];
    let ((year, month, day), (hour, minute, second)) = (time.to_calendar_date(), time.to_hms());
    let (month, suffix) = (u8::from(month), uid.0.as_u128() & 0xff_ffff);
    format!("{prefix}-{year}{month:02}{day:02}T{hour:02}{minute:02}{second:02}Z-{suffix:06x}")
}

#[cfg(test)]
mod tests {
    use berth_api::name::check_id;

    use super::*;

    #[test]
    fn a_name_has_the_sandbox_and_the_time_and_is_always_valid() {
        let time = OffsetDateTime::from_unix_timestamp(1_767_323_045).unwrap();
        let uid = SnapshotUid(uuid::Uuid::from_u128(0xabc_00beef));
        assert_eq!(name("box", time, uid), "box-20260102T030405Z-00beef");
        check_id("id", &name(&"x".repeat(63), time, uid)).unwrap();
    }
}
