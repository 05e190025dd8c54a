use proptest::prelude::*;

use super::{egress, host, seeded};
use crate::{Host, presets};

const NAME: &str = "([a-c]{1,2}\\.){0,2}[a-c]{1,2}";

#[test]
fn every_spelling_of_an_address_is_that_address() {
    for text in ["192.0.2.1.", "3221225985", "0xc0.0.0x2.1", "0300.0.513", "[::ffff:c000:201]"] {
        assert_eq!(host(text), host("192.0.2.1"), "{text}");
        assert!(egress("host: '*'").lookup(&host(text)).is_err());
    }
}

#[test]
fn what_is_not_a_name_is_no_host() {
    let (label, name) = ("a".repeat(64), "a.".repeat(127) + "a");
    for text in ["", ".", "a..b", ".a", "a b", "a/b", "a@b", "a:1", "a%2eb", "a\0", &label, &name] {
        assert_eq!(Host::parse(text), None, "{text:?}");
    }
    assert_eq!(host("Bücher.test."), host("xn--bcher-kva.test"));
}

#[test]
fn every_preset_allows_its_own_hosts_alone() {
    assert!(presets().contains_key("pypi"));
    for (name, hosts) in presets() {
        let egress = egress(&format!("preset: {name}"));
        for own in hosts.iter().map(|own| own.replace('*', "any")) {
            assert!(egress.connection(&host(&own), 443).is_ok(), "{own}");
            assert!(egress.lookup(&host(&format!("{own}.example.test"))).is_err(), "{own}");
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn names_match_by_whole_labels(rule in NAME, front in "[a-c.]{0,3}", other in NAME) {
        let labels = |name: &str| Vec::from_iter(name.split('.').map(String::from));
        for asked in [other, format!("{front}{rule}")] {
            let Some(parsed) = Host::parse(&asked.to_uppercase()) else { continue };
            let allows = |pattern: &str| egress(&format!("host: '{pattern}'")).lookup(&parsed).is_ok();
            prop_assert_eq!(allows(&rule), asked == rule);
            let below = asked != rule && labels(&asked).ends_with(&labels(&rule));
            prop_assert_eq!(allows(&format!("*.{rule}")), below);
        }
    }

    #[test]
    fn a_name_has_one_spelling(text in "[aZ0x1._ü。%: -]{0,8}") {
        if let Some(Host::Name(name)) = Host::parse(&text) {
            prop_assert_eq!(Host::parse(&name), Some(Host::Name(name)));
        }
    }
}
