use berth_rules::Host;
use proptest::{collection::vec, prelude::*};

use super::{cuts, damaged, seeded, split};
use crate::{
    fuzz::{CHUNKED, check_sent, read},
    head::HEAD_BYTES,
    line::host_of,
};

#[test]
fn a_request_that_two_servers_could_read_differently_is_refused() {
    let long = format!("A: {}\r\n\r\n", "a".repeat(HEAD_BYTES));
    for rest in [
        "Content-Length: 1\r\nContent-Length: 1\r\n\r\na",
        "Content-Length: +1\r\n\r\na",
        "Content-Length : 1\r\n\r\na",
        "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n",
        "A: b\rHost: other.test\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n10000000000000001\r\na\r\n0\r\n\r\n",
        &long,
    ] {
        let request = format!("POST / HTTP/1.1\r\nHost: api.test\r\n{rest}");
        assert!(read(&[request.as_bytes()]).is_err(), "{request:.200}");
    }
}

#[test]
fn an_authority_is_one_host_or_none() {
    let api = Some(Host::Name("api.test".into()));
    for authority in ["api.test", "API.test.", "api.test:8443", "api.test:"] {
        assert_eq!(host_of(authority), api, "{authority}");
    }
    for authority in ["a@api.test", "api.test:1@b", "api.test,api.test", "ａpi.test", "api.test/"]
    {
        assert_eq!(host_of(authority), None, "{authority}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_chunked_body_is_read_whole(chunks in vec(vec(any::<u8>(), 1..40), 0..5), packets in cuts()) {
        let mut stream = b"PUT / HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n".to_vec();
        for chunk in &chunks {
            stream.extend([format!("{:X}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        }
        stream.extend(b"0\r\n\r\nGET");
        prop_assert_eq!(&read(&split(&stream, &packets)).unwrap()[1], &chunks.concat());
    }

    #[test]
    fn a_request_does_not_depend_on_packets(stream in damaged(CHUNKED.into()), packets in cuts()) {
        prop_assert_eq!(read(&split(&stream, &packets)).ok(), read(&[&stream]).ok());
    }

    #[test]
    fn the_server_reads_what_was_decided(stream in damaged(CHUNKED.into())) {
        let Ok([head, ..]) = read(&[&stream]) else { return Ok(()) };
        check_sent(&head);
    }
}
