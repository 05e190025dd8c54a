//! Requests to one repository, with the authentication that its registry asks for.
//!
//! The password goes only to the registry and to the token service that the registry itself
//! names. No error repeats a response's body.

use berth_tarball::quote;
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response, StatusCode, Url, header::WWW_AUTHENTICATE};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::{
    AddressGuard, Registry,
    reference::Reference,
    transport::{Failure, Transport},
};
use crate::{Error, limits};

const ACCEPT: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*";
const TOKEN_BYTES: u64 = 1 << 20;

pub struct Session<'a> {
    source: &'a Registry,
    repository: &'a str,
    transport: Transport,
    base: Url,
    authorization: Mutex<Authorization>,
}

#[derive(Clone)]
enum Authorization {
    None,
    Basic,
    Bearer(SecretString),
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

impl<'a> Session<'a> {
    pub async fn open(
        source: &'a Registry,
        reference: &'a Reference,
        guard: &AddressGuard,
    ) -> Result<Self, Failure> {
        let [secure, plain] = ["https", "http"].map(|scheme| {
            Url::parse(&format!("{scheme}://{}/v2/", reference.host)).expect("the host was checked")
        });
        let transport = Transport::new(&secure, guard).await?;
        let probe = |url: &Url| transport.get(url.clone(), "*/*", |request| request);
        let mut base = secure;
        if transport.is_loopback()
            && let Err(failure) = probe(&base).await
        {
            // A TLS server gives this answer to plain HTTP: then the first failure is the cause.
            if probe(&plain).await?.status() == StatusCode::BAD_REQUEST {
                return Err(failure.error.into());
            }
            base = plain;
        }
        let authorization = Mutex::new(Authorization::None);
        Ok(Self { source, repository: &reference.repository, transport, base, authorization })
    }

    /// Gets `manifests/…` or `blobs/…`. Any request may be challenged, since tokens expire.
    pub async fn get(&self, path: &str) -> Result<Response, Failure> {
        let mut url = self.base.clone();
        url.set_path(&format!("/v2/{}/{path}", self.repository));
        let known = self.authorization.lock().clone();
        let mut response = self.send(url.clone(), &known).await?;
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == url.origin()
        {
            let fresh = self.answer(&response).await?;
            response = self.send(url, &fresh).await?;
            *self.authorization.lock() = fresh;
        }
        if response.status() == StatusCode::NOT_FOUND {
            let (reference, path) = (quote(&self.source.reference), quote(path));
            let problem = format!("{reference} was not found: the registry has no {path}");
            return Err(Error::NotFound(problem).into());
        }
        self.successful(response)
    }

    async fn send(&self, url: Url, authorization: &Authorization) -> Result<Response, Failure> {
        let Registry { username, password, .. } = self.source;
        let authorize = |request: RequestBuilder| match authorization {
            Authorization::Basic if self.has_credentials() => {
                request.basic_auth(username, Some(password.expose_secret()))
            }
            Authorization::Bearer(token) => request.bearer_auth(token.expose_secret()),
            _ => request,
        };
        self.transport.get(url, ACCEPT, authorize).await
    }

    async fn answer(&self, challenged: &Response) -> Result<Authorization, Failure> {
        let unusable = |what| Error::Registry(format!("the registry gave no usable {what}"));
        let bearer = (challenged.headers().get_all(WWW_AUTHENTICATE).iter())
            .filter_map(|header| http_auth::parse_challenges(header.to_str().ok()?).ok())
            .flatten()
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let Some(bearer) = bearer else { return Ok(Authorization::Basic) };
        let parameter = |name| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
        let mut url = realm.ok_or_else(|| unusable("address for tokens"))?;
        url.query_pairs_mut()
            .extend_pairs(parameter("service").map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.repository));
        let response = self.successful(self.send(url, &Authorization::Basic).await?)?;
        let grant = serde_json::from_slice::<Grant>(&body(response, TOKEN_BYTES).await?).ok();
        let token =
            (grant.into_iter().flat_map(|grant| [grant.token, grant.access_token]).flatten()).find(
                |token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
            );
        Ok(Authorization::Bearer(token.ok_or_else(|| unusable("token"))?.into()))
    }

    fn successful(&self, response: Response) -> Result<Response, Failure> {
        let (status, reference) = (response.status(), quote(&self.source.reference));
        let error = match status.as_u16() {
            200 => return Ok(response),
            401 | 403 => Error::Denied(format!(
                "the registry denied access to {reference}: {}, or it does not exist",
                match self.has_credentials() {
                    true => "the username or password is wrong",
                    false => "it needs a username and password",
                }
            )),
            _ => Error::Registry(format!("the registry answered {status} for {reference}")),
        };
        Err(Failure { error, transient: matches!(status.as_u16(), 408 | 429 | 500..) })
    }

    fn has_credentials(&self) -> bool {
        !self.source.username.is_empty() || !self.source.password.expose_secret().is_empty()
    }
}

pub async fn body(mut response: Response, limit: u64) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        limits::check((body.len() + chunk.len()) as u64, limit, "bytes in a JSON document")?;
        body.extend(chunk);
    }
    Ok(body)
}
