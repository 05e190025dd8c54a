//! A sandbox's side: sockets in a guest's namespace.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use berth_api::{mesh::v1::Grant, policy::v1::AuditEvent};
use berth_egress::Admission;
use berth_network::{GATEWAY, Network};
use berth_rules::Document;
use berth_sys::namespace;
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs::default_provider};
use simple_dns::{CLASS, Name, Packet, Question, RCODE, TYPE, rdata::RData};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio_rustls::{TlsConnector, client::TlsStream};
use uuid::Uuid;

use crate::world::{Authority, Server, World};

pub const SECRET: &str = "sk-first-0123456789";
pub const INJECT: &str = r#"inject: { header: Authorization, value: "Bearer {secret:token}" }"#;

pub struct Guest<'a> {
    world: &'a World,
    key: Uuid,
    network: Network,
    pub admission: Option<Admission>,
}

pub fn query(name: &str) -> Vec<u8> {
    let mut query = Packet::new_query(7);
    let name = Name::new_unchecked(name);
    query.questions.push(Question::new(name, TYPE::A.into(), CLASS::IN.into(), false));
    query.build_bytes_vec().unwrap()
}

pub fn answer(reply: &[u8]) -> Option<Ipv4Addr> {
    let reply = Packet::parse(reply).unwrap();
    match (reply.rcode(), reply.answers.first().map(|record| &record.rdata)) {
        (RCODE::NoError, Some(RData::A(record))) => Some(record.address.into()),
        (RCODE::NameError, None) => None,
        _ => panic!("{reply:?}"),
    }
}

pub async fn secure(
    stream: TcpStream,
    name: &str,
    protocol: &str,
    trusted: &Authority,
) -> io::Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.der().clone()).unwrap();
    let mut config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    TlsConnector::from(Arc::new(config)).connect(name.to_owned().try_into().unwrap(), stream).await
}

impl<'a> Guest<'a> {
    /// It has no policy.
    pub fn admitted(world: &'a World) -> Self {
        let (key, network) = (Uuid::new_v4(), Network::create().unwrap());
        let admission = Some(world.proxy.admit(key, network.gate.open_doors().unwrap()));
        Self { world, key, network, admission }
    }

    pub async fn new(world: &'a World, rules: &str) -> Self {
        let guest = Self::admitted(world);
        guest.grant(rules, Some(SECRET)).await;
        guest
    }

    /// It may reach api.test, with the secret.
    pub async fn injected(world: &'a World) -> Self {
        Self::new(world, &format!("{{ host: api.test, {INJECT} }}")).await
    }

    pub async fn grant(&self, rules: &str, token: Option<&'static str>) {
        let document = Document::parse(format!("name: test\negress: [{rules}]").as_bytes());
        let issuer = &self.world.tenant[1];
        let grant = Grant {
            policy_id: "test".into(),
            policy_version: 1,
            egress: document.unwrap().policy.egress,
            secrets: token.into_iter().map(|value| ("token".into(), value.into())).collect(),
            issuer_certificate: issuer.der().to_vec().into(),
            issuer_key: issuer.key().serialize_der().into(),
            ..Grant::default()
        };
        self.admission.as_ref().unwrap().grant(grant).await;
    }

    pub fn resolver(&self) -> UdpSocket {
        let bind = || std::net::UdpSocket::bind("0.0.0.0:0");
        let socket = namespace::in_network(self.network.guest(), bind).unwrap();
        socket.connect((GATEWAY, 53)).unwrap();
        socket.set_nonblocking(true).unwrap();
        UdpSocket::from_std(socket).unwrap()
    }

    pub async fn look_up(&self, name: &str) -> Option<Ipv4Addr> {
        let (socket, mut reply) = (self.resolver(), Vec::new());
        socket.send(&query(name)).await.unwrap();
        reply.reserve(512);
        socket.recv_buf(&mut reply).await.unwrap();
        answer(&reply)
    }

    pub async fn dial(&self, to: impl Into<SocketAddr>) -> io::Result<TcpStream> {
        let socket = namespace::in_network(self.network.guest(), TcpSocket::new_v4).unwrap();
        socket.set_nodelay(true)?;
        socket.connect(to.into()).await
    }

    pub async fn connect(&self, host: &str, port: u16) -> TcpStream {
        let address = match host.parse() {
            Ok(address) => address,
            Err(_) => self.look_up(host).await.unwrap(),
        };
        self.dial((address, port)).await.unwrap()
    }

    /// It trusts the tenant's root alone, so this succeeds only if the proxy opens it.
    pub async fn opened(&self, host: &str, protocol: &str) -> TlsStream<TcpStream> {
        secure(self.connect(host, 443).await, host, protocol, &self.world.tenant[0]).await.unwrap()
    }

    /// Both ends of an opened connection to api.test.
    pub async fn pair(
        &self,
        server: &Server,
        protocol: &str,
    ) -> (TlsStream<TcpStream>, tokio_rustls::server::TlsStream<TcpStream>) {
        tokio::join!(self.opened("api.test", protocol), server.secure())
    }

    /// Waits until its events pass `check`.
    pub async fn events(&self, check: impl Fn(&[AuditEvent]) -> bool) -> Vec<AuditEvent> {
        let mut log = self.world.events.clone();
        loop {
            let all = log.borrow_and_update().clone();
            let own = all.into_iter().filter(|(key, _)| *key == self.key);
            let own = Vec::from_iter(own.map(|(_, event)| event));
            if check(&own) {
                return own;
            }
            println!("the last event is {:?}", own.last());
            log.changed().await.unwrap();
        }
    }

    pub async fn event(&self, wanted: impl Fn(&AuditEvent) -> bool) -> AuditEvent {
        let events = self.events(|events| events.iter().any(&wanted)).await;
        events.into_iter().find(wanted).unwrap()
    }
}
