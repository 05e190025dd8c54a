use berth_api::{
    Fault,
    name::Kind,
    policy::v1::{self as api, policy_service_server::PolicyService},
};
use berth_rules::{Document, Problem};
use berth_service::{Call, Caller, Reply, Tenant, reply};
use berth_store::{Page, Request, Update, etag, timestamp};

use crate::{
    Policy,
    change::Change,
    check::Question,
    policy::Draft,
    store::policies::{self, VERSIONS_KEPT, Version},
};

#[tonic::async_trait]
impl PolicyService for Policy {
    async fn apply_policy(&self, call: Call<api::ApplyPolicyRequest>) -> Reply<api::Policy> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let tenant = self.tenant_for(&caller, "parent", &call.parent).await?;
        let request = Request::new(tenant.uid, &call.request_id, "ApplyPolicy", &call)?;
        let (new, document) = match (call.policy, call.document.is_empty()) {
            (Some(policy), true) => (policy, None),
            (None, false) => {
                let document = Document::parse(&call.document)?;
                (document.policy.clone(), Some(document))
            }
            (None, true) => return Err(Fault::invalid("document", "it is empty").into()),
            (Some(_), false) => {
                return Err(Fault::invalid("document", "give it or `policy`, not both").into());
            }
        };
        let refuse = |problem| match &document {
            Some(document) => document.locate(problem),
            None => problem.into(),
        };
        let locate = |fault| as_problem(&fault).map_or(fault, refuse);
        let scope = new.scope.filter(|scope| *scope != api::Scope::default());
        let draft = Draft {
            id: tenant.id_in("name", &new.name, Kind::Policy).map_err(locate)?,
            update: Update::new(None, &[], new.etag, new.labels.clone()).map_err(locate)?,
            labels: new.labels,
            rules: api::Policy {
                egress: new.egress,
                scope,
                require_handoff: new.require_handoff,
                ..Default::default()
            },
        };
        let change = Change::new(&caller, tenant, request);
        reply(convert(&change.tenant, self.apply_policy(&change, draft, refuse).await?))
    }

    async fn get_policy(&self, call: Call<api::GetPolicyRequest>) -> Reply<api::Policy> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let (tenant, id) = self.named(&caller, &call.name, Kind::Policy).await?;
        let current = policies::find(&self.database.pool, tenant.uid, id).await?;
        if call.version == 0 {
            return reply(convert(&tenant, current));
        }
        let missing = || {
            let (asked, last) = (call.version, current.version);
            let first = (last - VERSIONS_KEPT + 1).max(1);
            let message =
                format!("policy \"{id}\" has versions {first} to {last}, and not {asked}");
            Fault { message, ..Fault::not_found(Kind::Policy, id) }
        };
        let earlier = policies::earlier(&self.database.pool, current.uid, call.version).await?;
        reply(convert(&tenant, earlier.ok_or_else(missing)?))
    }

    async fn list_policies(
        &self,
        call: Call<api::ListPoliciesRequest>,
    ) -> Reply<api::ListPoliciesResponse> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let tenant = self.tenant_for(&caller, "parent", &call.parent).await?;
        let page = Page::new(call.page_size, &call.page_token, call.labels)?;
        let rows = policies::list(&self.database.pool, tenant.uid, &page).await?;
        let (policies, next_page_token) =
            page.finish(rows, |row| row.uid, |row| convert(&tenant, row));
        reply(api::ListPoliciesResponse { policies, next_page_token })
    }

    async fn delete_policy(&self, call: Call<api::DeletePolicyRequest>) -> Reply<()> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let (tenant, id) = self.named(&caller, &call.name, Kind::Policy).await?;
        let request = Request::new(tenant.uid, &call.request_id, "DeletePolicy", &call)?;
        reply(self.delete_policy(&Change::new(&caller, tenant, request), id).await?)
    }

    async fn check_policy(
        &self,
        call: Call<api::CheckPolicyRequest>,
    ) -> Reply<api::CheckPolicyResponse> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let (tenant, id) = self.named(&caller, &call.name, Kind::Policy).await?;
        let question = match (call.url.is_empty(), call.path.is_empty()) {
            (false, true) => Question::about_url(&call.url, &call.method)?,
            (true, false) => Question::about_path(&call.path, call.write)?,
            _ => return Err(Fault::invalid("url", "give exactly one of `url` and `path`").into()),
        };
        reply(self.check_policy(tenant.uid, id, question).await?)
    }
}

/// Takes apart what [`Fault::invalid`] made.
fn as_problem(fault: &Fault) -> Option<Problem> {
    let field = fault.metadata.get("field")?;
    Some(Problem::new(field, fault.message.strip_prefix(field)?.strip_prefix(": ")?))
}

fn convert(tenant: &Tenant, policy: Version) -> api::Policy {
    api::Policy {
        name: tenant.name(Kind::Policy, &policy.id),
        uid: policy.uid.into(),
        labels: policy.labels.0,
        create_time: timestamp(policy.create_time),
        etag: etag(policy.update_time),
        version: policy.version.cast_unsigned(),
        update_time: timestamp(policy.version_time),
        ..policy.rules.0
    }
}
