use proptest::{collection::vec, prelude::*};

use super::{cuts, damaged, seeded, split};
use crate::fuzz::{hello, sniff};

const RECORD_HEADER_BYTES: usize = 5;

#[test]
fn what_a_server_could_take_for_http_or_tls_is_not_opaque() {
    for (bytes, expected) in [
        (&b"GET / HTTP/1.1\r\n"[..], "http1"),
        (b"\r\n\r\nget\t/  http/1.0\n", "http1"),
        (b"GET / HTTP/2.0\r\n", "http1"),
        (b"PRI * HTTP/2.0\r\n", "http2"),
        (b"\x15\x03\x03\x00\x02\x01\x5a", "malformed"),
        (b"SSH-2.0-OpenSSH_9.2p1 Debian\r\n", "opaque"),
        (b"\0\0\0\x08\x04\xd2\x16\x2f", "opaque"),
        (b"*1\r\n$4\r\nPING\r\n", "opaque"),
        (b"GET /", "undecided"),
    ] {
        assert_eq!(sniff(&[bytes]), expected, "{}", bytes.escape_ascii());
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_name_is_found_however_a_hello_is_split(records in cuts(), packets in cuts()) {
        let record = |part: &[u8]| [&[22, 3, 1], &(part.len() as u16).to_be_bytes()[..], part].concat();
        let hello = hello();
        let records = split(&hello[RECORD_HEADER_BYTES..], &records);
        let stream = Vec::from_iter(records.into_iter().flat_map(record));
        prop_assert_eq!(sniff(&split(&stream, &packets)), r#"tls Some("api.test")"#);
    }

    #[test]
    fn the_verdict_does_not_depend_on_packets(packets in cuts(), stream in prop_oneof![
        vec(any::<u8>(), 0..32),
        damaged(hello()),
        damaged(b"GET /a HTTP/1.1\r\n".into()),
        damaged(b"PRI * HTTP/2.0\r\n".into()),
    ]) {
        prop_assert_eq!(sniff(&split(&stream, &packets)), sniff(&[&stream]));
    }
}
