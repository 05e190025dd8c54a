//! HTTP to one endpoint. A name is checked in the resolver, so the address that was checked is the
//! one that is dialled, and no redirect or proxy leads anywhere else.

use std::{error::Error as _, iter, net::SocketAddr, ops::Range, sync::Arc, time::Duration};

use berth_network::Fence;
use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Method, StatusCode, header};
use reqwest::{
    Body, Client, Response,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect,
};
use tokio::time::timeout;
use url::{Host, Url};

use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For the answer to a request with no body, and for each part of any answer.
const SILENCE: Duration = Duration::from_secs(20);
/// S3 closes a connection that has been idle for about 20 seconds.
const IDLE: Duration = Duration::from_secs(10);
const DOCUMENT_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(crate) struct Transport(Client);

impl Transport {
    pub fn new(endpoint: &Url, fence: Fence) -> Result<Self> {
        let port = endpoint.port_or_known_default().unwrap_or_default();
        match endpoint.host() {
            Some(Host::Ipv4(address)) => fence.check((address, port).into()),
            Some(Host::Ipv6(address)) => fence.check((address, port).into()),
            _ => Ok(()),
        }
        .map_err(Error::Refused)?;
        let client = Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .dns_resolver(Arc::new(Resolver { fence: fence.into(), port }))
            .tls_built_in_root_certs(endpoint.scheme() == "https")
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE)
            .user_agent(concat!("berth/", env!("CARGO_PKG_VERSION")));
        Ok(Self(client.build()?))
    }

    pub async fn send(
        &self,
        method: Method,
        url: Url,
        headers: HeaderMap,
        body: Option<Body>,
    ) -> Result<Response> {
        let reads = method.is_safe();
        let request = self.0.request(method, url).headers(headers);
        match body {
            Some(body) => Ok(request.body(body).send().await?),
            // A copy within the store takes as long as it takes.
            None if !reads => Ok(request.send().await?),
            None => Ok(timeout(SILENCE, request.send()).await.map_err(|_| silent())??),
        }
    }
}

fn silent() -> Error {
    Error::Unavailable(format!("it said nothing for {SILENCE:?}"))
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let causes = || iter::successors(error.source(), |&cause| cause.source());
        match causes().find_map(|cause| cause.downcast_ref::<Self>()) {
            Some(refusal) => refusal.clone(),
            None => {
                Self::Unavailable(causes().last().map_or("no answer".into(), ToString::to_string))
            }
        }
    }
}

struct Resolver {
    fence: Arc<Fence>,
    port: u16,
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let (fence, port) = (self.fence.clone(), self.port);
        Box::pin(async move {
            let found: Vec<SocketAddr> =
                tokio::net::lookup_host((name.as_str(), port)).await?.collect();
            let mut why = "is unknown";
            let permits = |to: &SocketAddr| fence.check(*to).map_err(|cause| why = cause).is_ok();
            let permitted: Vec<_> = found.into_iter().filter(permits).collect();
            match permitted.is_empty() {
                true => Err(Error::Refused(why).into()),
                false => Ok(Box::new(permitted.into_iter()) as Addrs),
            }
        })
    }
}

async fn collect(mut response: Response, expected: usize, most: usize) -> Result<Bytes> {
    let mut body = BytesMut::with_capacity(expected);
    while let Some(chunk) = timeout(SILENCE, response.chunk()).await.map_err(|_| silent())?? {
        if body.len() + chunk.len() > most {
            return Err(Error::Unsupported(format!("it answered with over {most} bytes")));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.freeze())
}

/// A listing, or the details of an error.
pub(crate) async fn document(response: Response) -> Result<Bytes> {
    collect(response, 0, DOCUMENT_BYTES).await
}

pub(crate) fn asking_for(range: &Range<u64>) -> HeaderMap {
    let range = format!("bytes={}-{}", range.start, range.end - 1);
    HeaderMap::from_iter([(header::RANGE, range.parse().expect("it is ASCII"))])
}

pub(crate) fn text<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The body of a successful answer, if it is that range of an object of that size.
pub(crate) async fn part(response: Response, range: Range<u64>, size: u64) -> Result<Bytes> {
    let expected = format!("bytes {}-{}/{size}", range.start, range.end - 1);
    let fits = match response.status() {
        StatusCode::PARTIAL_CONTENT => text(&response, "content-range") == Some(&expected),
        _ => range == (0..size),
    };
    if !fits {
        return Err(Error::Gone("the store did not send the range that was asked for".into()));
    }
    let length = (range.end - range.start) as usize;
    let body = collect(response, length, length).await?;
    (body.len() == length)
        .then_some(body)
        .ok_or_else(|| Error::Unavailable("it sent too little".into()))
}
