//! Sessions. Where a call takes a `session`, that is the uid of the one that it is meant for, or empty
//! for the present one.

use berth_api::volume::v1::{
    AckSessionRequest, EndSessionRequest, EndSessionResponse, GetSessionRequest, StepSessionRequest,
};

use crate::{BeginSessionRequest, Briefing, Client, Result, Session, Step, call::call};

impl Client {
    /// Makes the workspace read-only, and gives the briefing.
    pub async fn begin_session(&self, sandbox: &str) -> Result<Briefing> {
        self.begin_session_with(BeginSessionRequest {
            sandbox: sandbox.into(),
            ..Default::default()
        })
        .await
    }

    /// The same, with every choice that the API has. An empty `request_id` is filled in.
    pub async fn begin_session_with(&self, mut request: BeginSessionRequest) -> Result<Briefing> {
        self.identify(&mut request.request_id);
        call!(self, sessions.begin_session, request).await
    }

    /// Opens the workspace, given the briefing's `handoff_digest`.
    pub async fn ack_session(&self, sandbox: &str, session: &str, digest: &str) -> Result<Session> {
        let (sandbox, session_uid, request_id) =
            (sandbox.into(), session.into(), self.request_id());
        let request =
            AckSessionRequest { sandbox, handoff_digest: digest.into(), session_uid, request_id };
        call!(self, sessions.ack_session, request).await
    }

    /// Makes a git commit, a snapshot and an event: all or none.
    pub async fn step_session(&self, sandbox: &str, session: &str, title: &str) -> Result<Step> {
        let (sandbox, session_uid, request_id) =
            (sandbox.into(), session.into(), self.request_id());
        let request = StepSessionRequest { sandbox, title: title.into(), session_uid, request_id };
        call!(self, sessions.step_session, request).await
    }

    pub async fn end_session(&self, sandbox: &str, session: &str) -> Result<EndSessionResponse> {
        let (sandbox, session_uid, request_id) =
            (sandbox.into(), session.into(), self.request_id());
        let request = EndSessionRequest { sandbox, session_uid, request_id };
        call!(self, sessions.end_session, request).await
    }

    pub async fn get_session(&self, sandbox: &str) -> Result<Session> {
        let request = GetSessionRequest { sandbox: sandbox.into() };
        call!(self, sessions.get_session, request).await
    }
}
