//! Which earlier state two workspaces share.
//!
//! A *line* is a volume from its creation, fork or restore to its next restore. Each snapshot and point
//! descends from all that came earlier on its line, from the snapshot that its line began at, and from
//! whatever had been merged into that line. The loss of a host begins a line too, and the point that the
//! volume went back to counts as merged into it.

use std::collections::{BTreeSet, HashMap};

use berth_api::{Reason, mesh::v1::Source};
use berth_service::uid::{SnapshotUid, TenantUid, VolumeUid};
use berth_store::Result;
use time::{Duration, OffsetDateTime};
use uuid::Uuid;

use crate::{
    Snapshots,
    error::Refusal,
    store::{
        holds, merges,
        snapshots::{self, Snapshot},
        stored::{self, Kind, Stage, Stored},
    },
};

const LINES: usize = 10_000;
/// How long an upload that fails may keep an automatic snapshot on its host.
const PATIENCE: Duration = Duration::minutes(10);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Line {
    volume: String,
    restores: u64,
    parent: String,
}

impl From<&Source> for Line {
    fn from(source: &Source) -> Self {
        let (volume, parent) = (source.volume_uid.clone(), source.parent_uid.clone());
        Self { volume, restores: source.restores, parent }
    }
}

/// A snapshot or a point, by its time first.
type State = (OffsetDateTime, Uuid);

impl Snapshots {
    /// The latest state that both descend from, made durable, and whether the second descends from it
    /// through no merge.
    pub(super) async fn common_ancestor(
        &self,
        tenant: TenantUid,
        sides: [&Stored; 2],
    ) -> Result<(Stored, bool)> {
        let (one, other) = tokio::try_join!(self.ancestors(sides[0]), self.ancestors(sides[1]))?;
        let shared = other
            .iter()
            .filter_map(|(line, &(state, direct))| Some((state.min(one.get(line)?.0), direct)));
        for ((_, uid), direct) in BTreeSet::from_iter(shared).into_iter().rev() {
            // What was merged from a volume goes with that volume.
            let stored = stored::get(&self.database.pool, uid).await?;
            if !stored.is_some_and(|it| it.kind == Kind::Point && it.state != Stage::Durable) {
                return Ok((self.fetch_ancestor(tenant, uid).await?, direct));
            }
        }
        Err(Refusal::NoAncestor.into())
    }

    async fn fetch_ancestor(&self, tenant: TenantUid, uid: Uuid) -> Result<Stored> {
        let snapshot = snapshots::get(&self.database.pool, uid.into()).await?;
        if let Some(automatic) = snapshot.as_ref().filter(|it| it.id.is_none()) {
            let in_use = holds::keep_files(&self.database.pool, uid).await?;
            stored::enroll_snapshot(&self.database.pool, automatic, in_use).await?;
        }
        match self.make_durable(tenant, uid).await {
            Err(error) if matches!(error.reason(), Reason::NotFound | Reason::FilesMissing) => {
                let name = snapshot.and_then(|it| it.id).map(|id| format!("snapshot \"{id}\""));
                Err(Refusal::AncestorGone(name.unwrap_or_else(|| uid.into())).into())
            }
            stored => stored,
        }
    }

    /// The latest state of each line that `side` descends from, and whether it does through no merge.
    async fn ancestors(&self, side: &Stored) -> Result<HashMap<Line, (State, bool)>> {
        let (pool, mut latest) = (&self.database.pool, HashMap::new());
        let mut pending = vec![(Line::from(&side.source.0), (side.start_time, side.uid), true)];
        while let Some((line, state, direct)) = pending.pop() {
            if latest.get(&line).is_some_and(|known| *known >= (state, direct)) {
                continue;
            } else if latest.len() == LINES {
                return Err(Refusal::MergeTooLarge(format!(
                    "look back over {LINES} forks and restores"
                ))
                .into());
            }
            let merged = merges::into(pool, VolumeUid::parse(&line.volume)?, state.0).await?;
            let merged = merged.into_iter().filter(|(target, _)| Line::from(&target.0) == line);
            let mut parents = Vec::from_iter(merged.map(|(_, from)| (from, false)));
            parents
                .extend(SnapshotUid::parse_optional(&line.parent)?.map(|it| (it.into(), direct)));
            for (uid, direct) in parents {
                pending.extend(match snapshots::get(pool, uid.into()).await? {
                    Some(it) => Some((Line::from(&it.source.0), (it.create_time, uid), direct)),
                    None => stored::get(pool, uid)
                        .await?
                        .map(|it| (Line::from(&it.source.0), (it.start_time, uid), direct)),
                });
            }
            latest.insert(line, (state, direct));
        }
        Ok(latest)
    }

    /// Has a fork's automatic snapshot uploaded, without its root and memory, so that the forks can be
    /// merged. Says whether its host must still keep it for that.
    pub async fn store_as_ancestor(&self, snapshot: &Snapshot) -> Result<bool> {
        let pool = &self.database.pool;
        if self.durable.is_none()
            || snapshot.id.is_some()
            || !holds::any(pool, snapshot.uid).await?
        {
            return Ok(false);
        }
        stored::enroll_snapshot(pool, snapshot, false).await?;
        self.wake_queue();
        let late = OffsetDateTime::now_utc() - snapshot.create_time > PATIENCE;
        let stored = stored::get(pool, snapshot.uid.0).await?;
        Ok(stored.is_some_and(|it| it.state == Stage::Pending && !(late && it.failures > 0)))
    }
}
