//! API keys. Only a token's hash is stored, so a repeated create cannot give the first token again:
//! it adds another to the same key, and revoking the key ends both.

use berth_api::{Fault, Reason, limits::Labels, name::Kind, policy::v1 as api};
use berth_service::{Tenant, uid::KeyUid};
use berth_store::{Result, timestamp};
use secrecy::SecretString;
use time::OffsetDateTime;

use crate::{
    Policy,
    change::Change,
    error::Refusal,
    store::{
        joins,
        keys::{self, Key, Limits, Owner},
    },
    token,
};

const KEYS_PER_TENANT: i64 = 1000;

pub enum Holder {
    Admin,
    Region,
    Joining,
    Tenant(Box<Owner>),
}

impl Policy {
    /// `limits` has the id of its sandbox, if any, and not yet the uid.
    pub async fn create_key(
        &self,
        change: &Change,
        id: &str,
        labels: &Labels,
        mut limits: Limits,
    ) -> Result<(Key, SecretString)> {
        let tenant = &change.tenant;
        // Also on a repeat, or a request id would get a weak key a token for a strong one.
        if !self.limits_of_caller(tenant).await?.may_make(&limits) {
            return Err(Refusal::Stronger(Kind::Key).into());
        }
        let commit = async {
            if limits.expire_time.is_some_and(|end| end <= OffsetDateTime::now_utc()) {
                return Err(Fault::invalid("key.expire_time", "it has passed").into());
            }
            if let Some(sandbox) = &limits.sandbox_id {
                limits.sandbox_uid = Some(self.sandbox_uid(tenant.uid, sandbox).await?);
            }
            let uid = KeyUid::generate();
            let mut transaction = change.begin(&self.database, uid).await?;
            keys::insert(&mut transaction, uid, tenant.uid, id, labels, &limits).await?;
            if keys::count(&mut transaction, tenant.uid).await? > KEYS_PER_TENANT {
                return Err(Refusal::TooMany(Kind::Key, KEYS_PER_TENANT).into());
            }
            change.commit(transaction, change.event("create", Kind::Key, id)).await?;
            Ok(uid)
        };
        let uid = change.request.once(&self.database, commit).await?.target();
        let key = keys::find(&self.database.pool, tenant.uid, id).await?;
        if key.uid != uid {
            return Err(Fault::not_found(Kind::Key, id).into());
        }
        Ok((key, self.issue_token(uid).await?))
    }

    pub async fn revoke_key(&self, change: &Change, id: &str) -> Result<()> {
        let commit = async {
            let mut transaction = change.begin(&self.database, change.tenant.uid).await?;
            keys::delete(&mut transaction, change.tenant.uid, id).await?;
            change.commit(transaction, change.event("delete", Kind::Key, id)).await
        };
        change.request.once(&self.database, commit).await?;
        self.redis.announce_revocation().await;
        Ok(())
    }

    pub async fn authenticate(&self, hash: &[u8]) -> Result<Holder> {
        // Timing can tell only how much of a hash matched, which leads to no token.
        if hash == self.admin {
            return Ok(Holder::Admin);
        } else if self.outbox.regions.token.as_ref().is_some_and(|it| hash == token::hash(it)) {
            return Ok(Holder::Region);
        }
        match keys::owner_of(&self.database.pool, hash).await? {
            Some(owner) => Ok(Holder::Tenant(owner.into())),
            None if joins::exists(&self.database.pool, hash).await? => Ok(Holder::Joining),
            None => Err(Refusal::UnknownToken.into()),
        }
    }

    /// The limits of the key that a call was made with. The admin has none.
    pub async fn limits_of_caller(&self, tenant: &Tenant) -> Result<Limits> {
        let Some(key) = &tenant.key else { return Ok(Limits::default()) };
        match keys::find(&self.database.pool, tenant.uid, &key.id).await {
            Err(error) if error.reason() == Reason::NotFound => Err(Refusal::UnknownToken.into()),
            found => Ok(found?.limits),
        }
    }

    pub async fn issue_token(&self, key: KeyUid) -> Result<SecretString> {
        let token = token::generate();
        let added = keys::add_token(&self.database.pool, key, token::hash(&token)).await?;
        Ok(added.then_some(token).ok_or(Refusal::TooManyRepeats(Kind::Key, token::REPEATS))?)
    }
}

impl Key {
    pub fn describe(self, tenant: &Tenant) -> api::Key {
        let sandbox = self.limits.sandbox_id.map(|id| tenant.name(Kind::Sandbox, &id));
        api::Key {
            name: tenant.name(Kind::Key, &self.id),
            uid: self.uid.into(),
            labels: self.labels.0,
            create_time: timestamp(self.create_time),
            read_only: self.limits.read_only,
            expire_time: self.limits.expire_time.and_then(timestamp),
            sandbox: sandbox.unwrap_or_default(),
        }
    }
}

impl Limits {
    fn may_make(&self, other: &Self) -> bool {
        let lasts = |end| other.expire_time.is_some_and(|other| other <= end);
        !self.read_only && self.sandbox_id.is_none() && self.expire_time.is_none_or(lasts)
    }
}

#[cfg(test)]
mod tests {
    use time::Duration;

    use super::*;

    #[test]
    fn a_key_makes_none_that_is_stronger() {
        let now = OffsetDateTime::now_utc();
        let lasting =
            |hours| Limits { expire_time: Some(now + Duration::hours(hours)), ..Limits::default() };
        let reading = Limits { read_only: true, ..Limits::default() };
        let bound = Limits { sandbox_id: Some("box".into()), ..Limits::default() };
        assert!([&lasting(1), &reading, &bound].iter().all(|it| Limits::default().may_make(it)));
        assert!(lasting(2).may_make(&lasting(1)) && lasting(2).may_make(&lasting(2)));
        assert!(!lasting(2).may_make(&lasting(3)) && !lasting(2).may_make(&reading));
        assert!(!reading.may_make(&reading) && !bound.may_make(&bound));
    }
}
