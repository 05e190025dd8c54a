use std::net::Ipv4Addr;

use berth_rules::Host;
use proptest::{collection::vec, prelude::*};
use simple_dns::{Packet, RCODE};

use super::{damaged, seeded};
use crate::dns::reply;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 7, 7);

fn query(labels: &[impl AsRef<[u8]>], kind: u16) -> Vec<u8> {
    let mut query = vec![0xab, 0xcd, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in labels.iter().map(AsRef::as_ref) {
        query.push(label.len() as u8);
        query.extend(label);
    }
    [&query[..], &[0], &kind.to_be_bytes(), &[0, 1]].concat()
}

#[test]
fn only_an_allowed_name_has_an_address_and_only_of_ipv4() {
    for (labels, kind, code, answers) in [
        (&["API", "test"][..], 1, RCODE::NoError, 1),
        (&["api", "test"], 28, RCODE::NoError, 0),
        (&["api", "test"], 16, RCODE::NoError, 0),
        (&["api", "test"], 65, RCODE::NoError, 0),
        (&["other", "test"], 1, RCODE::NameError, 0),
        (&["api.test"], 1, RCODE::NameError, 0),
        (&[], 1, RCODE::NameError, 0),
    ] {
        let reply = reply(&query(labels, kind), |name| (name == "api.test").then_some(ADDRESS));
        let reply = Packet::parse(reply.as_ref().unwrap()).unwrap();
        assert_eq!((reply.rcode(), reply.answers.len()), (code, answers), "{labels:?} {kind}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_datagram_gets_a_short_reply_or_none(datagram in prop_oneof![
        vec(any::<u8>(), 0..64),
        damaged(query(&["api", "example", "test"], 1)),
        vec(prop_oneof!["[a-z]{1,63}", "[ -~]{1,9}"], 0..12).prop_map(|labels| query(&labels, 1)),
    ]) {
        let reply = reply(&datagram, |name| {
            assert_eq!(Host::parse(name), Some(Host::Name(name.into())));
            Some(ADDRESS)
        });
        if let Some(reply) = reply {
            prop_assert!(reply.len() <= 512);
            prop_assert_eq!(&reply[..2], &datagram[..2]);
            prop_assert_eq!(crate::dns::reply(&reply, |_| None), None);
        }
    }
}
