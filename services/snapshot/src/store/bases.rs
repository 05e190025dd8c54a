//! The durable relatives of a snapshot or point, from which only the difference need be moved.

use berth_api::mesh::v1::{self as mesh, Source};
use berth_service::uid::{SnapshotUid, VolumeUid};
use berth_store::{Proto, Result};
use sqlx::{PgConnection, query_as};
use uuid::Uuid;

use super::stored::Stored;

const ANCESTORS: i32 = 16;
/// Beside the image.
const RELATIVES: i64 = 7;

/// Nearest first: its volume's head and latest snapshots, the latest that `host` has, each ancestor
/// and the head of that one's volume, and its image.
pub async fn of(
    connection: &mut PgConnection,
    stored: &Stored,
    host: &str,
) -> Result<Vec<(Uuid, Proto<mesh::Stored>)>> {
    let Some(volume) = stored.volume_uid else { return Ok(Vec::new()) };
    let source = &stored.source.0;
    let (mut ancestors, mut volumes) = (Vec::new(), Vec::new());
    if let Some(parent) = SnapshotUid::parse_optional(&source.parent_uid)? {
        for (uid, Proto(source)) in lineage(connection, parent).await? {
            ancestors.push(uid);
            volumes.push(VolumeUid::parse(&source.volume_uid)?.0);
        }
    }
    let found = query_as(
        "WITH usable AS NOT MATERIALIZED (
             SELECT *, NOT retired AND (host = $4
                 OR EXISTS (SELECT FROM copies WHERE uid = stored.uid AND host = $4)) AS near
             FROM stored WHERE tenant_uid = $1 AND state = 'durable' AND NOT damaged AND uid <> $2),
         relatives (uid, rank) AS (
             SELECT snapshot_uid, 0::bigint FROM heads WHERE volume_uid = $3
             UNION ALL (SELECT uid, 1 FROM usable WHERE volume_uid = $3 AND NOT retired
                 ORDER BY start_time DESC LIMIT 2)
             UNION ALL (SELECT uid, 2 FROM usable WHERE volume_uid = $3 AND near
                 ORDER BY start_time DESC LIMIT 1)
             UNION ALL SELECT uid, 2 * n + 1 FROM unnest($5::uuid[]) WITH ORDINALITY AS up (uid, n)
             UNION ALL SELECT snapshot_uid, 2 * n + 2
                 FROM unnest($6::uuid[]) WITH ORDINALITY AS up (volume_uid, n)
                 JOIN heads USING (volume_uid))
         SELECT uid, trees FROM (
             (SELECT uid, trees, min(rank) AS rank, start_time FROM relatives JOIN usable USING (uid)
                 GROUP BY uid, trees, start_time ORDER BY rank, start_time DESC LIMIT $7)
             UNION ALL
             (SELECT uid, trees, NULL, start_time FROM usable
                 WHERE uid IN (SELECT uid FROM images WHERE tenant_uid = $1 AND digest = $8)
                 ORDER BY near DESC, id = $9 DESC LIMIT 1)) AS bases
         ORDER BY rank, start_time DESC",
    );
    let machine = source.machine.as_ref();
    let found = found.bind(stored.tenant_uid).bind(stored.uid).bind(volume).bind(host);
    let found = found.bind(ancestors).bind(volumes).bind(RELATIVES);
    let found = found.bind(machine.map(|machine| &machine.image_digest));
    Ok(found.bind(machine.map(|machine| &machine.image_id)).fetch_all(connection).await?)
}

async fn lineage(
    connection: &mut PgConnection,
    parent: SnapshotUid,
) -> Result<Vec<(Uuid, Proto<Source>)>> {
    let found = query_as(
        "WITH RECURSIVE up AS (
             SELECT uid, parent_uid, source, 1 AS depth FROM snapshots WHERE uid = $1
             UNION ALL
             SELECT next.uid, next.parent_uid, next.source, depth + 1
             FROM up JOIN snapshots AS next ON next.uid = up.parent_uid WHERE depth < $2)
         SELECT uid, source FROM up ORDER BY depth",
    );
    Ok(found.bind(parent).bind(ANCESTORS).fetch_all(connection).await?)
}
