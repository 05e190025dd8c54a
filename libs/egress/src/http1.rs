//! Relays HTTP/1, one connection of the sandbox's to one of ours. A request and its response stream at
//! the same time, so `100 Continue` and early answers are the server's own.

use std::{
    future::pending,
    io::{self, ErrorKind},
    pin::pin,
    sync::Arc,
};

use bytes::Bytes;
use http::{HeaderValue, Method};

use crate::{
    audit::{Counter, Entry},
    body::{Broken, Sink, pump},
    dial::within_patience,
    effect,
    filter::Filter,
    guard,
    head::{Fields, Framing, Request, Response, items},
    line::{Line, Passage, Question},
    mask::Patterns,
    messages::Messages,
    refusal::{self, Refusal},
    share::Share,
    tunnel,
    wire::{Reader, Wire, Writer},
};

/// What becomes of the connection after an exchange.
enum Then {
    Continue,
    /// The rest of the request may still go, but no other.
    Finish,
    Close,
    Upgrade,
}

/// `first` has been read already.
pub async fn relay(
    line: &Line<'_>,
    mut guest: Wire,
    mut upstream: Wire,
    mut first: Option<Box<Request>>,
) -> io::Result<()> {
    loop {
        if first.is_none() {
            let more = tokio::select! {
                biased;
                // It has closed, or says something that nobody asked for.
                _ = upstream.reader.has_more() => false,
                more = guest.reader.has_more() => more?,
                // The kernel may still have megabytes of the last answer.
                () = line.closed() => return Err(ErrorKind::ConnectionAborted.into()),
            };
            if !more {
                break;
            }
        }
        // Boxed, so that an idle connection is small.
        if !Box::pin(serve(line, &mut guest, &mut upstream, first.take())).await? {
            break;
        }
    }
    within_patience(guest.writer.close()).await
}

pub async fn read_request(reader: &mut Reader) -> io::Result<Result<Request, Refusal>> {
    let request = match within_patience(reader.head()).await {
        Ok(block) => Request::parse(&block),
        Err(error) if error.kind() == ErrorKind::InvalidData => Err(error.to_string()),
        Err(error) => return Err(error),
    };
    Ok(request.map_err(|why| Refusal::malformed(format!("the request cannot be read: {why}"))))
}

/// Says whether the connection can take another request.
async fn serve(
    line: &Line<'_>,
    guest: &mut Wire,
    upstream: &mut Wire,
    read: Option<Box<Request>>,
) -> io::Result<bool> {
    let request = match read {
        Some(request) => Ok(*request),
        None => read_request(&mut guest.reader).await?,
    };
    let entry = line.entry();
    let mut request = match request {
        Ok(request) => request,
        Err(refusal) => {
            return refuse(&mut guest.writer, None, &refusal, &entry).await.map(|()| false);
        }
    };
    let (method, path, authorities) = (&request.method, &request.path, &request.authorities);
    let question = Question { method, path, authorities, stray_body: request.may_be_unread(None) };
    let Passage { patterns, permit, guards } =
        match line.admit(&question, &mut request.lines, &entry) {
            Ok(passage) => passage,
            Err(refusal) => {
                return refuse(&mut guest.writer, Some(&request), &refusal, &entry)
                    .await
                    .map(|()| false);
            }
        };
    let (share, mut held, mut body, mut claim) = (&line.sandbox.share, None, None, None);
    if !guards.is_empty() {
        let read = guard::read_body(share, guest, &mut request.lines, request.framing).await?;
        let checked = read.and_then(|read| {
            let data = body.insert(held.insert(read).take());
            guard::check_model(&guards.models, &request.lines, data)?;
            guards.effect.map(|effect| effect::claim(line, &effect, &request, data)).transpose()
        });
        match checked {
            Ok(checked) => claim = checked.inspect(|_| effect::prepare(&mut request.lines)),
            Err(refusal) => {
                return refuse(&mut guest.writer, Some(&request), &refusal, &entry)
                    .await
                    .map(|()| false);
            }
        }
    }
    let exchange = Exchange { request: &request, body, patterns, entry: &entry, share };
    let work = async {
        if let Some(claim) = claim {
            return Box::pin(effect::perform(line, &exchange, claim, guest, upstream))
                .await
                .map(|()| false);
        }
        let then = exchange.run(guest, upstream).await?;
        drop(permit);
        if let Then::Upgrade = then {
            exchange.upgraded(guest, upstream).await?;
        }
        Ok(matches!(then, Then::Continue))
    };
    entry.attend(|terms| line.still_allows(terms, &question), pin!(work)).await
}

/// Answers in the server's place. The connection is then to be closed.
pub async fn refuse(
    guest: &mut Writer,
    request: Option<&Request>,
    refusal: &Refusal,
    entry: &Entry<'_>,
) -> io::Result<()> {
    entry.refused(refusal);
    entry.event().status = refusal.status.as_u16().into();
    let body = refusal.body();
    let mut answer = format!(
        "HTTP/1.1 {}\r\ncontent-type: text/plain; charset=utf-8\r\ncontent-length: {}\r\n\
         {}: {}\r\nconnection: close\r\n\r\n",
        refusal.status,
        body.len(),
        refusal::HEADER,
        refusal.word(),
    );
    if request.is_none_or(|request| request.method != Method::HEAD) {
        answer += &body;
    }
    guest.begin(answer.as_bytes(), Framing::UntilClose);
    within_patience(guest.flush()).await
}

pub struct Exchange<'a> {
    pub request: &'a Request,
    /// If it has been read already.
    body: Option<Bytes>,
    patterns: Option<Arc<Patterns>>,
    pub entry: &'a Entry<'a>,
    share: &'a Share,
}

impl Exchange<'_> {
    async fn run(&self, guest: &mut Wire, upstream: &mut Wire) -> io::Result<Then> {
        let (whole, then) = {
            let mut download = pin!(self.download(&mut upstream.reader, &mut guest.writer));
            let uploaded = {
                let mut upload = pin!(self.upload(&mut guest.reader, &mut upstream.writer));
                tokio::select! {
                    biased;
                    uploaded = &mut upload => uploaded,
                    answered = &mut download => {
                        // The sandbox may go on sending, as it could with no proxy.
                        let (then, rest) = answered?;
                        return tokio::select! {
                            uploaded = upload, if !matches!(then, Then::Close) => {
                                Ok(if uploaded.is_ok() { then } else { Then::Close })
                            }
                            _ = rest.has_more(), if matches!(then, Then::Continue | Then::Finish) => {
                                Ok(Then::Close)
                            }
                            else => Ok(Then::Close),
                        };
                    }
                }
            };
            let whole = match uploaded {
                Ok(()) => true,
                // The server may have answered before it stopped reading.
                Err(Broken::Sink(_)) => false,
                Err(Broken::Source(error)) => return Err(error),
            };
            // The server learns at once of a caller that has given up.
            let hang_up = async {
                if whole && !guest.reader.has_more().await? {
                    upstream.writer.close().await.ok();
                }
                pending().await
            };
            tokio::select! {
                biased;
                answered = download => (whole, answered?.0),
                failed = hang_up => return failed,
            }
        };
        Ok(if whole { then } else { Then::Close })
    }

    pub async fn upload(&self, from: &mut Reader, to: &mut Writer) -> Result<(), Broken> {
        let (head, framing) = (self.request.lines.encode(), self.request.framing);
        self.entry.sent.add(head.len());
        if let Some(body) = &self.body {
            self.entry.sent.add(body.len());
            to.begin(&head, Framing::UntilClose);
            to.send(body.clone()).await.map_err(Broken::Sink)?;
            return to.flush().await.map_err(Broken::Sink);
        }
        to.begin(&head, framing);
        let mut body = from.body(framing);
        pump(&mut body, to, Filter::default(), &self.entry.sent).await?;
        to.end(&body.trailers.encode()).await.map_err(Broken::Sink)
    }

    /// Gives `from` back.
    async fn download<'r>(
        &self,
        from: &'r mut Reader,
        to: &mut Writer,
    ) -> io::Result<(Then, &'r mut Reader)> {
        loop {
            let head = from.head().await;
            if head.as_ref().is_err_and(|error| error.kind() != ErrorKind::InvalidData) {
                // A client tries again when a kept connection closes, but not after a 502.
                self.entry.refused(&Refusal::failed("the server closed without an answer"));
                return Ok((Then::Close, from));
            }
            match self.prepare(head.ok()) {
                Ok((response, ..)) if response.status < 200 => {
                    self.begin(to, &response, Framing::UntilClose);
                    to.flush().await?;
                    if response.status == 101 {
                        return Ok((Then::Upgrade, from));
                    }
                }
                Ok((response, framing, filter)) => {
                    return Ok((self.respond(response, framing, filter, from, to).await?, from));
                }
                Err(refusal) => {
                    refuse(to, Some(self.request), &refusal, self.entry).await?;
                    return Ok((Then::Close, from));
                }
            }
        }
    }

    pub fn prepare(&self, head: Option<Bytes>) -> Result<(Response, Framing, Filter), Refusal> {
        let not_http = || Refusal::failed("the server's answer is not HTTP");
        let response = head.as_ref().and_then(Response::parse).ok_or_else(not_http)?;
        let framing = response.framing(&self.request.method).ok_or_else(not_http)?;
        if response.status == 101 && self.request.lines.list("upgrade").is_none() {
            return Err(Refusal::unsafe_upstream("the server changed protocols unasked"));
        }
        if framing == Framing::Length(0) {
            return Ok((response, framing, Filter::default()));
        }
        let codings = response.lines.list("transfer-encoding").unwrap_or_default();
        if self.patterns.is_some() && items(&codings).any(|it| !it.eq_ignore_ascii_case("chunked"))
        {
            return Err(Filter::unreadable());
        }
        let filter = Filter::new(self.patterns.as_ref(), response.status, &response.lines)?;
        Ok((response, framing, filter))
    }

    async fn respond(
        &self,
        mut response: Response,
        framing: Framing,
        filter: Filter,
        from: &mut Reader,
        to: &mut Writer,
    ) -> io::Result<Then> {
        let mut onward = framing;
        if filter.changes_length() && matches!(framing, Framing::Length(_)) {
            response.lines.remove("content-length");
            let (name, value);
            (onward, name, value) = match self.request.old || response.old {
                true => (Framing::UntilClose, "Connection", "close"),
                false => (Framing::Chunked, "Transfer-Encoding", "chunked"),
            };
            response.lines.set(name, HeaderValue::from_static(value));
        }
        // What is left of a body would be joined to the next request, and get its credential.
        let last = self.request.may_be_unread(Some(response.status));
        if last {
            response.lines.set("Connection", HeaderValue::from_static("close"));
        }
        self.begin(to, &response, onward);
        drop(response);
        let counter = &self.entry.received;
        if self.patterns.is_some() || !self.splice(framing, from, to, counter).await? {
            let mut body = from.body(framing);
            pump(&mut body, to, filter, counter).await?;
            to.end(&self.masked(body.trailers.encode())).await?;
            if body.abrupt {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(match onward {
            Framing::UntilClose => Then::Close,
            _ if last => Then::Finish,
            _ => Then::Continue,
        })
    }

    /// Moves a body without copying it. False, with nothing done, if that cannot be.
    async fn splice(
        &self,
        framing: Framing,
        from: &mut Reader,
        to: &mut Writer,
        counter: &Counter,
    ) -> io::Result<bool> {
        let left = match framing {
            Framing::Length(length) => length.checked_sub(from.buffer.len() as u64),
            Framing::UntilClose => Some(u64::MAX),
            Framing::Chunked => None,
        };
        let (Some(left), Some(source), Some(sink)) = (left, &from.socket, to.socket.clone()) else {
            return Ok(false);
        };
        counter.add(from.buffer.len());
        to.send(std::mem::take(&mut from.buffer).freeze()).await?;
        to.flush().await?;
        let moved = tunnel::carry(source, &sink, left, self.share, counter).await?;
        if moved < left && framing != Framing::UntilClose {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(true)
    }

    async fn upgraded(&self, guest: &mut Wire, upstream: &mut Wire) -> io::Result<()> {
        async fn carry(
            from: &mut Reader,
            to: &mut Writer,
            filter: Filter,
            counter: &Counter,
        ) -> Result<(), Broken> {
            pump(&mut from.body(Framing::UntilClose), to, filter, counter).await?;
            to.close().await.map_err(Broken::Sink)
        }
        let Entry { sent, received, .. } = self.entry;
        let upward = async {
            match carry(&mut guest.reader, &mut upstream.writer, Filter::default(), sent).await {
                Err(Broken::Source(error)) => Err(error),
                _ => Ok(()),
            }
        };
        let protocol = self.request.lines.list("upgrade").unwrap_or_default();
        let messages = protocol.eq_ignore_ascii_case("websocket").then(Messages::websocket);
        let filter = Filter::plain(self.patterns.as_ref(), messages);
        let downward =
            async { Ok(carry(&mut upstream.reader, &mut guest.writer, filter, received).await?) };
        tokio::try_join!(upward, downward).map(drop)
    }

    fn begin(&self, to: &mut Writer, response: &Response, framing: Framing) {
        let head = self.masked(response.lines.encode());
        self.entry.event().status = response.status.into();
        self.entry.received.add(head.len());
        to.begin(&head, framing);
    }

    pub fn masked(&self, text: Bytes) -> Bytes {
        match &self.patterns {
            Some(patterns) => patterns.mask(text),
            None => text,
        }
    }
}
