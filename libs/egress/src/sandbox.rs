//! One admitted sandbox. Its task owns those of its connections, so none outlives its release.

use std::{
    io,
    net::{self, SocketAddrV4},
    sync::Arc,
    time::Duration,
};

use berth_api::{mesh::v1::Grant, policy::v1::audit_event::Kind};
use berth_network::Doors;
use bytes::Bytes;
use rustix::net::sockopt::ip_original_dst;
use tokio::{
    net::{TcpListener, TcpStream, UdpSocket},
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
    time::sleep,
};

use crate::{
    audit::{Entry, Ledger},
    channel::News,
    clerk::Clerk,
    connection,
    dial::{Outside, Recent},
    dns,
    names::Names,
    refusal::Refusal,
    share::{Commons, Share},
    socket::Socket,
    terms::Terms,
};

/// After a failure to accept, which may be for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Sandbox {
    pub terms: watch::Sender<Arc<Terms>>,
    pub names: Names,
    pub recent: Recent,
    pub share: Share,
    pub ledger: Ledger,
    pub clerk: Clerk,
    pub outside: Arc<Outside>,
}

impl Sandbox {
    pub fn new(
        key: Bytes,
        grant: Grant,
        outside: &Arc<Outside>,
        commons: &Arc<Commons>,
        clerk: &Clerk,
    ) -> Arc<Self> {
        Arc::new(Self {
            terms: watch::Sender::new(Terms::new(grant, None).into()),
            names: Names::default(),
            recent: Recent::default(),
            share: Share::new(commons),
            clerk: clerk.of(key.clone()),
            ledger: Ledger::new(key),
            outside: outside.clone(),
        })
    }

    pub fn terms(&self) -> Arc<Terms> {
        self.terms.borrow().clone()
    }

    pub fn grant(&self, grant: Grant) {
        let terms = Terms::new(grant, Some(&self.terms()));
        self.terms.send_replace(terms.into());
    }

    /// Waits until the terms, now or after a change, fail `check`.
    pub async fn until_refused(&self, check: impl Fn(&Terms) -> Result<(), Refusal>) -> Refusal {
        let mut changes = self.terms.subscribe();
        loop {
            let terms = changes.borrow_and_update().clone();
            if let Err(refusal) = check(&terms) {
                return refusal;
            }
            drop(terms);
            changes.changed().await.expect("the sender is borrowed");
        }
    }

    pub fn serve(
        self: &Arc<Self>,
        doors: Doors,
        reports: mpsc::Sender<News>,
        released: oneshot::Receiver<()>,
    ) -> io::Result<impl Future<Output = ()> + use<>> {
        let tcp = TcpListener::from_std(net::TcpListener::from(doors.tcp))?;
        let udp = UdpSocket::from_std(net::UdpSocket::from(doors.dns))?;
        let sandbox = self.clone();
        Ok(async move {
            let mut connections = JoinSet::new();
            tokio::select! {
                _ = released => {}
                () = sandbox.ledger.keep_reporting(&reports) => {}
                () = sandbox.accept(tcp, &mut connections) => {}
                () = dns::serve_datagrams(&sandbox, udp) => {}
            }
            connections.shutdown().await;
            sandbox.ledger.report(&reports).await;
        })
    }

    async fn accept(self: &Arc<Self>, door: TcpListener, connections: &mut JoinSet<()>) {
        loop {
            let accepted = tokio::select! {
                accepted = door.accept() => accepted,
                Some(_) = connections.join_next() => continue,
            };
            let Ok((stream, _)) = accepted else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            if let Ok(destination) = ip_original_dst(&stream) {
                self.take(stream, destination, connections);
            }
        }
    }

    fn take(self: &Arc<Self>, stream: TcpStream, to: SocketAddrV4, connections: &mut JoinSet<()>) {
        let Ok(guest) = Socket::new(stream, &self.share) else { return };
        guest.reset_on_close(true);
        match self.share.place() {
            Ok(place) => {
                let sandbox = self.clone();
                connections.spawn(async move {
                    connection::serve(&sandbox, guest, to).await;
                    drop(place);
                });
            }
            Err(why) => {
                let host = self.names.behind(*to.ip(), &self.terms());
                Entry::new(self, Kind::Connection, &host, to.port()).refused(&Refusal::busy(why));
            }
        }
    }
}
