//! HTTP that reaches only what the guard permits.
//!
//! Names are checked in the resolver, so the address that was checked is the one that is dialled.
//! Literal addresses never get there, and are checked before each request. For that, and to keep
//! credentials at home, redirects are followed here and not by the library.

use std::{
    error::Error as _,
    iter,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use berth_tarball::quote;
use reqwest::{
    Client, RequestBuilder, Response, Url,
    dns::{Addrs, Name, Resolve, Resolving},
    header::LOCATION,
    redirect,
};

use super::AddressGuard;
use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const REDIRECTS: usize = 10;

/// An error, and whether another attempt might end otherwise.
pub struct Failure {
    pub error: Error,
    pub transient: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, transient: false }
    }
}

impl From<reqwest::Error> for Failure {
    /// Leaves out the URL, whose query may be signed.
    fn from(error: reqwest::Error) -> Self {
        let causes = || iter::successors(error.source(), |&cause| cause.source());
        if let Some(Error::Denied(refusal)) = causes().find_map(|cause| cause.downcast_ref()) {
            return Error::Denied(refusal.clone()).into();
        }
        let host = error.url().and_then(Url::host_str).map_or("the registry".into(), quote);
        let cause = causes().last().map_or("no answer".into(), ToString::to_string);
        let cause = &cause[..cause.floor_char_boundary(200)];
        let error = Error::Registry(format!("the connection to {host} failed: {cause}"));
        Self { error, transient: true }
    }
}

pub struct Transport {
    secure: Lane,
    /// Only a registry on loopback has one, and it reaches only loopback.
    plain: Option<Lane>,
}

struct Lane {
    client: Client,
    resolver: Resolver,
}

impl Transport {
    pub async fn new(registry: &Url, guard: &AddressGuard) -> Result<Self, Failure> {
        let secure = Lane::new(Resolver { guard: guard.clone(), plain: false })?;
        let addresses = secure.resolver.lookup(registry.host_str().unwrap_or_default()).await?;
        let loopback = addresses.iter().all(|address| address.to_canonical().is_loopback());
        let plain = loopback.then(|| Lane::new(Resolver { guard: guard.clone(), plain: true }));
        Ok(Self { secure, plain: plain.transpose()? })
    }

    pub fn is_loopback(&self) -> bool {
        self.plain.is_some()
    }

    /// Gets `url`. `authorize` adds credentials, until a redirect leaves the first origin.
    pub async fn get(
        &self,
        mut url: Url,
        accept: &str,
        authorize: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let (origin, mut at_home) = (url.origin(), true);
        for _ in 0..=REDIRECTS {
            at_home &= url.origin() == origin;
            let request = self.client(&url)?.get(url.clone()).header("accept", accept);
            let response = if at_home { authorize(request) } else { request }.send().await?;
            let location = response.headers().get(LOCATION).and_then(|to| to.to_str().ok());
            match location.and_then(|location| url.join(location).ok()) {
                Some(next) if response.status().is_redirection() => url = next,
                _ => return Ok(response),
            }
        }
        Err(Error::Registry(format!("the registry redirected over {REDIRECTS} times")).into())
    }

    fn client(&self, url: &Url) -> Result<&Client, Error> {
        let host = url.host_str().unwrap_or_default();
        let lane = match (url.scheme(), &self.plain) {
            ("https", _) => &self.secure,
            ("http", Some(plain)) => plain,
            _ => return Err(not_https(host)),
        };
        if let Some(address) = literal(host) {
            lane.resolver.filter(host, vec![address])?;
        }
        Ok(&lane.client)
    }
}

impl Lane {
    fn new(resolver: Resolver) -> reqwest::Result<Self> {
        let client = Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .dns_resolver(Arc::new(resolver.clone()))
            .tls_built_in_root_certs(!resolver.plain)
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .user_agent(concat!("berth/", env!("CARGO_PKG_VERSION")))
            .build()?;
        Ok(Self { client, resolver })
    }
}

#[derive(Clone)]
pub struct Resolver {
    pub guard: AddressGuard,
    /// Whether the connection will be without TLS.
    pub plain: bool,
}

impl Resolver {
    async fn lookup(&self, host: &str) -> Result<Vec<IpAddr>, Failure> {
        let addresses = match literal(host) {
            Some(address) => vec![address],
            None => {
                let found = tokio::net::lookup_host((host, 0)).await.map_err(|error| Failure {
                    error: Error::Registry(format!("{} cannot be resolved: {error}", quote(host))),
                    transient: true,
                });
                found?.map(|address| address.ip()).collect()
            }
        };
        Ok(self.filter(host, addresses)?)
    }

    /// The refusal does not tell the tenant what a name resolves to on the host's network.
    pub fn filter(&self, host: &str, mut addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, Error> {
        addresses.retain(|&address| self.guard.permits(address));
        if addresses.is_empty() {
            let host = quote(host);
            return Err(Error::Denied(format!("{host} is a private or blocked address")));
        }
        addresses.retain(|address| !self.plain || address.to_canonical().is_loopback());
        if addresses.is_empty() { Err(not_https(host)) } else { Ok(addresses) }
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let resolver = self.clone();
        Box::pin(async move {
            let found = resolver.lookup(name.as_str()).await.map_err(|failure| failure.error)?;
            Ok(Box::new(found.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}

/// `Url` has already rewritten such spellings as `0x7f.1`.
fn literal(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

fn not_https(host: &str) -> Error {
    Error::Denied(format!("the registry points to {} without HTTPS", quote(host)))
}
