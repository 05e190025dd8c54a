//! Turns a connection away, in the most telling way that its protocol has.

use std::io::{self, ErrorKind};

use berth_rules::Host;
use rustls::server::Accepted;
use tokio::io::AsyncWriteExt;

use super::{
    Connection, Course,
    inspect::{H1, H2, offered},
};
use crate::{
    audit::Entry, dial::within_patience, greeting::Greeting, head::Request, http1, http2,
    refusal::Refusal, wire::Wire,
};

/// A fatal `access_denied`.
const TLS_ALERT: &[u8] = &[21, 3, 3, 0, 2, 2, 49];

impl<'a> Connection<'a> {
    pub(super) async fn refuse(
        &mut self,
        greeting: Greeting,
        refusal: Refusal,
    ) -> io::Result<Course<'a>> {
        self.dialled = None;
        let entry = self.entry();
        entry.refused(&refusal);
        let answer = async {
            match greeting {
                Greeting::Tls(hello, _) => self.refuse_tls(*hello, &refusal, &entry).await,
                Greeting::Http1(guest, request) => {
                    answer(guest, Some(*request), &refusal, &entry).await
                }
                Greeting::BadRequest(guest, _) => answer(guest, None, &refusal, &entry).await,
                Greeting::Http2(guest) => {
                    http2::refuse_all(&self.sandbox.share, guest, &refusal, &entry).await
                }
                Greeting::Other(..) | Greeting::Malformed(_) => {
                    Err(ErrorKind::ConnectionRefused.into())
                }
            }
        };
        within_patience(answer).await.map(|()| Course::Over)
    }

    async fn refuse_tls(
        &self,
        hello: Accepted,
        refusal: &Refusal,
        entry: &Entry<'_>,
    ) -> io::Result<()> {
        let expected = match (hello.client_hello().server_name(), &self.host) {
            (Some(name), _) => self.pose_as(name),
            (None, Host::Name(name)) => self.pose_as(name),
            (None, Host::Address(_)) => None,
        };
        let Some(mut config) = expected else {
            return match refusal.denied {
                true => self.guest.clone().write_all(TLS_ALERT).await,
                false => Err(ErrorKind::ConnectionRefused.into()),
            };
        };
        let offered = offered(&hello);
        let chosen = [H1, H2].into_iter().find(|version| offered.iter().any(|it| it == version));
        config.alpn_protocols.extend(chosen.map(Vec::from));
        let mut guest = self.accept(hello, config).await?;
        if chosen == Some(H2) {
            return http2::refuse_all(&self.sandbox.share, guest, refusal, entry).await;
        }
        let request = http1::read_request(&mut guest.reader).await?.ok();
        answer(guest, request, refusal, entry).await
    }
}

async fn answer(
    mut guest: Wire,
    request: Option<Request>,
    refusal: &Refusal,
    entry: &Entry<'_>,
) -> io::Result<()> {
    if let Some(request) = &request {
        entry.is_request(request.method.as_str(), &request.path);
    }
    http1::refuse(&mut guest.writer, request.as_ref(), refusal, entry).await?;
    guest.writer.close().await
}
