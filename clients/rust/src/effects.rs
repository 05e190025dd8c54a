//! The ledger of effects, approvals and workflows.

use berth_api::policy::v1::{
    DecideEffectRequest, DeleteWorkflowRequest, GetEffectRequest, GetWorkflowRequest,
    ListEffectsRequest, RegisterWorkflowRequest, SettleEffectRequest, SettleWorkflowRequest,
    effect::State,
};
use bytes::Bytes;

use crate::{
    Client, Effect, Items, Result, Workflow,
    call::{call, list},
};

impl Client {
    /// Those in a volume's ledger, or with no name all. `State::Unspecified` stands for any.
    pub fn list_effects(&self, volume: &str, state: State) -> Items<Effect> {
        let request =
            ListEffectsRequest { volume: volume.into(), state: state.into(), ..Default::default() };
        list!(self, effects.list_effects, request, effects)
    }

    pub async fn get_effect(&self, name: &str) -> Result<Effect> {
        let request = GetEffectRequest { name: name.into() };
        call!(self, effects.get_effect, request).await
    }

    /// Grants or denies one action.
    pub async fn decide_effect(&self, name: &str, grant: bool) -> Result<Effect> {
        let request =
            DecideEffectRequest { name: name.into(), grant, request_id: self.request_id() };
        call!(self, effects.decide_effect, request).await
    }

    /// Says whether an action of unknown outcome happened.
    pub async fn settle_effect(&self, name: &str, done: bool) -> Result<Effect> {
        let request =
            SettleEffectRequest { name: name.into(), done, request_id: self.request_id() };
        call!(self, effects.settle_effect, request).await
    }

    /// `document` is a workflow file, in YAML or JSON.
    pub async fn register_workflow(
        &self,
        sandbox: &str,
        document: impl Into<Bytes>,
    ) -> Result<Workflow> {
        let (sandbox, document, request_id) = (sandbox.into(), document.into(), self.request_id());
        let request = RegisterWorkflowRequest { sandbox, document, request_id };
        call!(self, workflows.register_workflow, request).await
    }

    pub async fn get_workflow(&self, sandbox: &str) -> Result<Workflow> {
        let request = GetWorkflowRequest { sandbox: sandbox.into() };
        call!(self, workflows.get_workflow, request).await
    }

    /// Says whether the edit that a workflow waits for was made.
    pub async fn settle_workflow(&self, sandbox: &str, done: bool) -> Result<Workflow> {
        let request =
            SettleWorkflowRequest { sandbox: sandbox.into(), done, request_id: self.request_id() };
        call!(self, workflows.settle_workflow, request).await
    }

    pub async fn delete_workflow(&self, sandbox: &str) -> Result<()> {
        let request =
            DeleteWorkflowRequest { sandbox: sandbox.into(), request_id: self.request_id() };
        call!(self, workflows.delete_workflow, request).await
    }
}
