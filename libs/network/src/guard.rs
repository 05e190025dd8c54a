//! Which addresses a host may dial for a tenant.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::{Arc, LazyLock},
};

use ipnet::IpNet;

/// The clouds' metadata services, and the unspecified addresses, which reach this host.
static FORBIDDEN: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    nets(
        "169.254.0.0/16 168.63.129.16/32 100.100.100.200/32 192.0.0.192/32
         fd00:ec2::254/128 fd00:ec2::23/128 fd20:ce::254/128 fd00:c1::a9fe:a9fe/128
         0.0.0.0/32 ::/128",
    )
});

/// IANA's special-purpose ranges, multicast, and all of IPv6 that is outside 2000::/3.
static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    nets(
        "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
         192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24
         224.0.0.0/3 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20",
    )
});

fn nets(list: &str) -> Vec<IpNet> {
    list.split_whitespace().map(|net| net.parse().expect("the tables are well formed")).collect()
}

/// Permits public addresses, and private ones that the operator allows.
#[derive(Clone, Debug)]
pub struct AddressGuard {
    allow_private: Arc<[IpNet]>,
    block: Arc<[IpNet]>,
}

impl AddressGuard {
    /// `block` and the metadata addresses are refused even within `allow_private`.
    pub fn new(allow_private: Vec<IpNet>, block: Vec<IpNet>) -> Self {
        Self { allow_private: allow_private.into(), block: block.into() }
    }

    pub fn permits(&self, address: IpAddr) -> bool {
        let within =
            |nets: &[IpNet], address: IpAddr| nets.iter().any(|net| net.contains(&address));
        let address = address.to_canonical();
        let (other_spelling, destination) = match address {
            IpAddr::V4(v4) => (Some(v4.to_ipv6_mapped().into()), address),
            IpAddr::V6(v6) => {
                let v4 = embedded(v6).map(IpAddr::V4);
                // On a host with only IPv6, this is how public IPv4 is reached.
                let nat64 = v6.segments().starts_with(&[0x64, 0xff9b, 0, 0, 0, 0]);
                (v4, v4.filter(|_| nat64).unwrap_or(address))
            }
        };
        let refused = |address| within(&FORBIDDEN, address) || within(&self.block, address);
        !refused(address)
            && !other_spelling.is_some_and(refused)
            && (!within(&PRIVATE, destination) || within(&self.allow_private, destination))
    }
}

/// The IPv4 address to which a translator or tunnel would take `address`.
fn embedded(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let bits = address.to_bits();
    let v4 = match address.segments() {
        // 6to4 and Teredo.
        [0x2002, ..] => bits >> 80,
        [0x2001, 0, ..] => !bits,
        // IPv4-compatible, SIIT, NAT64 and ISATAP.
        [0, 0, 0, 0, 0 | 0xffff, 0, ..] | [0x64, 0xff9b, ..] | [.., 0 | 0x200, 0x5efe, _, _] => {
            bits
        }
        _ => return None,
    };
    Some(Ipv4Addr::from_bits(v4 as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guard(allow_private: &str, block: &str) -> AddressGuard {
        let nets = |list: &str| list.split_whitespace().map(|net| net.parse().unwrap()).collect();
        AddressGuard::new(nets(allow_private), nets(block))
    }

    #[track_caller]
    fn assert_permits(guard: &AddressGuard, expected: bool, addresses: &str) {
        for address in addresses.split_whitespace() {
            assert_eq!(guard.permits(address.parse().unwrap()), expected, "{address}");
        }
    }

    #[test]
    fn private_addresses_need_allowing() {
        let private =
            "127.0.0.1 10.1.2.3 172.31.0.1 192.168.0.1 100.64.0.1 224.0.0.1 255.255.255.255
                   ::1 fd12::1 fe80::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::";
        assert_permits(&guard("", ""), true, "8.8.8.8 172.32.0.1 2606:4700::1 64:ff9b::8.8.8.8");
        assert_permits(&guard("", ""), false, private);
        assert_permits(&guard("0.0.0.0/0 ::/0", ""), true, private);
        assert_permits(&guard("10.0.0.0/8", ""), false, "127.0.0.1 192.168.0.1");
    }

    #[test]
    fn metadata_and_blocked_addresses_are_refused_in_every_spelling() {
        let guard = guard("0.0.0.0/0 ::/0", "8.8.8.0/24 ::ffff:10.0.0.9/128");
        let refused = "169.254.169.254 169.254.170.2 168.63.129.16 100.100.100.200 192.0.0.192
        fd00:ec2::254 fd00:ec2::23 fd20:ce::254 fd00:c1::a9fe:a9fe 0.0.0.0 ::
        ::ffff:169.254.169.254 ::169.254.169.254 ::ffff:0:169.254.169.254 64:ff9b::168.63.129.16
        2002:a9fe:a9fe:: 2001::5601:5601 fe80::5efe:169.254.169.254
        8.8.8.8 ::ffff:8.8.8.8 64:ff9b::8.8.8.8 10.0.0.9";
        assert_permits(&guard, false, refused);
    }
}
