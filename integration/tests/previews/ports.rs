//! Plain TCP to a sandbox's ports.

use berth_api::{Reason, limits::MIB};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{serve, serve_hello};
use crate::harness::{Tenant, eventually, in_time, refused};

#[tokio::test]
async fn a_port_carries_bytes_both_ways_and_each_side_closes_by_itself() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    refused(tenant.connect_port("box", 7).await, Reason::PortClosed, "nothing listens on port 7");
    refused(tenant.connect_port("box", 0).await, Reason::InvalidArgument, "port");
    refused(tenant.connect_port("none", 7).await, Reason::NotFound, "none");

    // More than all the windows on the way hold, so each direction must move while the other does.
    serve(&tenant, "box", 7, "exec nc -ll -p 7 -e cat").await;
    let sent = Vec::from_iter((0..24 * MIB).map(|index| (index % 251) as u8));
    let (mut reader, mut writer) = tokio::io::split(tenant.connect_port("box", 7).await.unwrap());
    let mut echoed = Vec::new();
    let send = async { writer.write_all(&sent).await.and(writer.shutdown().await) };
    in_time("the echo", async { tokio::try_join!(send, reader.read_to_end(&mut echoed)) })
        .await
        .unwrap();
    assert!(echoed == sent, "{} bytes came back", echoed.len());

    serve(&tenant, "box", 8, "exec nc -ll -p 8 -e wc -c").await;
    let (mut port, mut count) = (tenant.connect_port("box", 8).await.unwrap(), String::new());
    port.write_all(b"12345").await.and(port.shutdown().await).unwrap();
    in_time("the count", port.read_to_string(&mut count)).await.unwrap();
    assert_eq!(count, "5\n");

    let mut left = tenant.connect_port("box", 7).await.unwrap();
    left.write_u8(1).await.and(left.read_u8().await).unwrap();
    drop(left);
    let is_closed = async || tenant.sh("box", "pidof cat || true").await.is_empty();
    eventually("a caller that goes away closes its connection", is_closed).await;

    serve_hello(&tenant, "127.0.0.1", 80).await;
    let mut open = tenant.connect_port("box", 7).await.unwrap();
    tenant.pause_sandbox("box").await.unwrap();
    let cut = in_time("the pause cuts it", open.read_u8()).await.unwrap_err();
    assert!(cut.to_string().contains("was paused"), "{cut}");
    let (mut woken, mut page) = (tenant.connect_port("box", 80).await.unwrap(), String::new());
    woken.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
    in_time("the page", woken.read_to_string(&mut page)).await.unwrap();
    assert!(page.ends_with("hello\n"), "{page}");
}
