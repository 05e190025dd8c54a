//! The policy service, through its API and as a host sees it. No test here sends anything out.

mod audit;
mod documents;
mod grants;
mod secrets;

use berth_api::{
    Fault,
    mesh::v1::{Grant, WatchGrantRequest, policy_mesh_service_client::PolicyMeshServiceClient},
    policy::v1::{CheckPolicyRequest, CheckPolicyResponse},
    scheduler::v1::Sandbox,
};
use berth_service::{Member, Peer};
use tonic::Streaming;

use crate::harness::Tenant;

/// Needs the secret `token`.
const CODER: &str = r#"name: coder
egress:
  - preset: pypi
  - host: "*.example.test"
  - host: api.other.test
    ports: [8443]
    methods: [GET, POST]
    inject: { header: Authorization, value: "Bearer {secret:token}" }
"#;
const WITH_SECRET: &str = "https://api.other.test:8443/v1";

impl Tenant {
    /// Makes [`CODER`], and a sandbox `box` that has it.
    async fn coder(&self, token: &'static str) -> Sandbox {
        self.set_secret("token", token).await.unwrap();
        self.apply_policy(CODER).await.unwrap();
        let settings = Sandbox { policy: "coder".into(), ..Default::default() };
        self.try_sandbox("box", settings).await.unwrap()
    }

    async fn check_url(&self, method: &str, url: &str) -> Result<CheckPolicyResponse, Fault> {
        let (name, method, url) = ("coder".into(), method.into(), url.into());
        self.check_policy(CheckPolicyRequest { name, method, url, ..Default::default() }).await
    }

    /// One replica of the policy service, reached with a host's certificate.
    fn as_host(&self, host: &str, replica: &str) -> PolicyMeshServiceClient<Peer> {
        let peer = self.mesh.dev.dial(replica, &Member::Host(host.into())).unwrap();
        PolicyMeshServiceClient::new(peer)
    }

    /// What the first host asks about a sandbox.
    async fn claim(&self, sandbox: &Sandbox) -> WatchGrantRequest {
        WatchGrantRequest {
            knows_effects: true,
            host: "host-1".into(),
            tenant_uid: self.uid.clone(),
            sandbox_uid: sandbox.uid.clone(),
            policy_uid: self.get_policy(&sandbox.policy).await.unwrap().uid,
        }
    }

    async fn watch_grant(&self, replica: &str, sandbox: &Sandbox) -> (Grant, Streaming<Grant>) {
        let claim = self.claim(sandbox).await;
        let watch = self.as_host("host-1", replica).watch_grant(claim).await;
        let mut grants = watch.unwrap().into_inner();
        (grants.message().await.unwrap().unwrap(), grants)
    }
}
