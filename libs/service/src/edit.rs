//! Forks, restores and merges, as the ledger of effects sees them.
//!
//! Under a workflow, a verdict holds up all actions until the edit is concluded. If its end is not
//! known it is not concluded: a retry does that, or else a person.

use berth_api::{
    Fault, Reason,
    mesh::v1::{
        ConcludeEditRequest, DescribeSessionRequest, DescribeSessionResponse, RecordEventRequest,
        ReviewEditRequest, ReviewEditResponse, Source,
    },
    policy::v1::EditReview,
};
use uuid::Uuid;

use crate::{
    Mesh, Tenant,
    uid::{self, TenantUid},
};

impl Tenant {
    /// Begins the review of an edit, which a call with the same `request_id` shares.
    pub fn edit(&self, request_id: &str) -> ReviewEditRequest {
        let edit = match request_id {
            "" => Uuid::now_v7(),
            id => uid::derive(self.uid, id),
        };
        ReviewEditRequest {
            tenant_uid: self.uid.into(),
            tenant_id: self.id.clone(),
            edit_uid: edit.into(),
            ..Default::default()
        }
    }
}

impl Mesh {
    /// A volume with its gate and handoff, wherever it is. It moves nothing.
    pub async fn describe_session(
        &self,
        tenant: TenantUid,
        volume: &str,
    ) -> Result<DescribeSessionResponse, Fault> {
        let (tenant_uid, volume_uid) = (tenant.into(), volume.into());
        let request = DescribeSessionRequest { tenant_uid, volume_uid, ..Default::default() };
        match self.volumes().describe_session(request).await.map_err(Fault::from) {
            // A volume service of an earlier release has no sessions.
            Err(fault) if fault.reason == Reason::UnknownMethod => {
                let source = Some(Source { volume_uid: volume.into(), ..Source::default() });
                Ok(DescribeSessionResponse { source, ..Default::default() })
            }
            found => Ok(found?.into_inner()),
        }
    }

    /// A volume with its lineages.
    pub async fn lineage(&self, tenant: TenantUid, volume: &str) -> Result<Source, Fault> {
        Ok(self.describe_session(tenant, volume).await?.source.unwrap_or_default())
    }

    /// Gives `target` the ledgers of `from`. That must come before any of its files or processes.
    pub async fn share_ledger(
        &self,
        tenant: &str,
        from: &Source,
        target: &Source,
    ) -> Result<(), Fault> {
        let (lineage_uids, own) = (from.lineages(), target.lineages());
        if !lineage_uids.iter().all(|lineage| own.contains(lineage)) {
            let (tenant_uid, volume_uid) = (tenant.into(), target.volume_uid.clone());
            let request = RecordEventRequest { tenant_uid, volume_uid, event: None, lineage_uids };
            self.volumes().record_event(request).await?;
        }
        Ok(())
    }

    /// Makes an edit, unless the policy service refuses it.
    pub async fn reviewed<T>(
        &self,
        edit: ReviewEditRequest,
        make: impl Future<Output = Result<T, Fault>>,
    ) -> Result<(T, Option<EditReview>), Fault> {
        let (tenant_uid, edit_uid) = (edit.tenant_uid.clone(), edit.edit_uid.clone());
        let (from, target) = (edit.from.clone(), edit.target.clone());
        let verdict = match self.policies().review_edit(edit).await.map_err(Fault::from) {
            // One of an earlier release has no ledger.
            Err(fault) if fault.reason == Reason::UnknownMethod => ReviewEditResponse::default(),
            verdict => verdict?.into_inner(),
        };
        let outcome = async {
            if let Some((from, target)) = from.as_ref().zip(target.as_ref()) {
                self.share_ledger(&tenant_uid, from, target).await?;
            }
            make.await
        };
        let outcome = outcome.await;
        if verdict.held && !outcome.as_ref().is_err_and(|fault| fault.reason.is_transient()) {
            let made = match (&outcome, target) {
                // A restore stays done though its sandbox then fails to start.
                (Err(_), Some(target)) => {
                    let now =
                        self.lineage(TenantUid::parse(&tenant_uid)?, &target.volume_uid).await;
                    now.is_ok_and(|now| now.restores > target.restores)
                }
                (outcome, _) => outcome.is_ok(),
            };
            let end = ConcludeEditRequest { tenant_uid, edit_uid, made };
            self.policies().conclude_edit(end).await?;
        }
        Ok((outcome?, verdict.review))
    }
}
