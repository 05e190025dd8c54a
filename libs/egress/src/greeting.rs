//! Reads the beginning of a connection, as far as the name of the host that it is for.

use std::{io, time::Duration};

use bytes::BytesMut;
use rustls::server::Accepted;
use tokio::time::timeout;

use crate::{
    head::{HEAD_BYTES, Request},
    http1,
    opening::{Opening, Sniffer},
    refusal::Refusal,
    share::PATIENCE,
    socket::Socket,
    wire::Wire,
};

/// A pause after which bytes that could have begun a request are taken for another protocol.
const QUIET: Duration = Duration::from_millis(500);

pub enum Greeting {
    /// With the bytes that were read.
    Tls(Box<Accepted>, BytesMut),
    Http1(Wire, Box<Request>),
    Http2(Wire),
    /// With the sniffer, if it cannot tell yet.
    Other(BytesMut, Option<Sniffer>),
    BadRequest(Wire, Refusal),
    Malformed(&'static str),
}

impl Greeting {
    pub fn silence() -> Self {
        Self::Other(BytesMut::new(), Some(Sniffer::default()))
    }

    pub async fn read(guest: &Socket) -> io::Result<Self> {
        let mut wire = Wire::plain(guest.clone());
        let (mut sniffer, reader) = (Sniffer::default(), &mut wire.reader);
        let opening = loop {
            let (seen, committed) = (reader.buffer.len(), sniffer.is_committed());
            let pause = if committed { PATIENCE } else { QUIET };
            if seen > HEAD_BYTES || !timeout(pause, reader.fill()).await.unwrap_or(Ok(false))? {
                return Ok(match committed {
                    true => Self::Malformed("it stops before it names a host"),
                    false => Self::Other(wire.reader.buffer, Some(sniffer)),
                });
            }
            if let Some(opening) = sniffer.feed(&reader.buffer[seen..]) {
                break opening;
            }
        };
        Ok(match opening {
            Opening::Tls(hello) => Self::Tls(hello, wire.reader.buffer),
            Opening::Http1 => match http1::read_request(reader).await? {
                Ok(request) => Self::Http1(wire, request.into()),
                Err(refusal) => Self::BadRequest(wire, refusal),
            },
            Opening::Http2 => Self::Http2(wire),
            Opening::Opaque => Self::Other(wire.reader.buffer, None),
            Opening::Malformed(why) => Self::Malformed(why),
        })
    }

    /// The SNI or Host, as it came.
    pub fn authority(&self) -> Option<String> {
        match self {
            Self::Tls(hello, _) => hello.client_hello().server_name().map(String::from),
            Self::Http1(_, request) => request.authorities.first().cloned(),
            _ => None,
        }
    }
}
