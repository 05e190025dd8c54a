use berth_api::{
    mesh::v1::DescribeSessionRequest,
    name::Kind,
    policy::v1::{self as api, effect_service_server::EffectService},
};
use berth_service::{Call, Reply, Tenant, reply, uid};
use berth_store::{Page, Result};

use super::change_by;
use crate::{
    Policy,
    change::Change,
    effect::{STATES, Word},
    store::effects::{self, Effect},
};

impl Policy {
    async fn reply_effect(&self, tenant: &Tenant, effect: &Effect) -> Reply<api::Effect> {
        reply(effect.describe(tenant, &self.tenant_key(tenant.uid).await?)?)
    }

    async fn rule(&self, change: &Change, name: &str, word: Word) -> Reply<api::Effect> {
        let id = change.tenant.id_in("name", name, Kind::Effect)?;
        self.reply_effect(&change.tenant, &self.rule_on_effect(change, id, word).await?).await
    }
}

#[tonic::async_trait]
impl EffectService for Policy {
    async fn list_effects(
        &self,
        call: Call<api::ListEffectsRequest>,
    ) -> Reply<api::ListEffectsResponse> {
        let (tenant, call) = Tenant::of(call)?;
        tenant.check_parent(&call.parent)?;
        let page = Page::new(call.page_size, &call.page_token, <_>::default())?;
        let mut lineages = None;
        if !call.volume.is_empty() {
            let (tenant_uid, volume_id) =
                (tenant.uid.into(), tenant.id_in("volume", &call.volume, Kind::Volume)?.into());
            let request = DescribeSessionRequest { tenant_uid, volume_id, ..Default::default() };
            let volume = self.mesh.volumes().describe_session(request).await?.into_inner().source;
            lineages = Some(uid::parse_all(&volume.unwrap_or_default().lineages())?);
        }
        let state =
            STATES.iter().find(|(_, state, _)| *state == call.state()).map(|(state, ..)| *state);
        let rows = effects::list(&self.database.pool, tenant.uid, lineages, state, &page).await?;
        if rows.is_empty() {
            return reply(api::ListEffectsResponse::default());
        }
        let key = self.tenant_key(tenant.uid).await?;
        let rows: Result<_> =
            rows.iter().map(|row| Ok((row.uid, row.describe(&tenant, &key)?))).collect();
        let (effects, next_page_token) = page.finish(rows?, |(uid, _)| *uid, |(_, effect)| effect);
        reply(api::ListEffectsResponse { effects, next_page_token })
    }

    async fn get_effect(&self, call: Call<api::GetEffectRequest>) -> Reply<api::Effect> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Effect)?;
        self.reply_effect(&tenant, &effects::find(&self.database.pool, tenant.uid, id).await?).await
    }

    async fn decide_effect(&self, call: Call<api::DecideEffectRequest>) -> Reply<api::Effect> {
        let (change, call) = change_by(call, "DecideEffect", |call| &call.request_id)?;
        self.rule(&change, &call.name, Word::Grant(call.grant)).await
    }

    async fn settle_effect(&self, call: Call<api::SettleEffectRequest>) -> Reply<api::Effect> {
        let (change, call) = change_by(call, "SettleEffect", |call| &call.request_id)?;
        self.rule(&change, &call.name, Word::Done(call.done)).await
    }
}
