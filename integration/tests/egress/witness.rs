//! Servers that are there to say what reached them.

use std::{
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
    trace_service_server::{TraceService, TraceServiceServer},
};
use prost::Message;
use tokio::{
    io::{self, AsyncWriteExt},
    net::{TcpListener, UdpSocket},
};
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};

/// All the bytes that came.
#[derive(Clone, Default)]
pub struct Heard(Arc<Mutex<Vec<u8>>>);

impl Heard {
    fn add(&self, bytes: &[u8]) {
        self.0.lock().unwrap().extend(bytes);
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into()
    }
}

/// The host's resolver, which knows no name, and does not answer for one that has `silent` in it.
pub struct Resolver {
    pub heard: Heard,
}

impl Resolver {
    pub async fn start() -> Self {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 53)).await.unwrap();
        let heard = Heard::default();
        let queries = heard.clone();
        tokio::spawn(async move {
            let mut packet = [0; 1500];
            while let Ok((length, asker)) = socket.recv_from(&mut packet).await {
                queries.add(&packet[..length]);
                if packet[..length].windows(6).any(|part| part == b"silent") {
                    continue;
                }
                // A response, with NXDOMAIN.
                packet[2..4].copy_from_slice(&[0x81, 0x83]);
                socket.send_to(&packet[..length], asker).await.ok();
            }
        });
        Self { heard }
    }
}

/// Takes the mesh's traces.
#[derive(Clone)]
pub struct Collector {
    pub endpoint: String,
    pub heard: Heard,
}

impl Collector {
    pub fn start() -> Self {
        let incoming = TcpIncoming::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let endpoint = format!("http://{}", incoming.local_addr().unwrap());
        let collector = Self { endpoint, heard: Heard::default() };
        let service = TraceServiceServer::new(collector.clone());
        tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
        collector
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.heard.add(&request.get_ref().encode_to_vec());
        Ok(Response::new(<_>::default()))
    }
}

/// A port at every address. Like many databases it speaks first, with `hello`; then it echoes.
pub struct Echo {
    pub port: u16,
    /// A line for each connection and datagram: `tcp ADDRESS` or `udp`.
    pub heard: Heard,
}

impl Echo {
    pub async fn start() -> Self {
        let (listener, socket) = loop {
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).await.unwrap();
            if let Ok(socket) = UdpSocket::bind(listener.local_addr().unwrap()).await {
                break (listener, socket);
            }
        };
        let echo = Self { port: listener.local_addr().unwrap().port(), heard: Heard::default() };
        let (connections, datagrams) = (echo.heard.clone(), echo.heard.clone());
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                connections.add(format!("tcp {}\n", stream.local_addr().unwrap().ip()).as_bytes());
                tokio::spawn(async move {
                    let (mut reader, mut writer) = stream.split();
                    writer.write_all(b"hello\n").await?;
                    io::copy(&mut reader, &mut writer).await
                });
            }
        });
        tokio::spawn(async move {
            while socket.recv(&mut [0]).await.is_ok() {
                datagrams.add(b"udp\n");
            }
        });
        echo
    }
}
