use berth_api::{
    Fault, Reason,
    mesh::v1::{self as api, policy_mesh_service_server::PolicyMeshService},
    name::check_id,
    policy,
};
use berth_service::{
    Call, Reply, Tenant, check_host, reply,
    uid::{self, PolicyUid, SandboxUid, TenantUid},
};
use berth_store::timestamp;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tonic::Status;

use crate::{
    Policy,
    binding::Claim,
    error::Refusal,
    key::Holder,
    store::{policies, previews},
};

#[tonic::async_trait]
impl PolicyMeshService for Policy {
    type WatchGrantStream = BoxStream<'static, Result<api::Grant, Status>>;

    async fn authenticate(
        &self,
        call: Call<api::AuthenticateRequest>,
    ) -> Reply<api::AuthenticateResponse> {
        reply(match self.authenticate(&call.get_ref().token_sha256).await? {
            Holder::Admin => api::AuthenticateResponse { admin: true, ..Default::default() },
            Holder::Region => api::AuthenticateResponse { region: true, ..Default::default() },
            Holder::Joining => api::AuthenticateResponse { joining: true, ..Default::default() },
            Holder::Tenant(owner) => api::AuthenticateResponse {
                admin: false,
                region: false,
                joining: false,
                tenant_uid: owner.tenant_uid.into(),
                tenant_id: owner.tenant_id,
                key_id: owner.key.id,
                read_only: owner.key.limits.read_only,
                expire_time: owner.key.limits.expire_time.and_then(timestamp),
                sandbox_id: owner.key.limits.sandbox_id.unwrap_or_default(),
                sandbox_uid: uid::or_empty(owner.key.limits.sandbox_uid),
                requests_per_second: owner.quota.0.requests_per_second,
            },
        })
    }

    async fn renew_certificate(
        &self,
        call: Call<api::RenewCertificateRequest>,
    ) -> Reply<policy::v1::HostCertificate> {
        check_host(&call, &call.get_ref().host)?;
        let call = call.into_inner();
        reply(self.renew_certificate(call.host, &call.public_key).await?)
    }

    async fn flush_ledger(&self, call: Call<api::FlushLedgerRequest>) -> Reply<()> {
        let call = call.into_inner();
        let lineages = berth_service::uid::parse_all(&call.lineage_uids)?;
        reply(self.flush_ledger(TenantUid::parse(&call.tenant_uid)?, call.region, &lineages).await?)
    }

    async fn describe_region(
        &self,
        call: Call<api::DescribeRegionRequest>,
    ) -> Reply<policy::v1::Region> {
        reply(self.region(&call.get_ref().region).await?)
    }

    async fn resolve_preview(
        &self,
        call: Call<api::ResolvePreviewRequest>,
    ) -> Reply<api::ResolvePreviewResponse> {
        let found =
            previews::destination(&self.database.pool, &call.get_ref().token_sha256).await?;
        let found =
            found.ok_or_else(|| Reason::NotFound.because("the preview is unknown or revoked"))?;
        reply(api::ResolvePreviewResponse {
            tenant_uid: found.tenant_uid.into(),
            tenant_id: found.tenant_id,
            sandbox_id: found.preview.sandbox_id,
            sandbox_uid: found.preview.sandbox_uid.into(),
            port: found.preview.port.into(),
            expire_time: timestamp(found.preview.expire_time),
            requests_per_second: found.quota.0.requests_per_second,
        })
    }

    async fn describe_policy(
        &self,
        call: Call<api::DescribePolicyRequest>,
    ) -> Reply<api::DescribePolicyResponse> {
        let call = call.into_inner();
        let tenant = TenantUid::parse(&call.tenant_uid)?;
        let uid = self.policy_uid(tenant, &call.policy_id).await?;
        let mut policy = None;
        if call.with_rules {
            let found = policies::find(&self.database.pool, tenant, &call.policy_id).await?;
            let version = found.version.cast_unsigned();
            policy = Some(policy::v1::Policy {
                name: found.id,
                uid: found.uid.into(),
                version,
                ..found.rules.0
            });
        }
        reply(api::DescribePolicyResponse { policy_uid: uid.into(), policy })
    }

    async fn watch_grant(
        &self,
        call: Call<api::WatchGrantRequest>,
    ) -> Reply<Self::WatchGrantStream> {
        check_host(&call, &call.get_ref().host)?;
        let call = call.into_inner();
        let claim = claim(&call.host, &call.tenant_uid, &call.sandbox_uid)?;
        let (first, watch) = self.watch_grant(claim, PolicyUid::parse(&call.policy_uid)?).await?;
        let later =
            stream::try_unfold(
                watch,
                |mut watch| async move { Ok(Some((watch.next().await?, watch))) },
            );
        let enforceable = move |grant: Result<api::Grant, Status>| match grant {
            Ok(grant) if !call.knows_effects && needs_effects(&grant) => {
                Err(Fault::from(Refusal::OldHost).into())
            }
            grant => grant,
        };
        reply(stream::iter([Ok(first)]).chain(later).map(enforceable).boxed())
    }

    async fn claim_effect(&self, call: Call<api::ClaimEffectRequest>) -> Reply<api::Ruling> {
        check_host(&call, &call.get_ref().host)?;
        let call = call.into_inner();
        let who = claim(&call.host, &call.tenant_uid, &call.sandbox_uid)?;
        reply(self.claim_effect(&who, call.claim.unwrap_or_default()).await?)
    }

    async fn record_outcome(&self, call: Call<api::RecordOutcomeRequest>) -> Reply<()> {
        check_host(&call, &call.get_ref().host)?;
        let api::RecordOutcomeRequest { host, tenant_uid, outcome } = call.into_inner();
        reply(
            self.record_outcome(&host, TenantUid::parse(&tenant_uid)?, outcome.unwrap_or_default())
                .await?,
        )
    }

    async fn review_edit(
        &self,
        call: Call<api::ReviewEditRequest>,
    ) -> Reply<api::ReviewEditResponse> {
        let call = call.into_inner();
        reply(
            self.review_edit(
                &Tenant::new(TenantUid::parse(&call.tenant_uid)?, &call.tenant_id),
                &call,
            )
            .await?,
        )
    }

    async fn conclude_edit(&self, call: Call<api::ConcludeEditRequest>) -> Reply<()> {
        let api::ConcludeEditRequest { tenant_uid, edit_uid, made } = call.into_inner();
        reply(
            self.conclude_edit(TenantUid::parse(&tenant_uid)?, uid::parse(&edit_uid)?, made)
                .await?,
        )
    }

    async fn record_audit(&self, call: Call<api::RecordAuditRequest>) -> Reply<()> {
        check_host(&call, &call.get_ref().host)?;
        let api::RecordAuditRequest { host, batch_uid, sandboxes } = call.into_inner();
        check_id("host", &host)?;
        let parts = sandboxes
            .into_iter()
            .map(|part| Ok((claim(&host, &part.tenant_uid, &part.sandbox_uid)?, part.events)));
        let parts = parts.collect::<Result<_, Fault>>()?;
        reply(self.record_audit(&host, uid::parse(&batch_uid)?, parts).await?)
    }

    async fn rewrap_secret_keys(
        &self,
        _: Call<api::RewrapSecretKeysRequest>,
    ) -> Reply<api::RewrapSecretKeysResponse> {
        reply(self.rewrap_keys().await?)
    }

    async fn unlock_mount(
        &self,
        call: Call<api::UnlockMountRequest>,
    ) -> Reply<api::UnlockMountResponse> {
        let call = call.into_inner();
        reply(self.unlock_mount(TenantUid::parse(&call.tenant_uid)?, &call.secret_id).await?)
    }
}

/// An older host would not see these, and so let all through.
fn needs_effects(grant: &api::Grant) -> bool {
    grant.require_handoff
        || grant.egress.iter().any(|rule| rule.effect.is_some() || !rule.model.is_empty())
}

fn claim(host: &str, tenant: &str, sandbox: &str) -> Result<Claim, Fault> {
    let (tenant, sandbox) = (TenantUid::parse(tenant)?, SandboxUid::parse(sandbox)?);
    Ok(Claim { host: host.into(), tenant, sandbox })
}
