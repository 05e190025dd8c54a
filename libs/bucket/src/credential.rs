//! A mount's secret, and signing with it. Nothing here looks for credentials, or asks anyone for a
//! token: a service account signs its own, which lasts an hour and is renewed unasked.

use std::time::SystemTime;

use aws_sigv4::{
    http_request::{
        PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
        UriPathNormalizationMode, sign,
    },
    sign::v4,
};
use google_cloud_auth::credentials::{
    CacheableResource, Credentials,
    service_account::{AccessSpecifier, Builder},
};
use http::{HeaderMap, HeaderValue, Method};
use url::Url;

use crate::{Cloud, Error, Result};

const GOOGLE_SCOPE: &str = "https://www.googleapis.com/auth/devstorage.full_control";

pub(crate) enum Credential {
    Anonymous,
    Keys(aws_credential_types::Credentials),
    Account(Credentials),
}

fn malformed(form: &str) -> Error {
    Error::invalid("secret", format!("its value must be {form}"))
}

impl Credential {
    pub fn parse(cloud: Cloud, secret: &[u8]) -> Result<Self> {
        if secret.is_empty() {
            return Ok(Self::Anonymous);
        }
        let text = String::from_utf8_lossy(secret);
        let text = text.trim_start_matches('\u{feff}').trim();
        if cloud == Cloud::Gcs {
            let scope = AccessSpecifier::from_scopes([GOOGLE_SCOPE]);
            let build = |key| Builder::new(key).with_access_specifier(scope).build().ok();
            let account = serde_json::from_str(text).ok().and_then(build);
            return account.map(Self::Account).ok_or_else(|| malformed("a service account's JSON"));
        }
        let mut parts = text.splitn(3, ':');
        match (parts.next(), parts.next(), parts.next()) {
            (Some(access), Some(key), token)
                if !access.is_empty()
                    && !key.is_empty()
                    && text.bytes().all(|b| b.is_ascii_graphic()) =>
            {
                let token = token.map(str::to_owned);
                Ok(Self::Keys(aws_credential_types::Credentials::new(
                    access, key, token, None, "berth",
                )))
            }
            _ => Err(malformed("ACCESS_KEY:SECRET_KEY")),
        }
    }

    pub async fn sign(
        &self,
        method: &Method,
        url: &Url,
        headers: &mut HeaderMap,
        region: &str,
    ) -> Result<()> {
        let added = match self {
            Self::Anonymous => return Ok(()),
            Self::Keys(keys) => sign_v4(keys, method, url, headers, region),
            Self::Account(account) => match account.headers(Default::default()).await {
                Ok(CacheableResource::New { data, .. }) => Some(data),
                _ => None,
            },
        };
        headers.extend(added.ok_or_else(|| malformed("a key that can sign"))?);
        Ok(())
    }
}

fn sign_v4(
    keys: &aws_credential_types::Credentials,
    method: &Method,
    url: &Url,
    headers: &HeaderMap,
    region: &str,
) -> Option<HeaderMap> {
    let mut settings = SigningSettings::default();
    settings.percent_encoding_mode = PercentEncodingMode::Single;
    settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    let identity = keys.clone().into();
    let parameters = v4::SigningParams::builder().identity(&identity).region(region).name("s3");
    let parameters = parameters.time(SystemTime::now()).settings(settings).build().ok()?;
    let signed = headers.iter().filter(|(name, _)| {
        name.as_str().starts_with("x-amz-")
            || ["content-md5", "content-type"].contains(&name.as_str())
    });
    let signed = signed
        .filter_map(|(name, value)| Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?)));
    let request =
        SignableRequest::new(method.as_str(), url.as_str(), signed, SignableBody::UnsignedPayload);
    let (instructions, _) = sign(request.ok()?, &parameters.into()).ok()?.into_parts();
    let header = |(name, value): (&str, &str)| {
        let mut value = HeaderValue::from_str(value).ok()?;
        value.set_sensitive(true);
        Some((name.parse().ok()?, value))
    };
    instructions.headers().map(header).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_secret_is_read_as_people_save_it_and_never_repeated() {
        for saved in ["id:hunter2", "\u{feff}id:hunter2\r\n\r\n"] {
            let Ok(Credential::Keys(keys)) = Credential::parse(Cloud::S3, saved.as_bytes()) else {
                panic!("{saved:?}");
            };
            assert_eq!((keys.access_key_id(), keys.secret_access_key()), ("id", "hunter2"));
        }
        let external = r#"{"type": "external_account", "token_url": "hunter2"}"#;
        for (cloud, wrong) in [
            (Cloud::S3, "hunter2"),
            (Cloud::R2, ":hunter2"),
            (Cloud::S3, "id:\nhunter2"),
            (Cloud::Gcs, "id:hunter2"),
            (Cloud::Gcs, external),
        ] {
            let said = Credential::parse(cloud, wrong.as_bytes()).err().unwrap().to_string();
            assert!(said.starts_with("secret: ") && !said.contains("hunter2"), "{said}");
        }
    }
}
