//! References and the guard, as data. Nothing here opens a connection.

use super::*;
use crate::registry::{reference::Reference, transport::Resolver};

pub fn guard(allow_private: &str, block: &str) -> AddressGuard {
    let nets = |list: &str| list.split_whitespace().map(|net| net.parse().unwrap()).collect();
    AddressGuard::new(nets(allow_private), nets(block))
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
