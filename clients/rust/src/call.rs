//! Retries and paging, which every method shares.

use std::{error::Error, iter, sync::atomic::Ordering, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{StreamExt, TryStreamExt, stream};
use prost_types::FieldMask;
use tokio::time::{Instant, sleep};
use tonic::{ConnectError, Response, Status, Streaming};

use crate::{Client, Fault, Items, Reason, Result};

/// A gateway that never answered is more likely a wrong address than an outage.
const RETRY_UNREACHED_FOR: Duration = Duration::from_millis(500);
/// A stream that lasted this long had worked, so its break begins a new outage.
pub(crate) const STEADY: Duration = Duration::from_secs(1);

/// Calls `service.method` with a request, and retries.
macro_rules! call {
    ($client:expr, $service:ident.$method:ident, $request:expr) => {{
        let (client, request) = (&$client, &$request);
        client.retry(|| async {
            client.answer(client.raw().$service().$method(request.clone()).await)
        })
    }};
}

/// Opens a stream from `service.method`, and retries until its first message has arrived.
macro_rules! open {
    ($client:expr, $service:ident.$method:ident, $request:expr) => {{
        let (client, request) = (&$client, &$request);
        client.retry(|| async {
            let reply = client.raw().$service().$method(request.clone()).await;
            $crate::call::begun(client.answer(reply)?).await
        })
    }};
}

/// Streams the field `$items` of every page that `service.method` has for a request.
macro_rules! list {
    ($client:expr, $service:ident.$method:ident, $request:expr, $items:ident) => {{
        let (client, request) = ($client.clone(), $request);
        $crate::call::pages(move |page_token| {
            let (client, mut request) = (client.clone(), request.clone());
            // The server lowers the size to its largest.
            (request.page_token, request.page_size) = (page_token, i32::MAX);
            async move {
                let page = $crate::call::call!(client, $service.$method, request).await?;
                Ok((page.$items, page.next_page_token))
            }
        })
    }};
}

pub(crate) use {call, list, open};

impl Client {
    pub(crate) async fn retry<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut patience = Patience::new();
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(fault) => patience.wait(self, fault).await?,
            }
        }
    }

    /// Unwraps a reply, and notes whether the gateway was reached.
    pub(crate) fn answer<T>(&self, reply: Result<Response<T>, Status>) -> Result<T> {
        let cause = reply.as_ref().err().and_then(Error::source);
        let broken = cause.is_some();
        if !iter::successors(cause, |&cause| cause.source()).any(found_no_gateway) {
            self.reached.store(true, Ordering::Relaxed);
        }
        reply.map(Response::into_inner).map_err(|status| {
            let fault = Fault::from(status);
            if !broken {
                return fault;
            }
            let message = format!("cannot reach Berth at {}: {fault}", self.endpoint);
            fault.reason.because(message).with("endpoint", &self.endpoint)
        })
    }
}

/// Nothing listens, or what does is not speaking HTTP/2. tonic has no type for the second.
fn found_no_gateway(cause: &(dyn Error + 'static)) -> bool {
    cause.is::<ConnectError>() || cause.to_string().starts_with("connection error detected")
}

/// Paces the attempts at one piece of work. Time counts from the first failure, so that a long
/// call is retried as well as a short one.
pub(crate) struct Patience {
    delays: ExponentialBackoff,
    first_failure: Option<Instant>,
}

impl Patience {
    pub fn new() -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(20))
            .with_max_delay(Duration::from_millis(500))
            .with_jitter()
            .without_max_times();
        Self { delays: delays.build(), first_failure: None }
    }

    /// Waits until the next attempt is due, or gives `fault` back if there is to be none.
    pub async fn wait(&mut self, client: &Client, fault: Fault) -> Result<()> {
        let limit = match client.reached.load(Ordering::Relaxed) {
            true => client.retry_for,
            false => client.retry_for.min(RETRY_UNREACHED_FOR),
        };
        let left =
            limit.saturating_sub(self.first_failure.get_or_insert_with(Instant::now).elapsed());
        let asked = fault.retry_delay().unwrap_or_default();
        if !is_passing(&fault) || left <= asked {
            return Err(fault);
        }
        // On top of what was asked, so that callers who were refused together return apart.
        sleep(self.delays.next().map_or(left, |delay| (asked + delay).min(left))).await;
        Ok(())
    }
}

/// Whether the same call may succeed later, with nothing else changed.
fn is_passing(fault: &Fault) -> bool {
    fault.reason.is_transient() || fault.reason == Reason::RateLimited
}

/// Waits for the first message, since a stream may be refused after its headers.
pub(crate) async fn begun<T: Send + 'static>(mut messages: Streaming<T>) -> Result<Items<T>> {
    let first = messages.message().await?;
    Ok(stream::iter(first.map(Ok)).chain(messages.err_into()).boxed())
}

pub(crate) fn pages<T, F>(mut fetch: impl FnMut(String) -> F + Send + 'static) -> Items<T>
where
    T: Send + 'static,
    F: Future<Output = Result<(Vec<T>, String)>> + Send + 'static,
{
    let pages = stream::try_unfold(Some(String::new()), move |token| {
        let page = token.map(&mut fetch);
        async move {
            let Some(page) = page else { return Ok::<_, Fault>(None) };
            let (items, next) = page.await?;
            Ok(Some((stream::iter(items).map(Ok), (!next.is_empty()).then_some(next))))
        }
    });
    pages.try_flatten().boxed()
}

pub(crate) fn mask(fields: &[&str]) -> Option<FieldMask> {
    Some(FieldMask { paths: fields.iter().map(|&field| field.into()).collect() })
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn only_transient_faults_are_retried_and_only_when_asked() {
        let client = Client::new("127.0.0.1:1", "token").unwrap();
        client.reached.store(true, Ordering::Relaxed);
        let last_reason = async |client: Client| {
            let mut reasons = [Reason::Unavailable, Reason::NotFound, Reason::Internal].into_iter();
            let attempt = || ready(Err::<(), _>(reasons.next().unwrap().because("")));
            client.retry(attempt).await.unwrap_err().reason
        };
        assert_eq!(last_reason(client.with_retry_for(Duration::ZERO)).await, Reason::Unavailable);
        assert_eq!(last_reason(client).await, Reason::NotFound);
    }

    #[tokio::test]
    async fn a_rate_limit_is_waited_out_if_the_wait_fits() {
        let client = Client::new("127.0.0.1:1", "token").unwrap();
        client.reached.store(true, Ordering::Relaxed);
        let attempts = async |delay| {
            let (due, mut attempts) = (Instant::now() + delay, 0);
            let attempt = || {
                attempts += 1;
                let limited = Reason::RateLimited.because("").retry_after(delay);
                ready(if attempts > 1 && Instant::now() >= due { Ok(()) } else { Err(limited) })
            };
            (client.retry(attempt).await.is_ok(), attempts)
        };
        assert_eq!(attempts(Duration::from_millis(150)).await, (true, 2));
        assert_eq!(attempts(Duration::from_hours(1)).await, (false, 1));
    }

    #[tokio::test]
    async fn a_gateway_that_was_never_reached_is_named_at_once() {
        // Bound and not listening: it refuses, and nobody else can take the port.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let client = Client::new(&address, "token").unwrap();
        let call = tokio::time::timeout(Duration::from_secs(10), client.get_tenant(""));
        let fault = call.await.expect("it retried as if in an outage").unwrap_err();
        assert!(fault.reason.is_transient() && fault.message.contains(&address), "{fault}");
    }

    #[tokio::test]
    async fn a_web_server_does_not_count_as_a_gateway() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = Client::new(listener.local_addr().unwrap().to_string(), "token").unwrap();
        let once = client.with_retry_for(Duration::ZERO);
        let serve = async {
            let (mut peer, _) = listener.accept().await.unwrap();
            peer.read_u8().await.unwrap();
            peer.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
            peer
        };
        let (_open, reply) = tokio::join!(serve, once.get_tenant(""));
        assert!(!client.reached.load(Ordering::Relaxed), "{reply:?}");
    }

    #[tokio::test]
    async fn paging_goes_on_past_an_empty_page() {
        let items = pages(|token| {
            ready(Ok(match token.as_str() {
                "" => (vec![1, 2], "second".into()),
                "second" => (vec![], "third".into()),
                _ => (vec![3], String::new()),
            }))
        });
        assert_eq!(items.try_collect::<Vec<_>>().await.unwrap(), [1, 2, 3]);
    }
}
