use berth_api::{
    Fault,
    mesh::v1::{self as api, Source, replica, replica_peer_service_server::ReplicaPeerService},
};
use berth_objects::LARGEST_OBJECT;
use berth_service::{Call, Reply, reply, uid};
use berth_store::{Result, time_in};
use tonic::Streaming;

use crate::{
    Snapshots,
    store::replicas::{Original, Replica},
};

impl Snapshots {
    async fn admit(&self, replica: Option<api::Replica>) -> Result<Replica> {
        let api::Replica { sender, trees, id, labels, time, kind } = replica.unwrap_or_default();
        let (tenant, _) = self.outbox.admit(sender).await?;
        // A host of this region may have the name of the one that made it.
        let hostless = |source| Source { host: String::new(), ..source };
        let of = match kind.ok_or_else(|| Fault::invalid("replica.kind", "it is required"))? {
            replica::Kind::Image(image) => Original::Image(image),
            replica::Kind::Snapshot(source) => Original::Snapshot(hostless(source)),
            replica::Kind::Head(source) => Original::Head(hostless(source)),
        };
        let time = time_in("replica.time", time.unwrap_or_default())?;
        let trees = trees.unwrap_or_default();
        Ok(Replica { tenant, uid: uid::parse(&trees.uid)?, id, labels, time, trees, of })
    }
}

#[tonic::async_trait]
impl ReplicaPeerService for Snapshots {
    async fn begin_replica(
        &self,
        call: Call<api::BeginReplicaRequest>,
    ) -> Reply<api::BeginReplicaResponse> {
        reply(self.begin_replica(&self.admit(call.into_inner().replica).await?).await?)
    }

    async fn find_missing(
        &self,
        call: Call<api::FindMissingRequest>,
    ) -> Reply<api::FindMissingResponse> {
        let call = call.into_inner();
        let blobs = self.missing(uid::parse(&call.attempt_uid)?, &call.blobs).await?;
        reply(api::FindMissingResponse { blobs })
    }

    async fn send_pack(&self, call: Call<Streaming<api::SendPackRequest>>) -> Reply<()> {
        let mut pieces = call.into_inner();
        let first = pieces.message().await?.unwrap_or_default();
        let (attempt, pack) = (uid::parse(&first.attempt_uid)?, uid::parse(&first.pack_uid)?);
        let _room = self.room_for_pack(attempt).await?;
        let mut excerpt = first.data.to_vec();
        while let Some(piece) = pieces.message().await? {
            excerpt.extend_from_slice(&piece.data);
            if excerpt.len() as u64 > LARGEST_OBJECT {
                return Err(Fault::invalid("data", "no pack is that large").into());
            }
        }
        reply(self.absorb(attempt, pack, excerpt.into()).await?)
    }

    async fn commit_replica(&self, call: Call<api::CommitReplicaRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (attempt, replica) = (uid::parse(&call.attempt_uid)?, self.admit(call.replica).await?);
        reply(self.commit_replica(attempt, &replica).await?)
    }

    async fn delete_replica(&self, call: Call<api::DeleteReplicaRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (tenant, _) = self.outbox.admit(call.sender).await?;
        reply(self.delete_replica(tenant, uid::parse(&call.uid)?).await?)
    }
}
