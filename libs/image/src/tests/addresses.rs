//! References and the guard, as data. Nothing here opens a connection.

use super::*;
use crate::registry::{reference::Reference, transport::Resolver};

pub fn guard(allow_private: &str, block: &str) -> AddressGuard {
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
    let private = "127.0.0.1 10.1.2.3 172.31.0.1 192.168.0.1 100.64.0.1 224.0.0.1 255.255.255.255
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

#[test]
fn plain_http_reaches_only_loopback() {
    let resolver = Resolver { guard: guard("127.0.0.0/8 10.0.0.0/8", ""), plain: true };
    let addresses = ["10.0.0.1", "8.8.8.8", "127.0.0.1"].map(|address| address.parse().unwrap());
    assert_eq!(resolver.filter("name", addresses.into()).unwrap(), addresses[2..]);
    assert_fails!(resolver.filter("name", addresses[..2].into()), Denied, "without HTTPS");
}

#[test]
fn references_read_as_docker_reads_them() {
    let digest = Digest::of(b"");
    for (text, expected) in [
        ("debian", "registry-1.docker.io library/debian latest"),
        ("docker.io/team/base:1.2", "registry-1.docker.io team/base 1.2"),
        ("localhost/a", "localhost a latest"),
        ("[::1]:5000/a/b:c", "[::1]:5000 a/b c"),
        (&format!("r.test:8443/a:tag@{digest}"), &format!("r.test:8443 a {digest}")),
    ] {
        let Reference { host, repository, version, .. } = Reference::parse(text).unwrap();
        assert_eq!(format!("{host} {repository} {version}"), expected);
    }
    for text in
        ["", "Debian", "a b", "a/../b", "https://r.test/a", "r.test:99999/a", "[x]/a", "a@sha256:0"]
    {
        assert_fails!(Reference::parse(text), BadReference, "is not");
    }
    let with_password = Reference::parse("user:hunter2@r.test/a").unwrap_err();
    assert!(!with_password.to_string().contains("hunter2"));
}
