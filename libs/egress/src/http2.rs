//! Relays HTTP/2, one connection of the sandbox's to one of ours. A window opens on one side only as
//! bytes leave by the other, and a reset on either side reaches the other with its reason.

use std::{future::poll_fn, io, pin::pin, sync::Arc, task::Poll};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use h2::{
    Reason, RecvStream, SendStream,
    client::{ResponseFuture, SendRequest},
    server::{self, SendResponse},
};
use http::{HeaderMap, HeaderValue, Method, Request, Response, header};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};

use crate::{
    audit::{Counter, Entry},
    body::Broken,
    dial::within_patience,
    filter::Filter,
    frames::{self, BUDGET_BYTES, PIECE_BYTES, Paced, broke},
    head::{Fields, HEAD_BYTES},
    line::{Line, Question},
    mask::Patterns,
    refusal::{self, Refusal},
    share::{COURTESY, Share},
    wire::Wire,
};

const STREAMS: u32 = 256;
/// For a stream, and for its connection. The server may be far away.
const LARGE_WINDOWS: (u32, u32) = (1 << 20, 4 << 20);
const SMALL_WINDOWS: (u32, u32) = (256 << 10, 512 << 10);

fn paced(wire: Wire) -> impl AsyncRead + AsyncWrite + Unpin {
    let (reader, writer) = wire.into_halves();
    tokio::io::join(Paced::new(reader), writer)
}

async fn accept(
    guest: Wire,
) -> io::Result<server::Connection<impl AsyncRead + AsyncWrite + Unpin, Bytes>> {
    let handshake = server::Builder::new()
        .max_concurrent_streams(STREAMS)
        .max_header_list_size(HEAD_BYTES as u32)
        .initial_window_size(SMALL_WINDOWS.0)
        .initial_connection_window_size(SMALL_WINDOWS.1)
        .max_send_buffer_size(PIECE_BYTES)
        .data_frame_budget(BUDGET_BYTES)
        .handshake(paced(guest));
    within_patience(async { handshake.await.map_err(broke) }).await
}

pub async fn relay(line: &Line<'_>, guest: Wire, upstream: Wire) -> io::Result<()> {
    let windows =
        if line.sandbox.share.is_crowded_with_http2() { SMALL_WINDOWS } else { LARGE_WINDOWS };
    let handshake = h2::client::Builder::new()
        .enable_push(false)
        .initial_max_send_streams(1)
        .max_header_list_size(HEAD_BYTES as u32)
        .initial_window_size(windows.0)
        .initial_connection_window_size(windows.1)
        .max_send_buffer_size(PIECE_BYTES)
        .data_frame_budget(BUDGET_BYTES)
        .handshake(paced(upstream));
    let (client, upstream) = within_patience(async { handshake.await.map_err(broke) }).await?;
    let mut guest = accept(guest).await?;
    let (mut upstream, mut closed) = (pin!(upstream.fuse()), pin!(line.closed().fuse()));
    let mut streams = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = guest.accept() => {
                let Some((request, respond)) = accepted.transpose().map_err(broke)? else {
                    return Ok(());
                };
                streams.push(serve(line, client.clone(), request, respond));
            }
            Some(usable) = streams.next() => if !usable {
                guest.graceful_shutdown();
            },
            _ = &mut upstream => guest.graceful_shutdown(),
            () = &mut closed => guest.graceful_shutdown(),
        }
    }
}

/// Answers each request with `refusal`, and asks the sandbox to go away after the first.
pub async fn refuse_all(
    share: &Share,
    guest: Wire,
    refusal: &Refusal,
    entry: &Entry<'_>,
) -> io::Result<()> {
    let (mut guest, mut streams) = (accept(guest).await?, FuturesUnordered::new());
    loop {
        tokio::select! {
            accepted = guest.accept() => {
                let Some((request, respond)) = accepted.transpose().map_err(broke)? else {
                    return Ok(());
                };
                entry.is_request(request.method().as_str(), request.uri().path());
                streams.push(turn_away(share, request, respond, refusal, entry));
                guest.graceful_shutdown();
            }
            Some(()) = streams.next() => {}
        }
    }
}

/// Lets the request end first. A stream that is answered sooner ends with a reset, for which some
/// clients, such as curl 7, drop the answer. Those of gRPC keep it, and may never end their requests.
async fn turn_away(
    share: &Share,
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    refusal: &Refusal,
    entry: &Entry<'_>,
) {
    // The connection may close meanwhile.
    entry.refused(refusal);
    let (head, mut body) = request.into_parts();
    let grpc =
        head.headers.list("content-type").is_some_and(|it| it.starts_with("application/grpc"));
    if !grpc && let Ok(_under_way) = share.requests.try_acquire() {
        timeout(COURTESY, frames::discard(&mut body)).await.ok();
    }
    refuse(&mut respond, &head.method, refusal, entry).ok();
}

fn refuse(
    respond: &mut SendResponse<Bytes>,
    method: &Method,
    refusal: &Refusal,
    entry: &Entry<'_>,
) -> io::Result<()> {
    entry.refused(refusal);
    entry.event().status = refusal.status.as_u16().into();
    let response = Response::builder()
        .status(refusal.status)
        .header(header::CONTENT_TYPE, "text/plain; charset=utf-8")
        .header(refusal::HEADER, refusal.word());
    let (response, bare) = (response.body(()).map_err(io::Error::other)?, method == Method::HEAD);
    let mut body = respond.send_response(response, bare).map_err(broke)?;
    if bare { Ok(()) } else { body.send_data(refusal.body().into(), true).map_err(broke) }
}

/// Says whether the server takes more requests on this connection.
async fn serve(
    line: &Line<'_>,
    client: SendRequest<Bytes>,
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> bool {
    let (mut head, body) = request.into_parts();
    let (method, uri, entry) = (head.method.clone(), head.uri.clone(), line.entry());
    let authorities = uri.authority().map(ToString::to_string);
    let authorities = Vec::from_iter(authorities.into_iter().chain(head.headers.list("host")));
    let question = Question {
        method: &method,
        path: uri.path(),
        authorities: &authorities,
        stray_body: false,
    };
    let passage = match uri.authority() {
        Some(_) => line.admit(&question, &mut head.headers, &entry),
        None => Err(Refusal::malformed("the request has no :authority")),
    };
    let passage = match passage {
        Ok(passage) if passage.guards.is_empty() => passage,
        refused => {
            let (guarded, request) = (refused.is_ok(), Request::from_parts(head, body));
            let refusal = refused.err().unwrap_or_else(|| {
                Refusal::denied("its rule has an effect or a model, and so needs HTTP/1.1")
            });
            turn_away(&line.sandbox.share, request, respond, &refusal, &entry).await;
            return !guarded;
        }
    };
    entry.sent.add(uri.path_and_query().map_or(0, |it| it.as_str().len()) + size(&head.headers));
    let (request, mut usable) = (Request::from_parts(head, ()), true);
    let exchange = Exchange { method: &method, patterns: passage.patterns, entry: &entry };
    let work = async {
        let body = Some(body).filter(|body| !body.is_end_stream());
        let sent = client.ready().await.and_then(|mut it| it.send_request(request, body.is_none()));
        let Ok((response, onward)) = sent else {
            usable = false;
            entry.refused(&Refusal::failed("the server had closed the connection"));
            return Err(broke(Reason::REFUSED_STREAM.into()));
        };
        exchange.run(body, onward, response, &mut respond).await
    };
    let ended = entry.attend(|terms| line.still_allows(terms, &question), pin!(work)).await;
    if let Err(error) = ended {
        respond.send_reset(match error.get_ref().and_then(|it| it.downcast_ref::<h2::Error>()) {
            // The server has said that it did not act on the request, so it can be made again.
            Some(error) if error.is_go_away() && error.reason() == Some(Reason::NO_ERROR) => {
                Reason::REFUSED_STREAM
            }
            cause => cause.and_then(h2::Error::reason).unwrap_or(Reason::INTERNAL_ERROR),
        });
    }
    usable
}

fn size(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum()
}

struct Exchange<'a> {
    method: &'a Method,
    patterns: Option<Arc<Patterns>>,
    entry: &'a Entry<'a>,
}

impl Exchange<'_> {
    async fn run(
        &self,
        body: Option<RecvStream>,
        onward: SendStream<Bytes>,
        response: ResponseFuture,
        respond: &mut SendResponse<Bytes>,
    ) -> io::Result<()> {
        let upload = async {
            let Some(body) = body else { return Ok(()) };
            match carry(body, onward, Filter::default(), None, &self.entry.sent).await {
                Err(Broken::Source(error)) => Err(error),
                // The server may have answered before it stopped reading.
                _ => Ok(()),
            }
        };
        tokio::try_join!(upload, self.download(response, respond)).map(drop)
    }

    async fn download(
        &self,
        mut response: ResponseFuture,
        respond: &mut SendResponse<Bytes>,
    ) -> io::Result<()> {
        let answered = poll_fn(|cx| {
            if let Poll::Ready(reset) = respond.poll_reset(cx) {
                return Poll::Ready(Err(reset.map_or_else(|error| error, Into::into)));
            }
            while let Poll::Ready(Some(Ok(mut interim))) = response.poll_informational(cx) {
                mask(interim.headers_mut(), self.patterns.as_deref());
                respond.send_informational(interim)?;
            }
            response.poll_unpin(cx)
        });
        let (mut head, body) = answered.await.map_err(broke)?.into_parts();
        let bare = body.is_end_stream();
        let patterns = self.patterns.as_ref().filter(|_| !bare && self.method != Method::HEAD);
        let filter = match Filter::new(patterns, head.status.as_u16(), &head.headers) {
            Ok(filter) => filter,
            Err(refusal) => return refuse(respond, self.method, &refusal, self.entry),
        };
        if filter.changes_length() {
            head.headers.remove(header::CONTENT_LENGTH);
        }
        mask(&mut head.headers, self.patterns.as_deref());
        self.entry.event().status = head.status.as_u16().into();
        self.entry.received.add(size(&head.headers));
        let onward = respond.send_response(Response::from_parts(head, ()), bare).map_err(broke)?;
        if !bare {
            carry(body, onward, filter, self.patterns.as_deref(), &self.entry.received).await?;
        }
        Ok(())
    }
}

async fn carry(
    from: RecvStream,
    mut to: SendStream<Bytes>,
    filter: Filter,
    patterns: Option<&Patterns>,
    counter: &Counter,
) -> Result<(), Broken> {
    let ended = match frames::carry(from, &mut to, filter, counter).await? {
        Some(mut trailers) => {
            mask(&mut trailers, patterns);
            to.send_trailers(trailers)
        }
        None => to.send_data(Bytes::new(), true),
    };
    ended.map_err(broke).map_err(Broken::Sink)
}

fn mask(headers: &mut HeaderMap, patterns: Option<&Patterns>) {
    let Some(patterns) = patterns else { return };
    for value in headers.values_mut().filter(|value| patterns.is_in(value.as_bytes())) {
        let masked = patterns.mask(Bytes::copy_from_slice(value.as_bytes()));
        *value = HeaderValue::from_maybe_shared(masked).expect("a star is good in any value");
    }
    let telling = headers.keys().filter(|name| patterns.is_in(name.as_ref()));
    for name in Vec::from_iter(telling.cloned()) {
        headers.remove(name);
    }
}
