use berth_api::{
    name::Kind,
    policy::v1::{self as api, workflow_service_server::WorkflowService},
};
use berth_service::{Call, Reply, Tenant, reply};

use super::change_by;
use crate::Policy;

#[tonic::async_trait]
impl WorkflowService for Policy {
    async fn register_workflow(
        &self,
        call: Call<api::RegisterWorkflowRequest>,
    ) -> Reply<api::Workflow> {
        let (change, call) = change_by(call, "RegisterWorkflow", |call| &call.request_id)?;
        let id = change.tenant.id_in("sandbox", &call.sandbox, Kind::Sandbox)?;
        self.register_workflow(&change, id, &call.document).await?;
        reply(self.describe_workflow(change.tenant.uid, id).await?)
    }

    async fn get_workflow(&self, call: Call<api::GetWorkflowRequest>) -> Reply<api::Workflow> {
        let (tenant, call) = Tenant::of(call)?;
        reply(
            self.describe_workflow(
                tenant.uid,
                tenant.id_in("sandbox", &call.sandbox, Kind::Sandbox)?,
            )
            .await?,
        )
    }

    async fn settle_workflow(
        &self,
        call: Call<api::SettleWorkflowRequest>,
    ) -> Reply<api::Workflow> {
        let (change, call) = change_by(call, "SettleWorkflow", |call| &call.request_id)?;
        let id = change.tenant.id_in("sandbox", &call.sandbox, Kind::Sandbox)?;
        self.overrule_workflow(&change, id, Some(call.done)).await?;
        reply(self.describe_workflow(change.tenant.uid, id).await?)
    }

    async fn delete_workflow(&self, call: Call<api::DeleteWorkflowRequest>) -> Reply<()> {
        let (change, call) = change_by(call, "DeleteWorkflow", |call| &call.request_id)?;
        let id = change.tenant.id_in("sandbox", &call.sandbox, Kind::Sandbox)?;
        reply(self.overrule_workflow(&change, id, None).await?)
    }
}
