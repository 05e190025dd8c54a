//! Previews. As with a key, only a token's hash is stored, and a repeated create adds another.

use std::time::Duration;

use anyhow::ensure;
use berth_api::{Fault, limits::Labels, name::Kind, policy::v1::AuditEvent};
use berth_service::uid::PreviewUid;
use berth_store::Result;
use secrecy::{ExposeSecret, SecretString};
use time::OffsetDateTime;
use url::Url;

use crate::{
    Policy,
    change::Change,
    error::Refusal,
    store::previews::{self, Preview},
    token,
};

const PREVIEWS_PER_TENANT: i64 = 1000;

/// What each preview's token is put in front of.
#[derive(Clone)]
pub struct Origin {
    scheme: String,
    authority: String,
}

impl Origin {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let url = Url::parse(text)?;
        let bare = url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization());
        ensure!(
            bare && url.domain().is_some() && ["http", "https"].contains(&url.scheme()),
            "it must be http:// or https://, a host name and perhaps a port, and nothing else"
        );
        Ok(Self { scheme: url.scheme().into(), authority: url.authority().into() })
    }

    fn url(&self, token: &SecretString) -> SecretString {
        format!("{}://{}.{}", self.scheme, token.expose_secret(), self.authority).into()
    }
}

pub struct NewPreview<'a> {
    pub id: Option<&'a str>,
    pub labels: Labels,
    pub sandbox_id: &'a str,
    pub port: u16,
    pub lifetime: Duration,
}

impl Policy {
    /// Returns its URL too. It ends no later than the key that makes it.
    pub async fn create_preview(
        &self,
        change: &Change,
        new: NewPreview<'_>,
    ) -> Result<(Preview, SecretString)> {
        let origin = self.preview_origin.as_ref().ok_or(Refusal::NoPreviewUrl)?;
        let (tenant, pool) = (change.tenant.uid, &self.database.pool);
        let latest = self.limits_of_caller(&change.tenant).await?.expire_time;
        let commit = async {
            let (uid, now) = (PreviewUid::generate(), OffsetDateTime::now_utc());
            let end = now + new.lifetime;
            let preview = Preview {
                uid,
                id: new.id.map_or_else(|| hex::encode(rand::random::<[u8; 6]>()), String::from),
                labels: new.labels.into(),
                sandbox_id: new.sandbox_id.into(),
                sandbox_uid: self.sandbox_uid(tenant, new.sandbox_id).await?,
                port: new.port,
                create_time: now,
                expire_time: latest.map_or(end, |latest| latest.min(end)),
            };
            let mut transaction = change.begin(&self.database, uid).await?;
            previews::insert(&mut transaction, tenant, &preview).await?;
            if previews::count(&mut transaction, tenant).await? > PREVIEWS_PER_TENANT {
                return Err(Refusal::TooMany(Kind::Preview, PREVIEWS_PER_TENANT).into());
            }
            change.commit(transaction, event(change, "create", &preview)).await?;
            Ok(uid)
        };
        let uid = change.request.once(&self.database, commit).await?.target();
        let gone = || Fault::not_found(Kind::Preview, new.id.map_or(uid.to_string(), String::from));
        let preview = previews::get(pool, uid).await?.ok_or_else(gone)?;
        // Another key may have made it, with this request id.
        if latest.is_some_and(|latest| preview.expire_time > latest) {
            return Err(Refusal::Stronger(Kind::Preview).into());
        }
        let token = token::generate_label();
        match previews::add_token(pool, uid, token::hash(&token)).await? {
            true => Ok((preview, origin.url(&token))),
            false => Err(Refusal::TooManyRepeats(Kind::Preview, token::REPEATS).into()),
        }
    }

    pub async fn revoke_preview(&self, change: &Change, id: &str) -> Result<()> {
        let commit = async {
            let mut transaction = change.begin(&self.database, change.tenant.uid).await?;
            let preview = previews::delete(&mut transaction, change.tenant.uid, id).await?;
            change.commit(transaction, event(change, "delete", &preview)).await
        };
        change.request.once(&self.database, commit).await?;
        self.redis.announce_revocation().await;
        Ok(())
    }
}

fn event(change: &Change, action: &str, preview: &Preview) -> AuditEvent {
    AuditEvent {
        sandbox_uid: preview.sandbox_uid.into(),
        port: preview.port.into(),
        ..change.event(action, Kind::Preview, &preview.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_in_front_of_a_host_name_and_nothing_else() {
        let url = |text| Origin::parse(text).map(|origin| origin.url(&"token".into()));
        assert_eq!(
            url("http://localhost:81/").unwrap().expose_secret(),
            "http://token.localhost:81"
        );
        assert_eq!(url("HTTPS://P.test:443").unwrap().expose_secret(), "https://token.p.test");
        for wrong in
            ["p.test", "http://127.0.0.1:81", "ftp://p.test", "http://p.test/a", "http://u@p.test"]
        {
            assert!(url(wrong).is_err(), "{wrong}");
        }
    }
}
