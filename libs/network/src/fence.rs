//! Which ports of which addresses a machine may dial for a tenant.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr, UdpSocket},
    str::FromStr,
};

use ipnet::{IpNet, Ipv4Net};

use crate::{AddressGuard, GATEWAY};

/// Which addresses may be dialled, whatever a policy says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fence {
    pub allow_private: Vec<IpNet>,
    pub block: Vec<IpNet>,
    pub mesh: Vec<SocketAddr>,
}

impl Fence {
    pub fn parse(allow_private: &[String], block: &[String], mesh: &[String]) -> io::Result<Self> {
        fn parse<T: FromStr>(texts: &[String]) -> io::Result<Vec<T>> {
            let unread = |text| io::Error::other(format!("{text} is not an address"));
            texts.iter().map(|text| text.parse().map_err(|_| unread(text))).collect()
        }
        Ok(Self { allow_private: parse(allow_private)?, block: parse(block)?, mesh: parse(mesh)? })
    }

    /// A refusal finishes the sentence "the address …".
    pub fn check(&self, to: SocketAddr) -> Result<(), &'static str> {
        self.check_given(to, is_own)
    }

    fn check_given(
        &self,
        to: SocketAddr,
        is_own: impl Fn(IpAddr) -> bool,
    ) -> Result<(), &'static str> {
        let address = to.ip().to_canonical();
        let inner = Ipv4Net::new_assert(GATEWAY, 24);
        if !AddressGuard::new(self.allow_private.clone(), self.block.clone()).permits(address)
            || IpNet::V4(inner).contains(&address)
        {
            return Err("is private or blocked");
        }
        let own = is_own(address);
        let reaches = |listener: &SocketAddr| {
            let (at, port) = (listener.ip().to_canonical(), listener.port());
            // What is known by one of this machine's outer addresses may listen on them all.
            let on_all = || at.is_unspecified() || port != 0 && !at.is_loopback() && is_own(at);
            [0, to.port()].contains(&port) && (at == address || own && on_all())
        };
        if self.mesh.iter().any(reaches) {
            Err("is one of the mesh's own")
        } else if own && !self.allow_private.iter().any(|net| net.contains(&address)) {
            Err("is the host's own")
        } else {
            Ok(())
        }
    }
}

/// Asks the kernel's routes, and sends nothing. In doubt, it is ours.
fn is_own(address: IpAddr) -> bool {
    let to = SocketAddr::new(address, 9);
    // Even where any address can be bound, IPv4 finds no route from one that is not ours. IPv6
    // does, but left to choose it reaches an address of ours from that same address.
    let from = if address.is_ipv4() { address } else { std::net::Ipv6Addr::UNSPECIFIED.into() };
    let source = UdpSocket::bind((from, 0)).and_then(|probe| {
        probe.connect(to)?;
        probe.local_addr()
    });
    match source {
        Ok(source) => source.ip() == address,
        Err(error) => !matches!(
            error.kind(),
            ErrorKind::AddrNotAvailable
                | ErrorKind::NetworkUnreachable
                | ErrorKind::HostUnreachable
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> Vec<T> {
        text.split_whitespace().map(|item| item.parse().unwrap()).collect()
    }

    /// Nothing is dialled: the host's addresses are made up too.
    #[test]
    fn the_fence_holds_whatever_the_operator_allows() {
        let own = list::<IpAddr>("127.0.0.1 10.0.0.1 8.8.4.4");
        let mesh = list("10.0.0.1:7000 10.0.0.2:5432 10.0.0.3:0 0.0.0.0:7001");
        let open =
            Fence { allow_private: list("0.0.0.0/0 ::/0"), block: list("10.9.0.0/16"), mesh };
        let closed = Fence::default();
        for (fence, expected, addresses) in [
            (&open, Ok(()), "8.8.8.8:7000 10.0.0.1:80 10.0.0.2:80 10.0.0.4:7001 127.0.0.1:80"),
            (&open, Err("is private or blocked"), "169.254.169.254:80 [::ffff:169.254.169.254]:80"),
            (
                &open,
                Err("is private or blocked"),
                "10.9.1.1:80 198.18.0.1:1 198.18.0.2:80 0.0.0.0:80",
            ),
            (&open, Err("is one of the mesh's own"), "10.0.0.1:7000 127.0.0.1:7000 127.0.0.1:7001"),
            (&open, Err("is one of the mesh's own"), "[::ffff:10.0.0.2]:5432 10.0.0.3:80"),
            (&closed, Ok(()), "8.8.8.8:443"),
            (&closed, Err("is private or blocked"), "10.0.0.4:80 127.0.0.1:80 [::1]:80"),
            (&closed, Err("is the host's own"), "8.8.4.4:443"),
        ] {
            for to in list(addresses) {
                assert_eq!(
                    fence.check_given(to, |address| own.contains(&address)),
                    expected,
                    "{to}"
                );
            }
        }
    }
}
