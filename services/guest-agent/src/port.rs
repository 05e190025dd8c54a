//! `PortService`: TCP connections to the sandbox's own loopback.
//!
//! Each direction ends by itself and neither waits for the other. The call ends when both have, and
//! a caller that goes away closes the socket.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use berth_api::{
    Fault, Reason,
    port::v1::{ConnectPortRequest, ConnectPortResponse, port_service_server::PortService},
};
use bytes::{Buf, Bytes, BytesMut};
use futures::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use rustix::{
    io::Errno,
    net::{self, AddressFamily, Shutdown, SocketFlags, SocketType},
};
use tokio::{sync::Semaphore, task::JoinSet, time::timeout};
use tonic::{Request, Response, Status, Streaming};

use crate::source::Tcp;

/// A quarter of the calls that a host lets in, so that commands and files always have room.
const CONNECTIONS: usize = 512;
/// On loopback, only a listener whose backlog is full takes any time.
const CONNECT_WAIT: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 64 << 10;

pub struct Ports {
    places: Arc<Semaphore>,
}

impl Default for Ports {
    fn default() -> Self {
        Self { places: Arc::new(Semaphore::new(CONNECTIONS)) }
    }
}

#[tonic::async_trait]
impl PortService for Ports {
    type ConnectPortStream = BoxStream<'static, Result<ConnectPortResponse, Status>>;

    async fn connect_port(
        &self,
        request: Request<Streaming<ConnectPortRequest>>,
    ) -> Result<Response<Self::ConnectPortStream>, Status> {
        let mut rest = request.into_inner().map_err(Fault::from);
        let first = rest.try_next().await?.unwrap_or_default();
        let port = u16::try_from(first.port).ok().filter(|&port| port != 0);
        let port = port.ok_or_else(|| Fault::invalid("port", "must be from 1 to 65535"))?;
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            let problem = format!("a sandbox may have {CONNECTIONS} connections to its ports");
            Reason::LimitExceeded.because(problem)
        })?;
        let socket = Arc::new(connect(port).await?);

        // A task, since the answer is not polled while the caller is slow to read it.
        let mut sending = JoinSet::new();
        let input = stream::iter([Ok(first)]).chain(rest).map_ok(|message| message.data);
        sending.spawn(send(socket.clone(), port, input));
        let answers = stream::try_unfold((socket, sending, place, false), move |open| async move {
            let (socket, mut sending, place, finished) = open;
            if finished {
                let sent = sending.join_next().await.and_then(Result::ok);
                return sent.unwrap_or(Ok(())).map(|()| None);
            }
            let data = receive(&socket).await.map_err(|error| broken(port, &error))?;
            let finish = data.is_empty();
            Ok(Some((ConnectPortResponse { data, finish }, (socket, sending, place, finish))))
        });
        let connected = stream::iter([Ok(ConnectPortResponse::default())]);
        Ok(Response::new(connected.chain(answers).map_err(Status::from).boxed()))
    }
}

async fn connect(port: u16) -> Result<Tcp, Fault> {
    for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
        let Ok(result) = timeout(CONNECT_WAIT, dial((address, port).into())).await else {
            let problem = format!("what listens on port {port} accepts no more connections");
            return Err(Reason::PortClosed.because(problem));
        };
        match result {
            Ok(socket) => return Ok(socket),
            Err(error) if address.is_ipv6() || error.kind() == ErrorKind::ConnectionRefused => {}
            Err(error) => return Err(broken(port, &error)),
        }
    }
    Err(Reason::PortClosed.because(format!("nothing listens on port {port} in the sandbox")))
}

/// Not Tokio's own `connect`, which polls the socket before it is a `Source`.
async fn dial(address: SocketAddr) -> io::Result<Tcp> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
    match net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => {}
        Err(error) => return Err(error.into()),
    }
    let socket = Tcp::new(socket.into())?;
    socket.writable().await?;
    socket.take_error()?.map_or(Ok(()), Err)?;
    // A socket that happens to be given the very port that it dials connects to itself.
    if socket.local_addr()? == address {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    socket.set_nodelay(true)?;
    Ok(socket)
}

async fn send(
    socket: Arc<Tcp>,
    port: u16,
    mut input: impl Stream<Item = Result<Bytes, Fault>> + Unpin,
) -> Result<(), Fault> {
    let sent = async {
        while let Some(data) = input.try_next().await? {
            write(&socket, data).await.map_err(|error| broken(port, &error))?;
        }
        Ok(())
    };
    let sent = sent.await;
    // This fails only on a connection that is over.
    let _ = net::shutdown(&*socket, if sent.is_ok() { Shutdown::Write } else { Shutdown::Both });
    sent
}

async fn write(socket: &Tcp, mut data: Bytes) -> io::Result<()> {
    while !data.is_empty() {
        socket.writable().await?;
        match socket.try_write(&data) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            written => data.advance(written?),
        }
    }
    Ok(())
}

/// The next bytes, or none at the end. It waits for an event only after a read has found nothing,
/// since gVisor has none for an end of input that came together with the last bytes.
async fn receive(socket: &Tcp) -> io::Result<Bytes> {
    loop {
        socket.readable().await?;
        let mut data = BytesMut::with_capacity(READ_BYTES);
        match socket.try_read_buf(&mut data) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            read => return read.map(|_| data.freeze()),
        }
    }
}

fn broken(port: u16, error: &io::Error) -> Fault {
    Reason::PortClosed.because(format!("the connection to port {port} failed: {error}"))
}
