//! Policies.

use berth_api::policy::v1::*;
use bytes::Bytes;

use crate::{
    Client, Items, Labels, Result,
    call::{call, list},
};

impl Client {
    /// Makes or replaces the policy that a YAML or JSON file describes.
    pub async fn apply_policy(&self, document: impl Into<Bytes>) -> Result<Policy> {
        let (document, request_id) = (document.into(), self.request_id());
        let request = ApplyPolicyRequest { document, request_id, ..Default::default() };
        call!(self, policies.apply_policy, request).await
    }

    pub async fn get_policy(&self, name: &str) -> Result<Policy> {
        self.get_policy_version(name, 0).await
    }

    /// Returns a policy as it was. Version zero means the current one.
    pub async fn get_policy_version(&self, name: &str, version: u64) -> Result<Policy> {
        let request = GetPolicyRequest { name: name.into(), version };
        call!(self, policies.get_policy, request).await
    }

    pub fn list_policies(&self, labels: Labels) -> Items<Policy> {
        let request = ListPoliciesRequest { labels, ..Default::default() };
        list!(self, policies.list_policies, request, policies)
    }

    /// Deletes a policy that no sandbox has.
    pub async fn delete_policy(&self, name: &str) -> Result<()> {
        let request = DeletePolicyRequest { name: name.into(), request_id: self.request_id() };
        call!(self, policies.delete_policy, request).await
    }

    /// Explains what a policy decides about a request or a path. A denial is an answer, not a fault.
    pub async fn check_policy(&self, request: CheckPolicyRequest) -> Result<CheckPolicyResponse> {
        call!(self, policies.check_policy, request).await
    }
}
