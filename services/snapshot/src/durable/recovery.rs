//! Brings a database that was restored from a backup up to the bucket, in one transaction for each tenant.
//!
//! What has a row and no record has been deleted since. Each record with no row gets one, so that what
//! is not needed is let go of as usual. Each volume's last point becomes a named snapshot, since the
//! database may yet undo or move the volume on the strength of what it knew.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use berth_api::{
    Reason,
    mesh::v1::{ImageReplica, ListStoredTenantsResponse, RecordedSource},
    policy::v1::{Finding, finding},
    snapshot::v1 as api,
};
use berth_service::uid::{SandboxUid, TenantUid, VolumeUid, made_up_id};
use berth_store::{Result, timestamp};
use berth_tree::Record;
use prost::Message;
use sqlx::PgConnection;
use uuid::Uuid;

use super::{fault, head, record};
use crate::{
    Snapshots,
    store::{
        heads, recovery,
        replicas::{self, Original, Replica},
        stored::{Kind, Stage, Stored},
        tenants,
    },
};

/// A record that the database lacks.
struct Found {
    replica: Replica,
    host: String,
    may_be_head: bool,
    periodic: bool,
}

impl Snapshots {
    pub async fn stored_tenants(&self) -> Result<ListStoredTenantsResponse> {
        let durable = self.durable()?;
        let keyed = durable.bucket.tenants().await.map_err(fault)?;
        let destroyed = durable.bucket.destroyed().await.map_err(fault)?;
        Ok(ListStoredTenantsResponse {
            keyed_uids: keyed.into_iter().map(Into::into).collect(),
            destroyed_uids: destroyed.into_iter().map(Into::into).collect(),
        })
    }

    pub async fn recover_records(&self, tenant: TenantUid) -> Result<Vec<Finding>> {
        let (durable, pool) = (self.durable()?, &self.database.pool);
        let _chore = durable.chores.acquire().await;
        let before = recovery::of(pool, tenant).await?;
        let archive = match durable.bucket.existing(tenant.0).await.map_err(fault)? {
            Some(archive) => archive,
            None if before.iter().all(|(_, recorded)| !recorded) => return Ok(Vec::new()),
            None => durable.archive(tenant).await?,
        };
        let records = archive.records().await.map_err(fault)?;
        let listed = BTreeSet::from_iter(records.iter().map(|record| record.uid));
        let gone =
            before.into_iter().filter(|(row, recorded)| *recorded && !listed.contains(&row.uid));

        // Again, since an upload that ended during the listing has a record and now a row.
        let rows = recovery::of(pool, tenant).await?.into_iter().map(|(row, _)| (row.uid, row));
        let rows = HashMap::<_, _>::from_iter(rows);
        let (mut findings, mut found) = (Vec::new(), Vec::new());
        for record in records.into_iter().filter(|it| rows.get(&it.uid).is_none_or(was_under_way)) {
            let uid = record.uid;
            match read(tenant, record) {
                Some(one) => found.push(one),
                None => {
                    let detail = "an earlier release wrote it; berth-bucket extracts it";
                    findings.push(Finding::new(
                        finding::Kind::Left,
                        format!("records/{uid}"),
                        detail,
                    ));
                }
            }
        }
        // Of two with one name, the later keeps it.
        found.sort_by_key(|one| std::cmp::Reverse(one.replica.time));
        let points =
            last_of_volumes(found.iter().filter(|it| it.may_be_head && it.replica.id.is_empty()))?;
        let mut heads = last_of_volumes(found.iter().filter(|it| it.may_be_head))?;
        let with_files = BTreeSet::from_iter(heads.values().copied());
        // A replica has no host, and its volume is another region's.
        for Found { replica, .. } in found.iter().filter(|it| !it.host.is_empty()) {
            if let Some(&volume) = heads.get(&replica.uid)
                && !self.knows(tenant, volume).await?
            {
                heads.remove(&replica.uid);
            }
        }

        let (mut transaction, _) = tenants::lock(pool, tenant).await?;
        recovery::raise_epoch(&mut transaction, tenant).await?;
        for (row, _) in gone {
            let was_head = heads::is_head(&mut *transaction, row.uid).await?;
            recovery::drop_gone(&mut transaction, row.uid).await?;
            let bereft = was_head && row.volume_uid.is_some_and(|it| !with_files.contains(&it));
            findings.extend(deletions(&row, bereft));
        }
        for one in found {
            let uid = one.replica.uid;
            let (stored, finding) = adopt(&mut transaction, one, points.contains_key(&uid)).await?;
            findings.extend(finding);
            if let Some(&volume) = heads.get(&uid) {
                findings.extend(advance(&mut transaction, volume, &stored).await?);
            }
        }
        transaction.commit().await?;
        Ok(findings)
    }

    async fn knows(&self, tenant: TenantUid, volume: VolumeUid) -> Result<bool> {
        match self.mesh.lineage(tenant, &volume.to_string()).await {
            Err(fault) if fault.reason == Reason::NotFound => Ok(false),
            described => Ok(described.map(|_| true)?),
        }
    }
}

/// The uid of the last for each volume, with that volume.
fn last_of_volumes<'a>(
    found: impl Iterator<Item = &'a Found>,
) -> Result<BTreeMap<Uuid, VolumeUid>> {
    let mut all = Vec::from_iter(found.map(|one| &one.replica));
    all.sort_by_key(|it| (it.source().map(|source| source.generation), it.time));
    let mut last = BTreeMap::new();
    for replica in all {
        last.extend(replica.volume()?.map(|volume| (volume, replica.uid)));
    }
    Ok(last.into_iter().map(|(volume, uid)| (uid, volume)).collect())
}

/// Whether the backup caught it before its upload had ended. A point is given up for that at once.
fn was_under_way(row: &Stored) -> bool {
    match row.kind {
        Kind::Point => row.state == Stage::Pending || row.trees.is_none(),
        _ => row.state == Stage::Pending && row.id.is_some() && !row.retired,
    }
}

/// `bereft` says that its volume is left with no durable point.
fn deletions(row: &Stored, bereft: bool) -> impl Iterator<Item = Finding> {
    let own = row.name().map(|name| Finding::new(finding::Kind::Deleted, name, ""));
    let volume = (bereft && !row.host.is_empty()).then(|| {
        Finding::new(
            finding::Kind::Empty,
            row.volume_name(),
            "the bucket has nothing of it; delete it again",
        )
    });
    own.into_iter().chain(volume)
}

/// Nothing if its details lack their source.
fn read(tenant: TenantUid, record: Record) -> Option<Found> {
    let (details, id) = (&record.details[..], record.name);
    let (labels, host, may_be_head, periodic, of) = if record.kind == "image" {
        let api::Image { labels, host, digest, config, size_bytes, .. } =
            api::Image::decode(details).ok()?;
        (labels, host, false, false, Original::Image(ImageReplica { digest, config, size_bytes }))
    } else {
        let source = RecordedSource::decode(details).ok()?.source?;
        let api::Snapshot { labels, periodic, .. } = api::Snapshot::decode(details).ok()?;
        let whole = head::is_whole(&source);
        let (host, may_be_head) =
            (source.host.clone(), record.kind == "point" || whole && !id.is_empty());
        let of = if id.is_empty() { Original::Head(source) } else { Original::Snapshot(source) };
        (labels, host, may_be_head, periodic, of)
    };
    let trees = record::as_stored(&record.trees);
    let replica =
        Replica { tenant, uid: record.uid, id, labels, time: record.time.into(), trees, of };
    Some(Found { replica, host, may_be_head, periodic })
}

async fn adopt(
    connection: &mut PgConnection,
    Found { mut replica, host, periodic, .. }: Found,
    is_last_point: bool,
) -> Result<(Stored, Option<Finding>)> {
    let (source, uid) = (replica.source().cloned().unwrap_or_default(), replica.uid);
    let renamed = |id: &str| made_up_id(&format!("{id:.40}-recovered"), uid);
    let mut detail = String::new();
    if is_last_point {
        (replica.id, replica.of) = (renamed(&source.volume_id), Original::Snapshot(source.clone()));
        detail = format!("the last durable point of volume {}", source.volume_id);
    }
    recovery::make_way(connection, uid).await?;
    if replicas::clashes(connection, &replica).await?.is_some() {
        detail = format!("it was named {}, as another is", replica.id);
        replica.id = renamed(&replica.id);
    }
    let stored = replicas::insert(connection, uid, &replica).await?;
    recovery::set_host(connection, uid, &host).await?;
    if periodic {
        recovery::set_schedule(connection, uid, SandboxUid::parse(&source.sandbox_uid)?).await?;
    }
    let finding = stored.name().map(|name| Finding::new(finding::Kind::Recovered, name, detail));
    Ok((stored, finding))
}

/// Makes `new` the head, unless that would take it back.
async fn advance(
    connection: &mut PgConnection,
    volume: VolumeUid,
    new: &Stored,
) -> Result<Option<Finding>> {
    let place = |it: &Stored| (it.source.0.generation, it.start_time);
    let head = heads::of(&mut *connection, &[volume.0]).await?.pop();
    if head.is_some_and(|head| place(&head.stored) >= place(new))
        || !heads::admits(connection, volume, new.source.0.generation).await?
    {
        return Ok(None);
    }
    heads::advance(connection, new).await?;
    let detail =
        format!("to its durable point of {}", timestamp(new.start_time).unwrap_or_default());
    Ok(Some(Finding::new(finding::Kind::Advanced, new.volume_name(), detail)))
}
