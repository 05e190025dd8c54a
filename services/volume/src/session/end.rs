//! Ending a session. What it leaves undocumented or uncommitted is reported, and stops nothing.

use std::time::Instant;

use berth_api::volume::v1::EndSessionResponse;
use berth_store::{Attempt, Request, Result};

use super::{Visit, change, describe, git::Git};
use crate::{Volumes, store::sessions::Session};

impl Volumes {
    pub async fn end_session(
        &self,
        visit: &Visit,
        expected: &str,
        request: &Request,
    ) -> Result<EndSessionResponse> {
        let commit = async {
            self.finish_steps(visit.volume.uid).await?;
            let session = match self.present_session(visit, expected).await {
                // All that is left to end is a scope, which the sandbox could not lift.
                Err(error) => match self.latest_session(visit.volume.uid).await? {
                    last if last.scope.is_some() && expected.is_empty() && !visit.is_inside() => {
                        last
                    }
                    _ => return Err(error),
                },
                Ok(session) => session,
            };
            let report = self.take_stock(visit, &session).await?;
            let drift = report.drift.as_ref().map_or(0, |drift| drift.paths.len());
            let event = visit.event(&session, "ended").with("drift", drift);
            let event = event.with("uncommitted", report.uncommitted.len());
            let mut transaction = self.database.begin(request, session.uid).await?;
            change(&mut transaction, &visit.ended(session), event).await?;
            transaction.commit().await?;
            Ok(report)
        };
        let attempt = request.once(&self.database, commit).await?;
        let session = self.latest_session(visit.volume.uid).await?;
        self.tell_host(&session).await?;
        let report = match attempt {
            Attempt::First(report) => report,
            Attempt::Repeat(_) => self.take_stock(visit, &session).await?,
        };
        Ok(EndSessionResponse { session: Some(describe(&session)), ..report })
    }

    async fn take_stock(&self, visit: &Visit, session: &Session) -> Result<EndSessionResponse> {
        let git = Git {
            mesh: &self.mesh,
            tenant: visit.tenant.uid,
            sandbox_id: &visit.source.sandbox_id,
            sandbox_uid: visit.source.sandbox_uid.clone(),
            hidden: &visit.scope(session)?.describe().hidden,
            since: Instant::now(),
        };
        let drift = self.inspect(visit, session).await?.drift;
        let (uncommitted, git_problem) = match git.uncommitted().await {
            Ok(paths) => (paths, String::new()),
            Err(error) if error.is_final() => (Vec::new(), error.to_string()),
            Err(error) => return Err(error),
        };
        Ok(EndSessionResponse { session: None, drift, uncommitted, git_problem })
    }
}
