//! Sending an action at most once. It is in the ledger before its first byte goes out, and its answer is
//! there before the sandbox sees it. Whatever fails in between leaves its outcome unknown.

use std::{io, time::Duration};

use berth_api::mesh::v1::{Answer, Claim, Ruling, ruling::Kind};
use berth_rules::Effect;
use bytes::Bytes;
use futures::future::poll_immediate;
use http::{HeaderValue, Method, StatusCode};
use tokio::time::timeout;
use uuid::Uuid;

use crate::{
    body::{Broken, Sink, pump},
    dial::within_patience,
    fields,
    guard::Held,
    head::{Fields, Framing, Request},
    http1::{Exchange, refuse},
    line::Line,
    refusal::Refusal,
    wire::{Wire, Writer},
};

/// Names the effect in an answer.
const ID_HEADER: &str = "x-berth-effect";
/// In a request, picks one of a workflow's calls.
const CALL_HEADER: &str = "x-berth-call";
/// Short of the lease after which the ledger gives up on an attempt.
const ANSWER_WAIT: Duration = Duration::from_secs(100);
const LEDGER_WAIT: Duration = Duration::from_secs(15);
const RECORDED_BYTES: usize = 1 << 20;
const SHOWN_BYTES: usize = 4 << 10;
const OWN_HEADERS: [&str; 4] = ["connection", "content-length", "keep-alive", "transfer-encoding"];

/// Says which action a request is.
pub fn claim(
    line: &Line<'_>,
    effect: &Effect,
    request: &Request,
    body: &Bytes,
) -> Result<Claim, Refusal> {
    let hash = |parts: &[&[u8]]| -> Bytes {
        let mut hasher = blake3::Hasher::new();
        parts
            .iter()
            .for_each(|part| _ = hasher.update(&(part.len() as u64).to_le_bytes()).update(part));
        hasher.finalize().as_bytes().to_vec().into()
    };
    let Request { method, path, query, lines, .. } = request;
    let (host, scheme) = (line.host.to_string(), if line.verified { "https" } else { "http" });
    let port = if matches!((line.port, line.verified), (443, true) | (80, false)) {
        String::new()
    } else {
        format!(":{}", line.port)
    };
    let place = format!("{method} {host}{port}{path}");
    let fingerprint = hash(&[b"whole", place.as_bytes(), query.as_bytes(), body]);
    let key = effect
        .key
        .as_ref()
        .and_then(|name| lines.list(name.as_str()))
        .filter(|key| !key.is_empty());
    let identity = match &key {
        Some(key) => hash(&[b"key", host.as_bytes(), key.as_bytes()]),
        None if effect.fields.is_empty() => fingerprint.clone(),
        None => {
            let read = if body.trim_ascii_start().starts_with(b"{") {
                fields::of_json
            } else {
                fields::of_form
            };
            let values = read(body, &effect.fields);
            let values = values
                .map_err(|problem| Refusal::malformed(format!("it is an effect, and {problem}")))?;
            let start = [b"fields", place.as_bytes()];
            hash(&Vec::from_iter(start.into_iter().chain(values.iter().map(String::as_bytes))))
        }
    };
    Ok(Claim {
        attempt_uid: Uuid::new_v4().into(),
        identity,
        fingerprint,
        keyed: key.is_some(),
        approval: effect.approval,
        action: effect.action.clone(),
        call: lines.list(CALL_HEADER).unwrap_or_default(),
        method: method.to_string(),
        url: format!("{scheme}://{host}{port}{path}{query}"),
        body: body.slice(..body.len().min(SHOWN_BYTES)),
        body_bytes: body.len() as u64,
    })
}

/// Answers the sandbox, whose connection is then to be closed.
pub async fn perform(
    line: &Line<'_>,
    exchange: &Exchange<'_>,
    claim: Claim,
    guest: &mut Wire,
    upstream: &mut Wire,
) -> io::Result<()> {
    let Exchange { request, entry, .. } = exchange;
    let mut attempt = match line.sandbox.clerk.claim(claim).await {
        Ok(attempt) => attempt,
        Err(ruling) => {
            let (Some(answer), id) = (&ruling.answer, &ruling.effect_id) else {
                return refuse(&mut guest.writer, Some(request), &refusal(&ruling), entry).await;
            };
            entry.event().message = format!("it was not sent: the answer is that of {id}");
            return reply(exchange, &mut guest.writer, answer, &format!("{id}; recorded")).await;
        }
    };
    let id = attempt.effect_id.clone();
    // The ruling may have been long in coming.
    if poll_immediate(upstream.reader.has_more()).await.is_some() {
        timeout(LEDGER_WAIT, attempt.end(None)).await.ok();
        let refusal =
            Refusal::failed("the server closed its connection before anything was sent; try again");
        return refuse(&mut guest.writer, Some(request), &refusal, entry).await;
    }

    attempt.set_off();
    let mut room = Held::new(&line.sandbox.share);
    let answer =
        timeout(ANSWER_WAIT, send(exchange, guest, upstream, &mut room)).await.ok().flatten();
    let recorded = answer.clone().map(|answer| match answer.body.len() > RECORDED_BYTES {
        true => without_body(answer),
        false => answer,
    });
    let problem = match (answer, timeout(LEDGER_WAIT, attempt.end(recorded)).await) {
        (Some(answer), Ok(true)) => {
            return reply(exchange, &mut guest.writer, &answer, &format!("{id}; sent")).await;
        }
        (Some(_), _) => format!("{id} was sent, and its answer is not recorded yet; ask again"),
        (None, _) => format!("{id} was sent and had no whole answer, so a person must settle it"),
    };
    refuse(&mut guest.writer, Some(request), &Refusal::failed(problem), entry).await
}

async fn send(
    exchange: &Exchange<'_>,
    guest: &mut Wire,
    upstream: &mut Wire,
    room: &mut Held<'_>,
) -> Option<Answer> {
    // A server may answer before it has read all.
    exchange.upload(&mut guest.reader, &mut upstream.writer).await.ok();
    let (mut response, framing, filter) = loop {
        let prepared = exchange.prepare(upstream.reader.head().await.ok()).ok()?;
        if prepared.0.status >= 200 {
            break prepared;
        }
    };
    OWN_HEADERS.iter().for_each(|name| response.lines.remove(name));
    let answer = Answer {
        status: response.status.into(),
        headers: exchange.masked(response.lines.fields()),
        body: Bytes::new(),
    };
    match pump(&mut upstream.reader.body(framing), room, filter, &exchange.entry.received).await {
        Ok(()) => Some(Answer { body: room.take(), ..answer }),
        Err(Broken::Sink(_)) => Some(without_body(answer)),
        Err(Broken::Source(_)) => None,
    }
}

fn without_body(answer: Answer) -> Answer {
    let headers = [&answer.headers, &b"x-berth-body: too large to record\r\n"[..]].concat().into();
    Answer { headers, body: Bytes::new(), ..answer }
}

async fn reply(
    exchange: &Exchange<'_>,
    guest: &mut Writer,
    answer: &Answer,
    id: &str,
) -> io::Result<()> {
    let status = StatusCode::from_u16(answer.status as u16).map_err(io::Error::other)?;
    exchange.entry.event().status = answer.status;
    let start = format!(
        "HTTP/1.1 {} {}\r\ncontent-length: {}\r\nconnection: close\r\n{ID_HEADER}: {id}\r\n",
        status.as_u16(),
        status.canonical_reason().unwrap_or_default(),
        answer.body.len(),
    );
    guest.begin(&[start.as_bytes(), &answer.headers, b"\r\n"].concat(), Framing::UntilClose);
    within_patience(async {
        if exchange.request.method != Method::HEAD {
            guest.send(answer.body.clone()).await?;
        }
        guest.flush().await
    })
    .await
}

fn refusal(ruling: &Ruling) -> Refusal {
    let status = match ruling.kind() {
        Kind::Approval => StatusCode::PRECONDITION_REQUIRED,
        Kind::Denied => StatusCode::FORBIDDEN,
        Kind::Busy | Kind::Unknown => StatusCode::CONFLICT,
        Kind::Mismatch => StatusCode::UNPROCESSABLE_ENTITY,
        _ => {
            let refusal = Refusal::failed(format!(
                "nothing was sent, since the ledger failed: {}",
                ruling.message
            ));
            return Refusal { status: StatusCode::SERVICE_UNAVAILABLE, ..refusal };
        }
    };
    Refusal { status, ..Refusal::denied(&ruling.message) }
}

/// Makes its headers what the server is to see. Any client must be able to read the answer.
pub fn prepare(lines: &mut impl Fields) {
    lines.remove(CALL_HEADER);
    lines.set("Accept-Encoding", HeaderValue::from_static("identity"));
}
