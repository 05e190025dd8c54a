//! Loopback ports for servers that have yet to start, or that may restart.

use std::{
    hash::{BuildHasher, RandomState},
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{self, UnixDatagram},
    },
};

/// Below the ports that Linux gives out by itself.
const PORTS: Range<u16> = 10_000..32_000;

/// A TCP port that was free, and that no process can reserve again while this lives.
pub struct Port {
    pub address: SocketAddr,
    _claim: UnixDatagram,
}

impl Port {
    pub fn reserve(address: SocketAddr) -> io::Result<Self> {
        let name = net::SocketAddr::from_abstract_name(format!("berth-port-{address}"))?;
        let claim = UnixDatagram::bind_addr(&name)?;
        TcpListener::bind(address).map(|_| Self { address, _claim: claim })
    }

    pub fn any() -> io::Result<Self> {
        let first = RandomState::new().hash_one(()) as usize % PORTS.len();
        let mut ports = PORTS.cycle().skip(first).take(PORTS.len());
        let found = ports.find_map(|port| Self::reserve((Ipv4Addr::LOCALHOST, port).into()).ok());
        found.ok_or_else(|| io::Error::other("no loopback port is free"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_can_be_served_and_not_reserved_again() {
        let port = Port::any().unwrap();
        assert!(Port::reserve(port.address).is_err());
        TcpListener::bind(port.address).unwrap();
    }
}
