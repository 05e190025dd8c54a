//! Heads. One moves only in the transaction that makes its successor durable, or by a fence.
//!
//! A host captures a volume once at a time, so its answers come in the order of their instants.
//! Only an answer to a second try says nothing of the kind: the first may have done the work.

use berth_api::{
    Reason,
    common::v1::DurablePoint,
    mesh::{v1 as mesh, v1::Source},
};
use berth_service::uid::{TenantUid, VolumeUid};
use berth_store::{Result, timestamp};
use sqlx::PgConnection;
use uuid::Uuid;

use crate::{
    Snapshots,
    error::Refusal,
    store::{
        heads::{self, Head},
        merges,
        stored::{self, Kind, Stage, Stored},
        tenants,
    },
};

/// Whether it is a point, or a named snapshot with all that a sandbox needs to carry on.
pub fn may_be(stored: &Stored) -> bool {
    let whole = is_whole(&stored.source.0);
    stored.kind == Kind::Point || stored.id.is_some() && stored.end_time.is_some() && whole
}

/// False for a volume that was captured without the sandbox that has it.
pub fn is_whole(source: &Source) -> bool {
    !source.sandbox_uid.is_empty() || source.writer_id.is_empty()
}

/// Whether `new` is known to have been captured after `old`.
pub fn is_later(new: &Stored, old: &Stored) -> bool {
    let earliest = if new.retried { Some(new.start_time) } else { new.end_time };
    earliest > old.end_time && new.source.0.generation >= old.source.0.generation
}

/// Whether `point` has the memory of a pause, and `other` is a snapshot that has no later files and
/// no memory. Files change again only under a new generation, or after a stop with its own point.
fn has_more(point: &Stored, other: &Stored) -> bool {
    let (ours, theirs) = (&point.source.0, &other.source.0);
    (point.kind, other.kind) == (Kind::Point, Kind::Snapshot)
        && ours.generation == theirs.generation
        && ours.memory.is_some()
        && theirs.memory.is_none()
}

/// Makes `new` its volume's head, if it may be. The caller has the tenant's row.
pub async fn offer(connection: &mut PgConnection, new: &Stored) -> Result<()> {
    let Some(volume) = new.volume_uid.filter(|_| may_be(new)) else { return Ok(()) };
    let head = heads::of(&mut *connection, &[volume.0]).await?.pop();
    let better = |old| has_more(new, old) || is_later(new, old) && !has_more(old, new);
    if head.as_ref().is_none_or(|old| better(&old.stored))
        && heads::admits(connection, volume, new.source.0.generation).await?
    {
        heads::advance(connection, new).await?;
    }
    Ok(())
}

impl Head {
    pub fn point(&self) -> DurablePoint {
        let (stored, source) = (&self.stored, &self.stored.source.0);
        DurablePoint {
            uid: stored.uid.into(),
            time: timestamp(self.point_time),
            // A deleted snapshot's name may be another's by now.
            snapshot_id: stored.id.clone().filter(|_| !stored.retired).unwrap_or_default(),
            sandbox_uid: source.sandbox_uid.clone(),
            memory: source.memory.is_some(),
            generation: source.generation,
        }
    }

    pub fn describe(self) -> (String, mesh::Head) {
        let (point, source) = (Some(self.point()), self.stored.source.0);
        (source.volume_uid.clone(), mesh::Head { point, source: Some(source) })
    }
}

impl Snapshots {
    pub async fn fence_head(
        &self,
        tenant: TenantUid,
        volume: VolumeUid,
        generation: u64,
        point: Uuid,
        only_if_head: bool,
        recovered: Option<Source>,
    ) -> Result<()> {
        let (mut transaction, _) = tenants::lock(&self.database.pool, tenant).await?;
        let Some(before) = generation.checked_sub(1) else { return Ok(()) };
        if !heads::admits(&mut transaction, volume, before).await? {
            return Ok(());
        }
        if only_if_head && !heads::is_head(&mut *transaction, point).await? {
            return Err(Reason::Conflict.because("the volume has a later durable point").into());
        }
        let point = stored::get(&mut *transaction, point).await?.filter(|point| {
            (point.tenant_uid, point.volume_uid, point.state)
                == (tenant, Some(volume), Stage::Durable)
        });
        let point = point.ok_or(Refusal::Collected)?;
        heads::fence(&mut transaction, &point, generation).await?;
        if let Some(recovered) = recovered {
            merges::record_recovery(&mut transaction, &point, recovered).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn forget_head(&self, tenant: TenantUid, volume: VolumeUid) -> Result<()> {
        let (mut transaction, _) = tenants::lock(&self.database.pool, tenant).await?;
        heads::forget(&mut transaction, tenant, volume).await?;
        heads::release_forgotten(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }
}

#[cfg(test)]
mod tests {
    use berth_api::mesh::v1::Source;
    use berth_store::Proto;
    use time::OffsetDateTime;

    use super::*;

    fn snapshot(start: i64, end: i64, generation: u64) -> Stored {
        let time = |seconds| OffsetDateTime::from_unix_timestamp(seconds).unwrap();
        Stored {
            uid: Uuid::nil(),
            tenant_uid: TenantUid(Uuid::nil()),
            kind: Kind::Snapshot,
            id: Some("named".into()),
            state: Stage::Durable,
            retired: false,
            host: String::new(),
            volume_uid: None,
            source: Proto(Source { generation, ..Source::default() }),
            start_time: time(start),
            end_time: Some(time(end)),
            retried: false,
            trees: None,
            damaged: false,
            failures: 0,
            error_reason: String::new(),
            error: String::new(),
        }
    }

    #[test]
    fn a_head_never_goes_back_in_time_or_in_generation() {
        let head = snapshot(10, 20, 2);
        assert!(is_later(&snapshot(5, 21, 2), &head));
        assert!(!is_later(&snapshot(15, 19, 2), &head));
        assert!(!is_later(&snapshot(30, 31, 1), &head));
        assert!(!is_later(&Stored { retried: true, ..snapshot(5, 60, 2) }, &head));
        assert!(is_later(&Stored { retried: true, ..snapshot(21, 60, 2) }, &head));
    }

    #[test]
    fn only_a_whole_named_snapshot_may_be_a_head() {
        let mut named = snapshot(1, 2, 1);
        assert!(may_be(&named));
        assert!(!may_be(&Stored { id: None, ..named.clone() }));
        assert!(!may_be(&Stored { end_time: None, ..named.clone() }));
        named.source.0.writer_id = "box".into();
        assert!(!may_be(&named));
        named.source.0.sandbox_uid = Uuid::max().into();
        assert!(may_be(&named));
    }
}
