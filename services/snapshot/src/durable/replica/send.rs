//! The sending side. It holds nothing: if what it reads is deleted and collected meanwhile, the try
//! fails, and the next finds a later head or a deletion to send.

use std::{iter, sync::Arc, time::Duration};

use berth_api::{
    Fault, limits,
    mesh::v1::{
        self as mesh, BeginReplicaRequest, CommitReplicaRequest, DeleteReplicaRequest,
        DescribeCopyRequest, FindMissingRequest, ImageReplica, Replica, SendPackRequest, Source,
        replica, replica_peer_service_client::ReplicaPeerServiceClient,
    },
};
use berth_client::Transport;
use berth_region::Parcel;
use berth_service::{step, uid};
use berth_store::{Result, timestamp};
use berth_tree::{Archive, Blobs, Root};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use super::{
    super::{fault, record},
    decode, encode,
};
use crate::{
    Snapshots,
    store::{
        State, heads, images, snapshots,
        stored::{self, Stage},
    },
};

/// The kind of parcel whose subject is a volume. That of the other is an image or snapshot.
pub const HEAD: &str = "head";
/// With 4,096 blobs in each, they still fit a message.
const PACKS_PER_QUESTION: usize = 24;
const QUESTIONS_AT_ONCE: usize = 4;
/// For each region. Each pack is held in memory, and has a stream's window of its own, which is what
/// fills a long link.
const PACKS_AT_ONCE: usize = 24;
const RENEWAL: Duration = Duration::from_secs(2);

type Peer = ReplicaPeerServiceClient<Transport>;

impl Snapshots {
    pub async fn replicate(self, parcel: Parcel) -> Result<()> {
        let mut peer = Peer::new(self.outbox.regions.dial(&parcel.region)?);
        let sender = self.outbox.regions.sender(parcel.tenant_uid);
        let replica = match parcel.kind.as_str() {
            HEAD => self.head_to_send(&parcel).await?,
            _ => self.files_to_send(&parcel).await?,
        };
        let Some(replica) = replica else {
            if parcel.kind != HEAD {
                peer.delete_replica(DeleteReplicaRequest { sender, uid: parcel.subject }).await?;
            }
            return Ok(());
        };
        let roots = |trees: &Option<mesh::Stored>| -> Result<Vec<Root>, Fault> {
            Ok(record::trees(&trees.clone().unwrap_or_default())?.into_values().collect())
        };
        let (ours, replica) = (roots(&replica.trees)?, Some(Replica { sender, ..replica }));
        let begun = peer.begin_replica(BeginReplicaRequest { replica: replica.clone() }).await?;
        let mesh::BeginReplicaResponse { attempt_uid, base } = begun.into_inner();
        if attempt_uid.is_empty() {
            return Ok(());
        }
        let archive = self.durable()?.archive(parcel.tenant_uid).await?;
        let packs = self.durable()?.sending.get(parcel.region, || Semaphore::new(PACKS_AT_ONCE));
        let attempt = Attempt { peer: peer.clone(), uid: attempt_uid.clone(), archive, packs };
        let theirs = roots(&base)?;
        tokio::select! {
            sent = attempt.send(&ours, &theirs) => sent?,
            lost = attempt.keep_alive() => lost?,
        }
        step("replica.sent")?;
        peer.commit_replica(CommitReplicaRequest { attempt_uid, replica }).await?;
        Ok(())
    }

    /// Nothing if it has been deleted.
    async fn files_to_send(&self, parcel: &Parcel) -> Result<Option<Replica>> {
        let (pool, uid) = (&self.database.pool, uid::parse(&parcel.subject)?);
        let (state, labels, kind) = if let Some(it) = snapshots::get(pool, uid.into()).await? {
            (it.state, it.labels, replica::Kind::Snapshot(it.source.0))
        } else if let Some(it) = images::get(pool, uid.into()).await? {
            let (digest, config, size_bytes) = (it.digest, Some(it.config.0), it.size_bytes);
            (it.state, it.labels, replica::Kind::Image(ImageReplica { digest, config, size_bytes }))
        } else {
            return Ok(None);
        };
        let stored = stored::get(pool, uid).await?;
        let stored = stored.filter(|it| (state, it.state) == (State::Ready, Stage::Durable));
        Ok(stored.map(|stored| Replica {
            sender: None,
            trees: stored.trees.map(|trees| mesh::Stored { uid: uid.into(), ..trees.0 }),
            id: stored.id.unwrap_or_default(),
            labels: labels.0,
            time: timestamp(stored.end_time.unwrap_or(stored.start_time)),
            kind: Some(kind),
        }))
    }

    /// Nothing if there is none, or no rule matches its volume.
    async fn head_to_send(&self, parcel: &Parcel) -> Result<Option<Replica>> {
        let (volume_uid, region) = (parcel.subject.clone(), parcel.region.clone());
        let copy =
            self.mesh.volumes().describe_copy(DescribeCopyRequest { volume_uid, region }).await?;
        let copy = copy.into_inner().copy_uid;
        let head = heads::of(&self.database.pool, &[uid::parse(&parcel.subject)?]).await?.pop();
        Ok(head.filter(|_| !copy.is_empty()).map(|head| {
            let volume = head.stored.trees.map(|trees| trees.0.volume).unwrap_or_default();
            let source =
                Source { volume_uid: copy.clone(), ..head.stored.source.0.without_sandbox() };
            Replica {
                trees: Some(mesh::Stored { uid: copy, volume, ..<_>::default() }),
                time: timestamp(head.point_time),
                kind: Some(replica::Kind::Head(source)),
                ..Replica::default()
            }
        }))
    }
}

struct Attempt {
    peer: Peer,
    uid: String,
    archive: Archive,
    packs: Arc<Semaphore>,
}

impl Attempt {
    async fn send(&self, roots: &[Root], bases: &[Root]) -> Result<(), Fault> {
        let blobs = self.archive.blobs_beyond(roots, bases).await.map_err(fault)?;
        let questions: Vec<Vec<_>> = blobs
            .chunks(PACKS_PER_QUESTION)
            .map(|some| some.iter().map(encode).collect())
            .collect();
        let answers =
            stream::iter(questions).map(|some| self.missing(some)).buffered(QUESTIONS_AT_ONCE);
        let missing: Vec<Blobs> = answers.try_concat().await?;
        let sent = stream::iter(missing).map(|blobs| self.send_pack(blobs));
        sent.buffer_unordered(PACKS_AT_ONCE).try_collect().await
    }

    async fn missing(&self, blobs: Vec<mesh::Blobs>) -> Result<Vec<Blobs>, Fault> {
        let request = FindMissingRequest { attempt_uid: self.uid.clone(), blobs };
        self.peer.clone().find_missing(request).await?.get_ref().blobs.iter().map(decode).collect()
    }

    async fn send_pack(&self, blobs: Blobs) -> Result<(), Fault> {
        let _slot = self.packs.acquire().await;
        let (attempt_uid, pack_uid) = (self.uid.clone(), blobs.pack.into());
        let pack = self.archive.excerpt(blobs).await.map_err(fault)?;
        let pieces = pack.chunks(limits::CHUNK_BYTES).map(|piece| pack.slice_ref(piece));
        let pieces = pieces.map(|data| SendPackRequest { data, ..<_>::default() });
        let first = SendPackRequest { attempt_uid, pack_uid, ..<_>::default() };
        let all = Vec::from_iter(iter::once(first).chain(pieces));
        Ok(self.peer.clone().send_pack(stream::iter(all)).await.map(drop)?)
    }

    /// Returns only with a fault.
    async fn keep_alive(&self) -> Result<(), Fault> {
        loop {
            tokio::time::sleep(RENEWAL).await;
            self.missing(Vec::new()).await?;
        }
    }
}
