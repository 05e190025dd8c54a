//! What visitors, who need no key, may take of a gateway.

use std::{pin::pin, time::Duration};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::Capped;
use crate::harness::{Mesh, in_time};

#[tokio::test]
#[ignore = "slow: it has a mesh of its own, and ten thousand connections"]
async fn the_visitor_after_ten_thousand_waits_for_a_place() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let tenant = Capped::on(&Mesh::with(&[])).await;
    let address = tenant.mesh.dev.manifest.previews["gateway"];
    let connect = async || TcpStream::connect(address).await.unwrap();
    let visit = async || {
        let mut visitor = connect().await;
        visitor.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
        visitor.read_u8().await.unwrap();
    };

    let mut silent = Vec::new();
    for count in 1..=10_000 {
        // An answer shows that all before it were accepted, so the backlog never fills.
        if count % 100 == 0 {
            let answered = timeout(Duration::from_secs(30), visit()).await;
            answered.expect("a visitor within the limit needs no idle one to be closed");
        }
        silent.push(connect().await);
    }
    let mut past = pin!(visit());
    timeout(Duration::from_secs(1), &mut past).await.expect_err("there is no place for it");
    silent.pop();
    in_time("it gets the place", past).await;
}
