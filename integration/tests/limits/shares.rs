//! A sandbox's share of the egress proxy: how much there is, how much it may have at once, and for
//! how long.

use std::{fs, net::SocketAddr, process::Command};

use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::{
    queues::stops_at,
    sealed_and_capped,
    times::{SECOND, lasts},
};
use crate::{
    egress::{sealed::OUTSIDE, site::Site},
    harness::{Shell, eventually},
};

const RULES: [&str; 2] =
    ["host: api.test, ports: [9, 80, 443], paths: [/]", "host: '*.silent.test'"];
const HALF_A_HEAD: &str = r"GET / HTTP/1.1\r\nHost: api.test\r\n";

/// Runs a test in a world where bash is the shell, since one bash can hold any number of connections.
fn with_bash(test: impl AsyncFnOnce(&Site) + Send) {
    sealed_and_capped(async |site| {
        site.equip(|tools| tools.program("/usr/bin/bash")).await;
        site.allow("box", &RULES).await;
        test(site).await;
    });
}

/// Makes a sandbox with a shell, in which `open HOST/PORT TEXT` sends that on a new connection, `$fd`.
async fn caller(site: &Site, id: &str) -> Shell {
    site.start(id, "box").await;
    site.sh(id, "ln -sf /usr/bin/bash /bin/sh").await;
    Shell::start(site, id, r#"open() { exec {fd}<>/dev/tcp/$1; printf "$2" >&$fd; }"#).await
}

async fn repeat(shell: &Shell, count: usize, script: &str) {
    for first in (0..count).step_by(64) {
        let end = count.min(first + 64);
        let said = shell.ask(&format!("for ((n={first}; n<{end}; n++)); do {script}; done")).await;
        assert_eq!(said, "");
    }
}

/// Port 9 drops every new connection's packets while this lasts, since its backlog is full.
async fn deaf_port() -> (TcpListener, TcpStream) {
    let address: SocketAddr = format!("{OUTSIDE}:9").parse().unwrap();
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(address).unwrap();
    (socket.listen(0).unwrap(), TcpStream::connect(address).await.unwrap())
}

#[test]
#[ignore = "slow: it has a mesh of its own, and a thousand connections"]
fn requests_end_at_1024_and_connections_of_http2_at_128() {
    with_bash(async |site| {
        let answer = async |sandbox, options: &str| {
            let options = format!("-o /dev/null -w '%{{http_code}} %{{http_version}}' {options}");
            site.curl(sandbox, &options).await
        };

        let shell = caller(site, "requests").await;
        site.hold("held", true);
        let request = r"open api.test/80 'GET /receipt/held HTTP/1.1\r\nHost: api.test\r\n\r\n'";
        repeat(&shell, 1024, request).await;
        eventually("all are under way", async || site.sent("held") == 1024).await;
        let said = site.curl("requests", "-i http://api.test/past").await;
        assert!(said.contains(" 429 ") && said.contains("1024 requests"), "{said}");

        let shell = caller(site, "http2").await;
        assert_eq!(answer("http2", "http://api.test").await, "200 1.1");
        // The proxy sends its own settings only on a connection that has a place.
        let preface = r"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0";
        let connect = format!("open api.test/80 '{preface}'; read -N1 -u $fd");
        repeat(&shell, 128, &connect).await;
        assert_eq!(answer("http2", "--http2-prior-knowledge http://api.test").await, "429 2");
        assert_eq!(answer("http2", "--http2 https://api.test").await, "200 1.1");
        shell.ask("exec {fd}>&-").await;
        let is_free = async || answer("http2", "--http2 https://api.test").await == "200 2";
        eventually("the last place is free", is_free).await;
    });
}

#[test]
#[ignore = "slow: it waits for what must not happen"]
fn handshakes_dials_and_lookups_wait_past_128_64_and_8() {
    with_bash(async |site| {
        let shell = caller(site, "handshakes").await;
        let stall = format!("open api.test/80 '{HALF_A_HEAD}'");
        repeat(&shell, 127, &stall).await;
        // Sooner than the first of those is given up on.
        assert_eq!(site.curl("handshakes", "-m 20 http://api.test").await, "ok");
        shell.ask(&stall).await;
        let waits =
            async || site.curl("handshakes", "-m 3 http://api.test").await.contains("timed out");
        eventually("the next waits", waits).await;

        let (shell, _deaf) = (caller(site, "dials").await, deaf_port().await);
        repeat(&shell, 65, &format!(r"open api.test/9 '{HALF_A_HEAD}\r\n'")).await;
        let sockets = || fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
        // To port 9, in the state `SYN_SENT`.
        stops_at(64, "dials", async || sockets().matches(":0009 02 ").count()).await;

        let shell = caller(site, "lookups").await;
        repeat(&shell, 9, "open name-$n.silent.test/80 ''").await;
        let is_asked = |n: &u8| site.world.resolver.heard.text().contains(&format!("name-{n}"));
        stops_at(8, "lookups", async || (0..9).filter(is_asked).count()).await;
    });
}

#[test]
#[ignore = "slow: it waits for thirty seconds"]
fn a_handshake_a_head_a_lookup_and_a_dial_get_thirty_seconds() {
    with_bash(async |site| {
        let _deaf = deaf_port().await;
        caller(site, "box").await;
        let stall = async |port: u16, text: &str| {
            let script = format!("exec 3<>/dev/tcp/api.test/{port}; printf '{text}' >&3; cat <&3");
            site.try_sh("box", &script).await.unwrap();
        };
        let fails = async |url: &str, cause: &str| {
            let said = site.curl("box", &format!("-m 300 {url}")).await;
            assert!(said.contains(cause) && said.contains("timed out"), "{said}");
        };
        let limit = 30 * SECOND;
        tokio::join!(
            lasts("a handshake", limit, stall(443, r"\x16\x03\x01\x02\x00\x01")),
            lasts("a head", limit, stall(80, HALF_A_HEAD)),
            lasts("a lookup", limit, fails("http://name.silent.test", "cannot resolve")),
            lasts("a dial", limit, fails("http://api.test:9", "cannot reach")),
        );
    });
}

#[test]
#[ignore = "slow: it starts a mesh of its own"]
fn the_proxy_has_262144_descriptors_or_all_that_its_host_allows() {
    sealed_and_capped(async |site| {
        // It has asked by the time that it serves.
        site.start_with("box", &["host: api.test"]).await;
        assert_eq!(site.curl("box", "http://api.test").await, "ok");
        let asked = Command::new("sh").args(["-c", "ulimit -n 262144; ulimit -Hn"]).output();
        let allowed = String::from_utf8(asked.unwrap().stdout).unwrap();

        let proxy = site.mesh.proxy_of("host-1").unwrap().as_raw_nonzero();
        let limits = fs::read_to_string(format!("/proc/{proxy}/limits")).unwrap();
        let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
        assert_eq!(Vec::from_iter(files.split_whitespace().take(2)), [allowed.trim(); 2]);
    });
}
