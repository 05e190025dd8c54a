//! Secrets.

use berth_api::policy::v1::*;
use bytes::Bytes;

use crate::{
    Client, Items, Labels, Result,
    call::{call, list},
};

impl Client {
    /// Makes a secret, or rotates it. No call returns the value.
    pub async fn set_secret(&self, id: &str, value: impl Into<Bytes>) -> Result<Secret> {
        self.set_secret_with(id, value, Labels::new()).await
    }

    /// Like [`Self::set_secret`]. With no labels, the secret keeps those that it has.
    pub async fn set_secret_with(
        &self,
        id: &str,
        value: impl Into<Bytes>,
        labels: Labels,
    ) -> Result<Secret> {
        let request = SetSecretRequest {
            parent: String::new(),
            secret_id: id.into(),
            value: value.into(),
            labels,
            request_id: self.request_id(),
        };
        call!(self, secrets.set_secret, request).await
    }

    /// Returns a secret, without its value.
    pub async fn get_secret(&self, name: &str) -> Result<Secret> {
        let request = GetSecretRequest { name: name.into() };
        call!(self, secrets.get_secret, request).await
    }

    pub fn list_secrets(&self, labels: Labels) -> Items<Secret> {
        let request = ListSecretsRequest { labels, ..Default::default() };
        list!(self, secrets.list_secrets, request, secrets)
    }

    /// Revokes a secret: the requests that would carry it are denied.
    pub async fn delete_secret(&self, name: &str) -> Result<()> {
        let request = DeleteSecretRequest { name: name.into(), request_id: self.request_id() };
        call!(self, secrets.delete_secret, request).await
    }
}
