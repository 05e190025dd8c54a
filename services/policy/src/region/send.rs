//! The stamp is read before the thing, so no region gets a stamp that is later than what it is on.

use berth_api::{
    Reason,
    mesh::v1::{
        ShareFilesKeyRequest, ShareRequest, SharedKey, SharedSecret, SharedTenant,
        account_peer_service_client::AccountPeerServiceClient, share_request::Item,
    },
    policy::v1 as api,
};
use berth_region::Parcel;
use berth_service::{Tenant, uid::or_empty};
use berth_store::Result;
use bytes::Bytes;

use super::{EFFECT, KEY, POLICY, SECRET, if_found};
use crate::{
    Policy,
    store::{
        effects, keys, policies, secrets,
        stamps::{self, Subject, TENANT},
        tenants::{self, State},
    },
};

impl Policy {
    pub(super) async fn send(self, parcel: Parcel) -> Result<()> {
        let Parcel { tenant_uid: tenant, region, kind, subject: id } = &parcel;
        let subject = Subject { tenant: *tenant, kind, id };
        match self.send_one(region, subject, Bytes::new()).await {
            Err(error) if error.reason() == Reason::NotFound => {}
            sent => return sent,
        }
        // Only now, so that no revocation waits for the object store.
        let request = ShareFilesKeyRequest { tenant_uid: (*tenant).into(), key: Bytes::new() };
        let key = self.mesh.snapshots().share_files_key(request).await?.into_inner().key;
        self.send_one(region, Subject::tenant(*tenant), key).await?;
        self.send_one(region, subject, Bytes::new()).await
    }

    async fn send_one(&self, region: &str, subject: Subject<'_>, files_key: Bytes) -> Result<()> {
        let (pool, regions) = (&self.database.pool, &self.outbox.regions);
        let stamp = stamps::get(pool, subject).await?.unwrap_or_default();
        let tenant = tenants::get(pool, subject.tenant).await?;
        let item = match tenant.filter(|it| !matches!(it.state, State::Deleting)) {
            None => None,
            Some(tenant) if subject.kind == TENANT => {
                let residency_stamp = tenant.residency_stamp;
                let settings = Some(tenant.into());
                Some(Item::Tenant(SharedTenant { settings, files_key, residency_stamp }))
            }
            Some(tenant) => self.item(&tenant.identity(), subject).await?,
        };
        let (kind, id) = (subject.kind.into(), subject.id.into());
        let request =
            ShareRequest { sender: regions.sender(subject.tenant), kind, id, stamp, item };
        Ok(AccountPeerServiceClient::new(regions.dial(region)?).share(request).await.map(drop)?)
    }

    /// Nothing if it has been deleted.
    async fn item(
        &self,
        tenant: &Tenant,
        Subject { kind, id, .. }: Subject<'_>,
    ) -> Result<Option<Item>> {
        let pool = &self.database.pool;
        Ok(match kind {
            KEY => match if_found(keys::find(pool, tenant.uid, id).await)? {
                None => None,
                Some(key) => {
                    let hashes = keys::token_hashes(pool, key.uid).await?;
                    let sandbox = key.limits.sandbox_id.clone().unwrap_or_default();
                    Some(Item::Key(SharedKey {
                        sandbox_uid: or_empty(key.limits.sandbox_uid),
                        token_hashes: hashes.into_iter().map(Into::into).collect(),
                        key: Some(api::Key { sandbox, ..key.describe(tenant) }),
                    }))
                }
            },
            POLICY => if_found(policies::find(pool, tenant.uid, id).await)?.map(|policy| {
                let (uid, version) = (policy.uid.into(), policy.version.cast_unsigned());
                Item::Policy(api::Policy {
                    uid,
                    labels: policy.labels.0,
                    version,
                    ..policy.rules.0
                })
            }),
            SECRET => {
                let mut reading = policies::begin_reading(pool).await?;
                let secret = secrets::get(&mut reading, tenant.uid, id).await?;
                let sealed = secrets::sealed_by_id(&mut reading, tenant.uid, &[id]).await?.pop();
                reading.commit().await?;
                let Some((secret, sealed)) = secret.zip(sealed) else { return Ok(None) };
                let (_, value) = sealed.open(&self.tenant_key(tenant.uid).await?)?;
                let (uid, labels, version) = (secret.uid.into(), secret.labels.0, secret.version);
                Some(Item::Secret(SharedSecret { uid, labels, version, value }))
            }
            EFFECT => {
                let effect = effects::find(pool, tenant.uid, id).await?;
                Some(Item::Effect(effect.share(&self.tenant_key(tenant.uid).await?)?))
            }
            _ => return Err(Reason::Unavailable.because("a later release posted it").into()),
        })
    }
}
