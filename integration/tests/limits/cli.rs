//! The limits that the `berth` command keeps by itself.

use std::process::{Command, Stdio};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::TcpStream,
    time::timeout,
};

use super::{Capped, queues::QUIET};
use crate::{
    harness::{in_time, programs},
    previews::serve,
};

#[test]
fn dev_takes_32_hosts_4_replicas_and_4_regions() {
    for (flag, most) in [("--hosts", 32), ("--replicas", 4), ("--regions", 4)] {
        for (count, code) in [(most, 0), (most + 1, 2)] {
            // It reads the count before it comes to `--help`, and starts nothing.
            let mut dev = Command::new(programs().berth());
            let output = dev.args(["dev", flag, &count.to_string(), "--help"]).output().unwrap();
            assert_eq!(output.status.code(), Some(code), "{flag} {count}: {output:?}");
        }
    }
}

#[tokio::test]
async fn secret_set_reads_64_kib_between_a_byte_order_mark_and_a_line_end() {
    let tenant = Capped::new().await;
    for (bytes, is_taken) in [(64 << 10, true), ((64 << 10) + 1, false)] {
        let script = format!(r"printf '\357\273\277%0{bytes}d\r\n' 0 | berth secret set long");
        let output = tenant.shell(&script).output().await.unwrap();
        let is_named = String::from_utf8_lossy(&output.stderr).contains("1 to 65536 bytes");
        assert_eq!((output.status.success(), is_named), (is_taken, !is_taken), "{output:?}");
    }
}

#[tokio::test]
#[ignore = "slow: it waits for what must not happen"]
async fn the_forwarded_connection_after_512_waits_for_a_place() {
    let tenant = Capped::with_box().await;
    // It closes its side at once, so a connection keeps its place and no process.
    serve(&tenant, "box", 7, "exec nc -ll -p 7 -e echo served").await;
    let mut berth = tenant.berth();
    berth.args(["port-forward", "box", "0:7"]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut forward = berth.spawn().unwrap();
    let mut printed = BufReader::new(forward.stdout.take().unwrap()).lines();
    let address = in_time("it listens", printed.next_line()).await.unwrap().unwrap();

    let mut open = Vec::new();
    for _ in 0..512 {
        let mut connection = TcpStream::connect(&address).await.unwrap();
        assert_eq!(in_time("it is served", connection.read_u8()).await.unwrap(), b's');
        open.push(connection);
    }
    // The sandbox's own limit, which is the same, would reset it.
    let mut past = TcpStream::connect(&address).await.unwrap();
    timeout(QUIET, past.read_u8()).await.expect_err("there is no place for it");
    open.clear();
    _ = in_time("it gets a place", past.read_u8()).await;
}
