//! Tenants, keys and hosts.

use berth_api::{Reason, policy::v1::*, scheduler::v1::*};

use crate::{
    Client, Items, Labels, Result,
    call::{call, list, mask},
};

impl Client {
    /// Makes a tenant and its first key. Needs the admin token.
    pub async fn create_tenant(&self, id: &str, tenant: Tenant) -> Result<CreateTenantResponse> {
        let request_id = self.request_id();
        let request =
            CreateTenantRequest { tenant_id: id.into(), tenant: Some(tenant), request_id };
        call!(self, tenants.create_tenant, request).await
    }

    /// An empty name means the caller.
    pub async fn get_tenant(&self, name: &str) -> Result<Tenant> {
        let request = GetTenantRequest { name: name.into() };
        call!(self, tenants.get_tenant, request).await
    }

    pub fn list_tenants(&self, labels: Labels) -> Items<Tenant> {
        let request = ListTenantsRequest { labels, ..Default::default() };
        list!(self, tenants.list_tenants, request, tenants)
    }

    /// Changes the `fields` named, or with none, those that are set.
    pub async fn update_tenant(&self, tenant: Tenant, fields: &[&str]) -> Result<Tenant> {
        let (update_mask, request_id) = (mask(fields), self.request_id());
        let request = UpdateTenantRequest { tenant: Some(tenant), update_mask, request_id };
        call!(self, tenants.update_tenant, request).await
    }

    /// With `force`, also deletes all that the tenant owns.
    pub async fn delete_tenant(&self, name: &str, force: bool) -> Result<()> {
        let request =
            DeleteTenantRequest { name: name.into(), request_id: self.request_id(), force };
        call!(self, tenants.delete_tenant, request).await
    }

    /// Makes a key for `parent`: `tenants/{tenant}`, or empty for the caller.
    pub async fn create_key(
        &self,
        parent: &str,
        id: &str,
        labels: Labels,
    ) -> Result<CreateKeyResponse> {
        self.create_key_with(parent, id, Key { labels, ..Default::default() }).await
    }

    /// Like [`Self::create_key`], with the labels and limits of `key`.
    pub async fn create_key_with(
        &self,
        parent: &str,
        id: &str,
        key: Key,
    ) -> Result<CreateKeyResponse> {
        let is_limited =
            |key: &Key| key.read_only || key.expire_time.is_some() || !key.sandbox.is_empty();
        let limited = is_limited(&key);
        let request = CreateKeyRequest {
            parent: parent.into(),
            key_id: id.into(),
            key: Some(key),
            request_id: self.request_id(),
        };
        let made = call!(self, keys.create_key, request).await?;
        if let Some(full) = made.key.as_ref().filter(|made| limited && !is_limited(made)) {
            // A fixed request id belongs to the create, and would be refused here.
            self.without_request_id().delete_key(&full.name).await?;
            return Err(Reason::NotConfigured.because("this mesh's release has no limited keys"));
        }
        Ok(made)
    }

    pub async fn get_key(&self, name: &str) -> Result<Key> {
        let request = GetKeyRequest { name: name.into() };
        call!(self, keys.get_key, request).await
    }

    /// Lists the keys of `parent`: `tenants/{tenant}`, or empty for the caller.
    pub fn list_keys(&self, parent: &str, labels: Labels) -> Items<Key> {
        let request = ListKeysRequest { parent: parent.into(), labels, ..Default::default() };
        list!(self, keys.list_keys, request, keys)
    }

    /// Revokes a key.
    pub async fn delete_key(&self, name: &str) -> Result<()> {
        let request = DeleteKeyRequest { name: name.into(), request_id: self.request_id() };
        call!(self, keys.delete_key, request).await
    }

    pub async fn get_host(&self, name: &str) -> Result<Host> {
        let request = GetHostRequest { name: name.into() };
        call!(self, hosts.get_host, request).await
    }

    pub fn list_hosts(&self, labels: Labels) -> Items<Host> {
        let request = ListHostsRequest { labels, ..Default::default() };
        list!(self, hosts.list_hosts, request, hosts)
    }

    /// A token with which one machine can become the host `id`.
    pub async fn create_join_token(
        &self,
        id: &str,
        ttl: Option<prost_types::Duration>,
    ) -> Result<CreateJoinTokenResponse> {
        let request = CreateJoinTokenRequest { host_id: id.into(), ttl };
        call!(self, joins.create_join_token, request).await
    }

    /// For a client with such a token. `public_key` is a DER SubjectPublicKeyInfo.
    pub async fn join(&self, public_key: Vec<u8>) -> Result<HostCertificate> {
        let request =
            JoinRequest { token_sha256: self.token_hash().into(), public_key: public_key.into() };
        call!(self, joins.join, request).await
    }

    /// Places nothing new on a host.
    pub async fn cordon_host(&self, name: &str) -> Result<Host> {
        let request = CordonHostRequest { name: name.into(), request_id: self.request_id() };
        call!(self, hosts.cordon_host, request).await
    }

    /// Lets a host take work again, and ends a drain.
    pub async fn uncordon_host(&self, name: &str) -> Result<Host> {
        let request = UncordonHostRequest { name: name.into(), request_id: self.request_id() };
        call!(self, hosts.uncordon_host, request).await
    }

    /// Cordons a host, and returns once all that it held has moved or is durable.
    pub async fn drain_host(&self, name: &str) -> Result<Host> {
        let request = DrainHostRequest { name: name.into(), request_id: self.request_id() };
        call!(self, hosts.drain_host, request).await
    }

    /// Forgets a host that is lost or drained, and holds no sandbox or volume.
    pub async fn delete_host(&self, name: &str) -> Result<()> {
        let request = DeleteHostRequest { name: name.into(), request_id: self.request_id() };
        call!(self, hosts.delete_host, request).await
    }
}
