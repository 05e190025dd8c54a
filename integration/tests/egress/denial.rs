//! What rules let through, and what they do not.

use berth_api::policy::v1::audit_event::{Kind, Verdict};
use tokio::net::UdpSocket;

use super::{
    OPEN, VERSIONS, mentions,
    sealed::{BLOCKED, OUTSIDE, PRIVATE, sealed},
    site::Site,
    witness::Echo,
};
use crate::harness::eventually;

const UNKNOWN: &str = "Could not resolve host";

/// What comes back from a plain TCP port.
async fn talk(site: &Site, address: &str, port: u16) -> String {
    site.sh("box", &format!("echo hi | timeout 50 nc {address} {port} 2>/dev/null || true")).await
}

#[test]
fn nothing_goes_out_with_no_policy_and_a_range_opens_only_its_tcp_port() {
    sealed(async |site| {
        let (Echo { port, heard }, other) = (Echo::start().await, Echo::start().await);
        site.start("box", "").await;
        let only_tcp_may_go = async || {
            let others = format!(
                "curl -s -m 1 tftp://{OUTSIDE}:{port}/x && echo udp &
                 ping -c 1 -W 1 {OUTSIDE} >/dev/null && echo icmp &
                 nslookup -type=a unasked.test {OUTSIDE} >/dev/null && echo dns &
                 curl -s -m 50 'http://[2001:db8::10]/' && echo ipv6 &
                 wait"
            );
            assert_eq!(site.sh("box", &others).await, "");
            assert!(!site.world.resolver.heard.text().contains("unasked"));
        };
        only_tcp_may_go().await;
        assert_eq!(talk(site, OUTSIDE, port).await, "");
        mentions(&site.curl("box", "https://open.test/shut").await, &[UNKNOWN]);
        let answer = site.curl("box", &format!("http://{OUTSIDE}/shut")).await;
        mentions(&answer, &["egress denied", "no policy"]);
        assert_eq!((heard.text(), site.mock.seen("/shut")), (String::new(), Vec::new()));

        site.allow("range", &[&format!("cidr: 192.0.2.0/24, ports: [{port}]")]).await;
        site.rebind("box", "range").await;
        assert_eq!(talk(site, OUTSIDE, port).await, "hello\nhi");
        for (address, port) in [(OUTSIDE, other.port), (BLOCKED, port), (PRIVATE, port)] {
            assert_eq!(talk(site, address, port).await, "", "{address}:{port}");
        }
        only_tcp_may_go().await;
        site.rebind("box", "").await;
        assert_eq!(talk(site, OUTSIDE, port).await, "");
        assert_eq!((heard.text(), other.heard.text()), (format!("tcp {OUTSIDE}\n"), String::new()));

        // A datagram would have been heard.
        let socket = UdpSocket::bind((OUTSIDE, 0)).await.unwrap();
        socket.send_to(b"x", (OUTSIDE, port)).await.unwrap();
        eventually("it is heard", async || heard.text().ends_with("udp\n")).await;
    });
}

#[test]
fn rules_allow_what_they_name_and_a_denial_says_why() {
    sealed(async |site| {
        let echo = Echo::start().await;
        let rules = [
            OPEN,
            "host: '*.wild.test'",
            "preset: pypi",
            "host: api.test, ports: [8443, 80], methods: [GET], paths: [/v1]",
            &format!("host: git.test, ports: [{}]", echo.port),
            "host: blocked.test",
            "host: mapped.test",
            "host: private.test",
            "host: loopback.test",
            "cidr: 0.0.0.0/0, ports: [80]",
        ];
        site.start_with("box", &rules).await;
        names_are_looked_up_only_if_allowed(site).await;
        ports_methods_and_paths_narrow_a_rule(site).await;
        private_and_blocked_addresses_are_refused(site).await;
        one_name_is_no_cover_for_another(site).await;
        assert_eq!(talk(site, "git.test", echo.port).await, "hello\nhi");
        assert_eq!(site.mock.seen("/refused"), []);
    });
}

async fn names_are_looked_up_only_if_allowed(site: &Site) {
    let urls = "https://open.test/ http://OPEN.test/ https://a.b.wild.test/ https://pypi.org/";
    assert_eq!(site.curl("box", urls).await, "ok\nok\nok\nok");
    // The certificate is the server's own.
    mentions(
        &site.curl("box", "-v https://open.test/").await,
        &["issuer: CN=The mock's authority"],
    );

    for name in ["wild.test", "other.test", "smuggled.open.test", "open.test.smuggled.test"] {
        mentions(&site.curl("box", &format!("https://{name}/refused")).await, &[UNKNOWN]);
    }
    // A resolver that said nothing would make each lookup wait for seconds.
    mentions(&site.sh("box", "nslookup -type=a smuggled.test || true").await, &["NXDOMAIN"]);
    let event = site.audited("box", |event| event.target == "smuggled.open.test").await;
    assert_eq!((event.kind(), event.verdict()), (Kind::Lookup, Verdict::Denied));

    let answer = site.curl("box", "http://nowhere.wild.test/").await;
    mentions(&answer, &["egress failed", "cannot resolve nowhere.wild.test"]);
    let asked = site.world.resolver.heard.text();
    assert!(asked.contains("nowhere") && !asked.contains("smuggled"), "{asked:?}");
}

async fn ports_methods_and_paths_narrow_a_rule(site: &Site) {
    for version in VERSIONS {
        let curl = async |arguments| site.curl("box", &format!("{version} {arguments}")).await;
        assert_eq!(curl("https://api.test:8443/v1/x http://api.test/v1").await, "ok\nok");
        for (arguments, why) in [
            ("-d x https://api.test:8443/v1/refused", "has the methods GET"),
            ("-T /bin/busybox https://api.test:8443/v1/refused", "has the methods GET"),
            ("https://api.test:8443/v10/refused", "has the paths /v1"),
            ("http://api.test/refused", "has the paths /v1"),
            ("--path-as-is https://api.test:8443/v1/../refused", "having .. in it"),
            ("https://api.test:8443/v1/%2e%2e/refused", "having .. in it"),
            ("https://api.test/v1/refused", "has the ports 8443, 80"),
            ("http://open.test:8443/refused", "has the ports 80, 443"),
        ] {
            let answer = site.curl("box", &format!("{version} -i {arguments}")).await;
            mentions(&answer, &[" 403", "x-berth-egress: denied", "berth: egress denied", why]);
        }
    }
}

async fn private_and_blocked_addresses_are_refused(site: &Site) {
    assert_eq!(site.curl("box", &format!("http://{OUTSIDE}/")).await, "ok");
    let names = ["blocked.test", "mapped.test", "private.test", "loopback.test"];
    let spellings = [BLOCKED, PRIVATE, "3221226050", "0xc0000242", "[::ffff:192.0.2.66]"];
    for host in names.iter().chain(&spellings) {
        let answer = site.curl("box", &format!("http://{host}/refused")).await;
        mentions(&answer, &["egress denied", "is private or blocked"]);
    }
    mentions(&site.curl("box", "-k https://blocked.test/refused").await, &["access denied"]);
    let event = site.audited("box", |it| it.target == "blocked.test" && it.port == 443).await;
    assert_eq!(event.verdict(), Verdict::Denied);
}

async fn one_name_is_no_cover_for_another(site: &Site) {
    for arguments in [
        "--http1.1 -H 'Host: other.test' https://api.test:8443/v1/refused",
        "--http2 -H 'Host: other.test' https://api.test:8443/v1/refused",
        "-H 'Host: other.test' http://open.test/refused",
        "--http2-prior-knowledge -H 'Host: other.test' http://open.test/refused",
        "--proxy http://open.test:80 http://other.test/refused",
    ] {
        mentions(&site.curl("box", arguments).await, &["egress denied", "other.test"]);
    }
    let by_sni = "--connect-to other.test:443:open.test:443 https://other.test/refused";
    mentions(&site.curl("box", by_sni).await, &["access denied"]);
}
