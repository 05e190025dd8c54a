//! Moving a volume to another host, by way of a durable point.
//!
//! The new host gets the point first. Only then is the head fenced, and last the row names the new
//! host under a new generation. Until that commit the move can be undone, and the old host's files
//! are untouched. After a crash whoever has the lock next repeats it all.

use std::time::SystemTime;

use berth_api::{
    Fault, Reason,
    common::v1::Recovery,
    mesh::v1::{
        AdoptVolumeRequest, DescribeHeadsRequest, DisownVolumeRequest, FenceHeadRequest, Head,
        ReleaseHoldsRequest, RelocateVolumeRequest, RelocateVolumeResponse, Source,
        TakeHoldRequest, TakePointRequest, discard_files_request::Removal,
    },
    name::Kind,
};
use berth_service::uid::{SnapshotUid, or_empty};
use berth_store::{Lock, Result};

use crate::{
    Volumes,
    error::Refusal,
    hosts::is_lost,
    store::{
        State, Volume,
        moves::{self, Move},
    },
};

impl Volumes {
    pub async fn relocate(
        &self,
        volume: Volume,
        request: RelocateVolumeRequest,
        lock: &Lock,
    ) -> Result<RelocateVolumeResponse> {
        let volume = self.finish_move(volume, lock).await?;
        if let Some((earlier, answer)) =
            volume.move_request.as_ref().zip(volume.move_answer.as_ref())
            && earlier.0.operation_uid == request.operation_uid
        {
            return Ok(answer.0.clone());
        }
        volume.check_usable()?;
        if !request.sandbox_uid.is_empty() && request.sandbox_uid != or_empty(volume.writer_uid) {
            return Err(Fault::not_found(Kind::Sandbox, &request.sandbox_id).into());
        }
        let lost = is_lost(&volume, self.mesh.locate_anew(&volume.host).await)?;
        let head = match lost {
            true => self.last_point(&volume, &request).await?,
            false => self.fresh_point(&volume, &request).await?,
        };
        let point = head.point.unwrap_or_default();
        let uid = SnapshotUid::parse(&point.uid)?;
        let time = Some(SystemTime::now().into());
        let recovery =
            lost.then(|| Recovery { host: volume.host.clone(), point: Some(point), time });
        let answer =
            RelocateVolumeResponse { host: request.host.clone(), source: head.source, recovery };
        let begun =
            moves::begin(&self.database.pool, &volume, uid, request, answer.clone()).await?;
        match self.carry_out(begun).await?.1 {
            Err(error) if error.reason() == Reason::Conflict => Err(Refusal::Overtaken.into()),
            outcome => outcome.map(|()| answer),
        }
    }

    /// Finishes or undoes a move that was cut off, if there is one.
    pub async fn finish_move(&self, volume: Volume, _lock: &Lock) -> Result<Volume> {
        let (volume, outcome) = self.carry_out(volume).await?;
        if let Err(error) = outcome {
            tracing::warn!(uid = %volume.uid, %error, "a move was undone");
        }
        Ok(volume)
    }

    /// Returns the volume with no move in progress, and why its move was undone, if it was.
    async fn carry_out(&self, mut volume: Volume) -> Result<(Volume, Result<()>)> {
        let Some(plan) = volume.moving.clone() else { return Ok((volume, Ok(()))) };
        let (pool, mut outcome) = (&self.database.pool, Ok(()));
        if volume.generation < plan.generation {
            outcome = match volume.state {
                State::Deleting => volume.check_usable().map_err(Into::into),
                _ => self.hand_over(&volume, &plan).await,
            };
            volume = match outcome {
                Ok(()) => moves::commit(pool, &volume, &plan).await?,
                Err(error) if !error.is_final() => return Err(error),
                Err(_) => moves::undo(pool, volume.uid, &plan).await?,
            };
        }
        self.clear_up(&volume, &plan).await?;
        Ok((moves::end(pool, volume.uid, &plan).await?, outcome))
    }

    async fn hand_over(&self, volume: &Volume, plan: &Move) -> Result<()> {
        let request = volume.move_request.clone().map(|request| request.0).unwrap_or_default();
        let answer = volume.move_answer.clone().map(|answer| answer.0).unwrap_or_default();
        let recovering = answer.recovery.is_some();
        let hold = TakeHoldRequest {
            tenant_uid: volume.tenant_uid.into(),
            holder_uid: plan.holder.into(),
            target_uid: plan.point.into(),
            capture: None,
            lineage_only: false,
        };
        match self.mesh.snapshots().take_hold(hold).await.map_err(berth_store::Error::from) {
            // A later point has taken its place.
            Err(error) if error.reason() == Reason::NotFound => {
                return Err(Refusal::Superseded.into());
            }
            held => held?,
        };
        let adopt = AdoptVolumeRequest {
            tenant_uid: volume.tenant_uid.into(),
            volume_uid: volume.uid.into(),
            generation: plan.generation,
            snapshot_uid: plan.point.into(),
            size_bytes: volume.size_bytes,
            recovering,
            used_bytes: answer.source.and_then(|source| source.volume_used_bytes),
            sandbox_uid: request.sandbox_uid,
            disk_bytes: request.machine.map_or(0, |machine| machine.root_limit()),
        };
        self.mesh.host(&plan.to).await?.adopt_volume(adopt).await?;
        let fence = FenceHeadRequest {
            tenant_uid: volume.tenant_uid.into(),
            volume_uid: volume.uid.into(),
            generation: plan.generation,
            snapshot_uid: plan.point.into(),
            // Its old host may have come back meanwhile, and made later files durable.
            only_if_head: recovering,
            recovered: answer
                .recovery
                .map(|_| Source { restores: volume.restores + 1, ..volume.source() }),
        };
        self.mesh.snapshots().fence_head(fence).await?;
        Ok(())
    }

    /// Has the host that is left without the volume remove it, and lets go of the point.
    async fn clear_up(&self, volume: &Volume, plan: &Move) -> Result<()> {
        if let Some(host) = [&plan.from, &plan.to].into_iter().find(|host| **host != volume.host) {
            let request = volume.move_request.as_ref();
            let disown = DisownVolumeRequest {
                tenant_uid: volume.tenant_uid.into(),
                volume_uid: volume.uid.into(),
                generation: plan.generation + 1,
                sandbox_uid: request
                    .map(|request| request.0.sandbox_uid.clone())
                    .unwrap_or_default(),
            };
            self.mesh.discard(host, Removal::Disown(disown)).await?;
        }
        let holds =
            ReleaseHoldsRequest { holder_uids: vec![plan.holder.into()], keep_lineage: false };
        self.mesh.snapshots().release_holds(holds).await?;
        Ok(())
    }

    async fn fresh_point(&self, volume: &Volume, request: &RelocateVolumeRequest) -> Result<Head> {
        let mut source = Source {
            sandbox_uid: request.sandbox_uid.clone(),
            sandbox_id: request.sandbox_id.clone(),
            machine: request.machine.clone().filter(|_| !request.sandbox_uid.is_empty()),
            ..volume.source()
        };
        if source.sandbox_uid.is_empty() {
            // A writer that has no root yet is left out, and the point is still whole.
            source.writer_id.clear();
        }
        let take = TakePointRequest {
            tenant_uid: volume.tenant_uid.into(),
            volume_uid: volume.uid.into(),
            host: volume.host.clone(),
            source: Some(source),
        };
        let taken = self.mesh.snapshots().take_point(take).await?.into_inner();
        // A snapshot that was taken meanwhile may have left out the memory.
        let will_do = taken.snapshot_id.is_empty()
            && (request.sandbox_uid.is_empty() || taken.sandbox_uid == request.sandbox_uid);
        let head = self.head(volume).await?.filter(|head| {
            will_do && head.point.as_ref().is_some_and(|point| point.uid == taken.uid)
        });
        Ok(head.ok_or(Refusal::Overtaken)?)
    }

    async fn last_point(&self, volume: &Volume, request: &RelocateVolumeRequest) -> Result<Head> {
        let has_root = |head: &Head| {
            head.point.as_ref().is_some_and(|point| point.sandbox_uid == request.sandbox_uid)
        };
        let (host, id) = (volume.host.clone(), volume.id.clone());
        match self.head(volume).await? {
            Some(head) if request.sandbox_uid.is_empty() || has_root(&head) => Ok(head),
            Some(_) => {
                Err(Refusal::NoRoot { host, volume: id, sandbox: request.sandbox_id.clone() }
                    .into())
            }
            None => Err(Refusal::NoPoint { host, volume: id }.into()),
        }
    }

    pub async fn head(&self, volume: &Volume) -> Result<Option<Head>> {
        let request = DescribeHeadsRequest { volume_uids: vec![volume.uid.into()] };
        let heads = self.mesh.snapshots().describe_heads(request).await?.into_inner().heads;
        Ok(heads.into_values().next())
    }
}
