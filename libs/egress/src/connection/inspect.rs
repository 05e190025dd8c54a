//! Opens a connection's TLS. The server is verified first, and the sandbox is then offered the version
//! of HTTP that the server chose, so nothing is translated.

use std::{io, sync::Arc};

use bytes::BytesMut;
use rustls::{ServerConfig, server::Accepted};
use tokio::sync::SemaphorePermit;
use tokio_rustls::{client::TlsStream, server::StartHandshake};

use super::{Connection, Course};
use crate::{
    dial::within_patience, greeting::Greeting, refusal::Refusal, socket::Socket, wire::Wire,
};

pub const H1: &[u8] = b"http/1.1";
pub const H2: &[u8] = b"h2";

/// The versions of HTTP that the sandbox offers, in its order.
pub fn offered(hello: &Accepted) -> Vec<Vec<u8>> {
    let mut known = Vec::new();
    for protocol in hello.client_hello().alpn().into_iter().flatten() {
        if [H1, H2].contains(&protocol) && !known.iter().any(|it| it == protocol) {
            known.push(protocol.to_vec());
        }
    }
    known
}

impl<'a> Connection<'a> {
    pub(super) async fn inspect(&mut self, hello: Box<Accepted>) -> io::Result<Course<'a>> {
        let (mut config, upstream, permit) = match self.reach(offered(&hello)).await {
            Ok(reached) => reached,
            Err(refusal) => {
                return self.refuse(Greeting::Tls(hello, BytesMut::new()), refusal).await;
            }
        };
        let chosen = upstream.get_ref().1.alpn_protocol();
        let permit = permit.filter(|_| chosen == Some(H2));
        config.alpn_protocols.extend(chosen.map(Vec::from));
        let guest = within_patience(self.accept(*hello, config)).await.inspect_err(|error| {
            let why = format!("TLS with the sandbox failed, which may not trust its root: {error}");
            self.entry().refused(&Refusal::failed(why));
        })?;
        let (line, upstream) = (self.line(true), Wire::secure(upstream));
        Ok(match permit {
            Some(permit) => Course::Http2(line, guest, upstream, permit),
            None => Course::Http1(line, guest, upstream, None),
        })
    }

    async fn reach(
        &mut self,
        mut protocols: Vec<Vec<u8>>,
    ) -> Result<(ServerConfig, TlsStream<Socket>, Option<SemaphorePermit<'a>>), Refusal> {
        let name = self.host.to_string();
        let config = self.pose_as(&name).ok_or_else(|| {
            Refusal::denied(format!(
                "the rules for {name} must see inside TLS, and no authority signs for it"
            ))
        })?;
        // Effects and models are enforced on HTTP/1 alone.
        if self.sandbox.terms().egress.is_guarded(&self.host, self.to.port()) && protocols.len() > 1
        {
            protocols.retain(|it| it == H1);
        }
        let permit = match protocols.iter().any(|it| it == H2).then(|| self.http2_permit()) {
            Some(Err(refusal)) if protocols.len() == 1 => return Err(refusal),
            permit => permit.and_then(Result::ok),
        };
        protocols.retain(|it| it != H2 || permit.is_some());
        let socket = self.upstream().await?;
        Ok((config, self.sandbox.outside.secure(socket, &name, protocols).await?, permit))
    }

    pub(super) fn pose_as(&self, name: &str) -> Option<ServerConfig> {
        self.sandbox.terms().signer.as_ref()?.config(name)
    }

    pub(super) async fn accept(&self, hello: Accepted, config: ServerConfig) -> io::Result<Wire> {
        let handshake = StartHandshake::from_parts(hello, self.guest.clone());
        Ok(Wire::secure(handshake.into_stream(Arc::new(config)).await?))
    }
}
