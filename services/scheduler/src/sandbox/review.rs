//! Forks and restores, each with the ledger's review. What cannot be found needs none: the call then
//! fails, unless it is the repeat of one that is done.

use berth_api::{
    Fault,
    limits::Labels,
    mesh::v1::{ReviewEditRequest, review_edit_request::Kind},
    policy::v1::EditReview,
};
use berth_service::{Captured, Tenant, uid};
use berth_store::Request;
use futures::TryFutureExt;

use futures::future::BoxFuture;

use super::Origin;
use crate::{Scheduler, store::sandboxes::Sandbox};

type Reviewed<T> = Result<(T, Option<EditReview>), Fault>;

fn from_snapshot(edit: ReviewEditRequest, snapshot: &Captured) -> ReviewEditRequest {
    let (from, since) = (Some(snapshot.source.clone()), Some(uid::time_of(snapshot.uid).into()));
    ReviewEditRequest { from, since, capture_time: snapshot.time.or(since), ..edit }
}

impl Scheduler {
    pub async fn fork(
        &self,
        tenant: &Tenant,
        ids: &[String],
        labels: &Labels,
        origin: Origin<'_>,
        edit: ReviewEditRequest,
        request: &Request,
    ) -> Reviewed<Vec<Sandbox>> {
        let edit = ReviewEditRequest { kind: Kind::Fork.into(), children: ids.to_vec(), ..edit };
        let edit = match &origin {
            Origin::Sandbox(found, _) => {
                found.as_ref().clone().ok().map(|it| ReviewEditRequest { from: Some(it), ..edit })
            }
            Origin::Snapshot(_, found, _) => {
                found.as_ref().as_ref().ok().map(|it| from_snapshot(edit, it))
            }
            Origin::Image(_) => None,
        };
        let create = self.create(tenant, ids, labels, origin, request);
        self.under_review(edit, Box::pin(create.err_into())).await
    }

    pub async fn restore_reviewed(
        &self,
        tenant: &Tenant,
        [id, snapshot]: [&str; 2],
        files_only: bool,
        edit: ReviewEditRequest,
        request: &Request,
    ) -> Reviewed<Sandbox> {
        let found = self.mesh.describe_snapshot(tenant.uid, snapshot).await;
        let edit = match &found {
            Ok(snapshot) => {
                let sandbox = self.find_unlocked(tenant.uid, None, id).await?;
                let target =
                    Some(self.mesh.lineage(tenant.uid, &sandbox.volume_uid.to_string()).await?);
                Some(from_snapshot(
                    ReviewEditRequest { kind: Kind::Restore.into(), target, ..edit },
                    snapshot,
                ))
            }
            Err(_) => None,
        };
        let restore = self.restore(tenant.uid, id, found, files_only, request);
        self.under_review(edit, Box::pin(restore.err_into())).await
    }

    /// `make` is boxed, since each function that it passes through would hold a copy of it.
    async fn under_review<T>(
        &self,
        edit: Option<ReviewEditRequest>,
        make: BoxFuture<'_, Result<T, Fault>>,
    ) -> Reviewed<T> {
        match edit {
            Some(edit) => self.mesh.reviewed(edit, make).await,
            None => Ok((make.await?, None)),
        }
    }
}
