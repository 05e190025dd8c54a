//! API keys. Only a token's hash is stored, so a repeated create cannot give the first token again:
//! it adds another to the same key, and revoking the key ends both.

use berth_api::{Fault, limits::Labels, name::Kind};
use berth_service::{Caller, Tenant, uid::KeyUid};
use berth_store::{Request, Result};
use secrecy::SecretString;

use crate::{
    Policy,
    error::Refusal,
    store::keys::{self, Key},
    token,
};

const KEYS_PER_TENANT: i64 = 1000;
const TOKENS_PER_KEY: i64 = 16;

impl Policy {
    pub async fn create_key(
        &self,
        tenant: &Tenant,
        id: &str,
        labels: &Labels,
        request: &Request,
    ) -> Result<(Key, SecretString)> {
        let commit = async {
            if keys::count(&self.database.pool, tenant.uid).await? >= KEYS_PER_TENANT {
                return Err(Refusal::TooManyKeys(KEYS_PER_TENANT).into());
            }
            let uid = KeyUid::generate();
            let mut transaction = self.database.begin(request, uid).await?;
            keys::insert(&mut transaction, uid, tenant.uid, id, labels).await?;
            transaction.commit().await?;
            Ok(uid)
        };
        let uid = request.once(&self.database, commit).await?.target();
        let key = keys::find(&self.database.pool, tenant.uid, id).await?;
        if key.uid != uid {
            return Err(Fault::not_found(Kind::Key, id).into());
        }
        Ok((key, self.issue_token(uid).await?))
    }

    pub async fn revoke_key(&self, tenant: &Tenant, id: &str, request: &Request) -> Result<()> {
        let commit = async {
            let key = keys::find(&self.database.pool, tenant.uid, id).await?;
            let mut transaction = self.database.begin(request, key.uid).await?;
            keys::delete(&mut transaction, key.uid).await?;
            Ok(transaction.commit().await?)
        };
        request.once(&self.database, commit).await?;
        self.redis.announce_revocation().await;
        Ok(())
    }

    pub async fn authenticate(&self, hash: &[u8]) -> Result<Caller> {
        // Timing can tell only how much of a hash matched, which leads to no token.
        if hash == self.admin {
            return Ok(Caller::Admin);
        }
        let owner = keys::owner_of(&self.database.pool, hash).await?;
        Ok(Caller::Tenant(owner.ok_or(Refusal::UnknownToken)?))
    }

    pub async fn issue_token(&self, key: KeyUid) -> Result<SecretString> {
        let token = token::generate();
        let added =
            keys::add_token(&self.database.pool, key, token::hash(&token), TOKENS_PER_KEY).await?;
        Ok(added.then_some(token).ok_or(Refusal::TooManyRepeats(TOKENS_PER_KEY))?)
    }
}
