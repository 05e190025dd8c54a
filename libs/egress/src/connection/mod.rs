//! One connection from a sandbox: finds which host it is for, and passes, inspects or refuses it.
//!
//! No byte that could be TLS or HTTP goes to a named host before the name in it has been compared.
//! The steps are boxed, so that an idle connection holds only the one that it is in.

mod inspect;
mod pass;
mod refuse;

use std::{
    io::{self, ErrorKind},
    net::SocketAddrV4,
    time::Duration,
};

use berth_api::{limits::quote, policy::v1::audit_event::Kind};
use berth_rules::{Host, Route};
use bytes::BytesMut;
use tokio::{sync::SemaphorePermit, time::timeout};

use crate::{
    audit::Entry,
    dial::within_patience,
    dns,
    greeting::Greeting,
    head::Request,
    http1, http2,
    line::{Line, host_of},
    names::{is_stand_in, stand_in},
    opening::Sniffer,
    refusal::Refusal,
    sandbox::Sandbox,
    share::{COURTESY, HTTP2_CONNECTIONS, PATIENCE},
    socket::Socket,
    terms::Terms,
    wire::{Reader, Wire},
};

/// How long the sandbox has to speak first, before the server is given the chance.
const FIRST_WORD: Duration = Duration::from_millis(30);

pub async fn serve(sandbox: &Sandbox, guest: Socket, to: SocketAddrV4) {
    let host = sandbox.names.behind(*to.ip(), &sandbox.terms());
    let mut connection = Connection { sandbox, guest: guest.clone(), to, host, dialled: None };
    let ended = if to.port() == 53 && connection.route(&sandbox.terms()).is_err() {
        Box::pin(dns::serve_stream(sandbox, guest.clone())).await
    } else {
        connection.serve().await
    };
    drop(connection);
    // An end that came too soon is passed on as it came. Anything worse is a reset.
    if ended.err().is_none_or(|error| error.kind() == ErrorKind::UnexpectedEof) {
        guest.reset_on_close(false);
        guest.end_writing().ok();
        // To close with bytes unread would reset it after all, and perhaps lose our answer.
        let mut rest = Reader::of(guest);
        let drain = async {
            while let Ok(true) = rest.fill().await {
                rest.buffer.clear();
            }
        };
        timeout(COURTESY, drain).await.ok();
    }
}

struct Connection<'a> {
    sandbox: &'a Sandbox,
    guest: Socket,
    to: SocketAddrV4,
    /// A stand-in's address, while its name is not known.
    host: Host,
    /// If `host` was dialled before the sandbox spoke.
    dialled: Option<Result<Socket, Refusal>>,
}

/// What a connection spends the rest of its life on. Of two wires, the first is the sandbox's.
enum Course<'a> {
    Tunnel(Socket, BytesMut, Option<Sniffer>),
    Http1(Line<'a>, Wire, Wire, Option<Box<Request>>),
    Http2(Line<'a>, Wire, Wire, SemaphorePermit<'a>),
    Over,
}

impl<'a> Connection<'a> {
    async fn serve(&mut self) -> io::Result<()> {
        let spoke = Box::pin(self.first_word()).await;
        let course = Box::pin(self.open(spoke)).await?;
        match course {
            Course::Tunnel(upstream, read, sniffer) => {
                Box::pin(self.tunnel(upstream, read, sniffer)).await
            }
            Course::Http1(line, guest, upstream, first) => {
                Box::pin(http1::relay(&line, guest, upstream, first)).await
            }
            Course::Http2(line, guest, upstream, _permit) => {
                Box::pin(http2::relay(&line, guest, upstream)).await
            }
            Course::Over => Ok(()),
        }
    }

    /// Waits for either side to speak. True if the sandbox did, or has gone.
    async fn first_word(&mut self) -> bool {
        let guest = self.guest.clone();
        let guest = &guest;
        let speaks_within = |time| async move { timeout(time, guest.glimpse::<1>()).await.is_ok() };
        match self.route(&self.sandbox.terms()).map(|route| route == Route::Inspect) {
            Err(_) => return speaks_within(COURTESY).await,
            Ok(true) => return speaks_within(PATIENCE).await,
            Ok(false) => {}
        }
        let named = matches!(self.host, Host::Name(_));
        if named && speaks_within(FIRST_WORD).await {
            return true;
        }
        let dialled = self.upstream().await;
        let upstream = match self.dialled.insert(dialled) {
            Ok(upstream) if named => upstream.clone(),
            Ok(_) => return false,
            Err(_) => return speaks_within(COURTESY).await,
        };
        let server_speaks = async {
            // A server of HTTP/2 may send its SETTINGS before the client's preface has come.
            if let Ok([0, 0, _, 4, 0, 0, 0, 0, 0]) = upstream.glimpse::<9>().await.as_deref() {
                return speaks_within(PATIENCE).await;
            }
            false
        };
        tokio::select! {
            biased;
            _ = self.sandbox.until_refused(|terms| self.passes(terms).map(drop)) => false,
            _ = guest.glimpse::<1>() => true,
            spoke = server_speaks => spoke,
        }
    }

    async fn open(&mut self, spoke: bool) -> io::Result<Course<'a>> {
        let sandbox = self.sandbox;
        let (greeting, _permit) = match (spoke, &self.host) {
            // A rule for addresses says nothing about names, so there is nothing to look for.
            (false, Host::Address(_)) => (Greeting::Other(BytesMut::new(), None), None),
            (false, Host::Name(_)) => (Greeting::silence(), None),
            (true, _) => {
                let permit = sandbox.share.handshakes.acquire().await.ok();
                let greeting = within_patience(Greeting::read(&self.guest)).await;
                (greeting.unwrap_or(Greeting::Malformed("it stops before it names a host")), permit)
            }
        };
        let inspected = self
            .identify(&greeting)
            .and_then(|()| self.route(&sandbox.terms()).map(|route| route == Route::Inspect));
        match (inspected, greeting) {
            (Err(refusal), greeting) => self.refuse(greeting, refusal).await,
            (Ok(true), Greeting::Tls(hello, _)) => self.inspect(hello).await,
            (Ok(_), greeting) => match self.prepare(&greeting).await {
                Err(refusal) => self.refuse(greeting, refusal).await,
                Ok((upstream, permit)) => Ok(match (greeting, permit) {
                    (Greeting::Http1(guest, first), _) => {
                        Course::Http1(self.line(false), guest, Wire::plain(upstream), Some(first))
                    }
                    (Greeting::Http2(guest), Some(permit)) => {
                        Course::Http2(self.line(false), guest, Wire::plain(upstream), permit)
                    }
                    (Greeting::Tls(_, read), _) => Course::Tunnel(upstream, read, None),
                    (Greeting::Other(read, sniffer), _) => Course::Tunnel(upstream, read, sniffer),
                    _ => Course::Over,
                }),
            },
        }
    }

    /// Gets what is needed to relay `greeting` as it is.
    async fn prepare(
        &mut self,
        greeting: &Greeting,
    ) -> Result<(Socket, Option<SemaphorePermit<'a>>), Refusal> {
        let permit = match greeting {
            Greeting::Http1(..) => None,
            Greeting::Http2(_) => Some(self.http2_permit()?),
            Greeting::Tls(..) | Greeting::Other(..) => {
                self.passes(&self.sandbox.terms()).map(|_| None)?
            }
            Greeting::BadRequest(_, refusal) => return Err(refusal.clone()),
            Greeting::Malformed(why) => {
                return Err(Refusal::malformed(format!("the connection cannot be read: {why}")));
            }
        };
        Ok((self.upstream().await?, permit))
    }

    /// Takes the name in `greeting` for the host's, if the address stands for it.
    fn identify(&mut self, greeting: &Greeting) -> Result<(), Refusal> {
        let Some(authority) = greeting.authority() else { return Ok(()) };
        match host_of(&authority) {
            Some(host) if host == self.host => {}
            // We had not heard of it, or two names share the address.
            Some(Host::Name(name)) if stand_in(&name) == *self.to.ip() => {
                (self.host, self.dialled) = (Host::Name(name), None);
            }
            _ if matches!(self.host, Host::Name(_)) => {
                let (other, host) = (quote(&authority), &self.host);
                return Err(Refusal::denied(format!(
                    "it names {other}, and its connection is to {host}"
                )));
            }
            _ => {}
        }
        Ok(())
    }

    fn route<'t>(&self, terms: &'t Terms) -> Result<Route<'t>, Refusal> {
        if matches!(self.host, Host::Address(_)) && is_stand_in(*self.to.ip()) {
            let unknown = format!("{} stands for no name that was looked up here", self.host);
            return Err(Refusal::denied(unknown));
        }
        terms.route(&self.host, self.to.port())
    }

    /// Gives the rule by which its bytes may go through unread.
    fn passes(&self, terms: &Terms) -> Result<String, Refusal> {
        let (host, port) = (&self.host, self.to.port());
        match self.route(terms)? {
            Route::Pass(rule) => Ok(rule.to_string()),
            Route::Inspect => Err(Refusal::denied(format!(
                "the rules for {host}:{port} must see each HTTP request"
            ))),
        }
    }

    async fn upstream(&mut self) -> Result<Socket, Refusal> {
        match self.dialled.take() {
            Some(dialled) => dialled,
            None => Box::pin(self.sandbox.dial(&self.host, self.to.port())).await,
        }
    }

    fn http2_permit(&self) -> Result<SemaphorePermit<'a>, Refusal> {
        self.sandbox.share.http2.try_acquire().map_err(|_| {
            Refusal::busy(format!(
                "the sandbox has {HTTP2_CONNECTIONS} inspected connections of HTTP/2, which is the limit"
            ))
        })
    }

    fn line(&self, verified: bool) -> Line<'a> {
        Line { sandbox: self.sandbox, host: self.host.clone(), port: self.to.port(), verified }
    }

    fn entry(&self) -> Entry<'a> {
        Entry::new(self.sandbox, Kind::Connection, &self.host, self.to.port())
    }
}
