use berth_api::{
    limits::period,
    name::check_id,
    policy::v1::{self as api, join_service_server::JoinService},
};
use berth_service::{Call, Reply, reply};
use berth_store::timestamp;
use secrecy::ExposeSecret;

use crate::Policy;

#[tonic::async_trait]
impl JoinService for Policy {
    async fn create_join_token(
        &self,
        call: Call<api::CreateJoinTokenRequest>,
    ) -> Reply<api::CreateJoinTokenResponse> {
        let call = call.into_inner();
        check_id("host_id", &call.host_id)?;
        let (token, end) = self.create_join_token(&call.host_id, period("ttl", call.ttl)?).await?;
        reply(api::CreateJoinTokenResponse {
            token: token.expose_secret().into(),
            expire_time: timestamp(end),
        })
    }

    async fn join(&self, call: Call<api::JoinRequest>) -> Reply<api::HostCertificate> {
        reply(self.join(&call.get_ref().token_sha256, &call.get_ref().public_key).await?)
    }
}
