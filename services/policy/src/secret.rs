//! Secrets. A value is sealed under its tenant's key and its row's uid, id and version, so it opens
//! in no other row. Only the current value is kept, and only a grant or a mount takes it from here.

use std::collections::BTreeMap;

use berth_api::{Fault, limits::Labels, mesh::v1::UnlockMountResponse, name::Kind};
use berth_keys::TenantKey;
use berth_service::uid::{SecretUid, TenantUid};
use berth_store::{Attempt, Result};
use bytes::Bytes;

use crate::{
    Policy,
    change::Change,
    error::Refusal,
    store::{
        secrets::{self, Sealed, Secret},
        tenants,
    },
};

pub const VALUE_BYTES: usize = 64 << 10;
const SECRETS_PER_TENANT: i64 = 1000;
/// This is part of the stored format.
const COPY_KEY: &str = "berth v1 pin copies";

/// By id.
pub type Values = BTreeMap<String, Bytes>;

impl Policy {
    /// With no `labels`, it keeps those that it has.
    pub async fn set_secret(
        &self,
        change: &Change,
        key: &TenantKey,
        id: &str,
        value: &[u8],
        labels: Option<&Labels>,
    ) -> Result<Secret> {
        let tenant = change.tenant.uid;
        let commit = async {
            let mut transaction = change.begin(&self.database, tenant).await?;
            let (action, uid, version) = match secrets::get(&mut transaction, tenant, id).await? {
                Some(old) => ("rotate", old.uid, old.version + 1),
                None if secrets::count(&mut transaction, tenant).await? >= SECRETS_PER_TENANT => {
                    return Err(Refusal::TooMany(Kind::Secret, SECRETS_PER_TENANT).into());
                }
                None => ("create", SecretUid::generate(), 1),
            };
            let sealed = Sealed::new(key, uid, id, version, value);
            let secret = secrets::put(&mut transaction, tenant, &sealed, labels).await?;
            tenants::revise(&mut transaction, tenant).await?;
            change.commit(transaction, change.event(action, Kind::Secret, id)).await?;
            Ok(secret)
        };
        match change.request.once(&self.database, commit).await? {
            Attempt::First(secret) => Ok(secret),
            Attempt::Repeat(_) => secrets::find(&self.database.pool, tenant, id).await,
        }
    }

    pub async fn revoke_secret(&self, change: &Change, id: &str) -> Result<()> {
        let tenant = change.tenant.uid;
        let commit = async {
            let mut transaction = change.begin(&self.database, tenant).await?;
            secrets::delete(&mut transaction, tenant, id).await?;
            tenants::revise(&mut transaction, tenant).await?;
            change.commit(transaction, change.event("delete", Kind::Secret, id)).await
        };
        change.request.once(&self.database, commit).await.map(drop)
    }

    /// With an empty `id`, there is no credential.
    pub async fn unlock_mount(&self, tenant: TenantUid, id: &str) -> Result<UnlockMountResponse> {
        let sealed =
            secrets::sealed_by_id(&mut *self.database.pool.acquire().await?, tenant, &[id])
                .await?
                .pop();
        if sealed.is_none() && !id.is_empty() {
            return Err(Fault::not_found(Kind::Secret, id).into());
        }
        let key = self.tenant_key(tenant).await?;
        let (_, credential) =
            sealed.map(|sealed| sealed.open(&key)).transpose()?.unwrap_or_default();
        Ok(UnlockMountResponse { credential, copy_key: key.derive(COPY_KEY).to_vec().into() })
    }
}

impl Sealed {
    pub fn new(key: &TenantKey, uid: SecretUid, id: &str, version: i64, value: &[u8]) -> Self {
        let sealed_value = key.seal(&row_name(uid, id, version), value);
        Self { uid, id: id.into(), version, sealed_value }
    }

    pub fn open(self, key: &TenantKey) -> Result<(String, Bytes), Refusal> {
        let value = key.open(&row_name(self.uid, &self.id, self.version), &self.sealed_value)?;
        Ok((self.id, value.into()))
    }
}

/// This is part of the stored format.
fn row_name(uid: SecretUid, id: &str, version: i64) -> String {
    format!("version {version} of secret \"{id}\" ({uid})")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_in_its_own_row_and_version() {
        let (key, uid) = (TenantKey::generate(), SecretUid::generate());
        let sealed = key.seal(&row_name(uid, "token", 2), b"value");
        let opens = |uid, id: &str, version| {
            Sealed { uid, id: id.into(), version, sealed_value: sealed.clone() }.open(&key).is_ok()
        };
        assert!(opens(uid, "token", 2));
        assert!(!opens(uid, "token", 3) && !opens(uid, "other", 2));
        assert!(!opens(SecretUid::generate(), "token", 2));
    }
}
