use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::User;
use crate::harness::{eventually, in_time};

#[tokio::test]
async fn a_preview_and_a_forwarded_port_reach_a_server_in_a_sandbox() {
    let user = User::with_box().await;
    let mut forward = user.tenant.berth();
    forward.args(["port-forward", "box", "0:8000"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut forward = forward.spawn().unwrap();
    let mut printed = BufReader::new(forward.stdout.take().unwrap()).lines();
    let mut errors = BufReader::new(forward.stderr.take().unwrap()).lines();
    let address = in_time("it listens", printed.next_line()).await.unwrap().unwrap();
    let fetch = async || {
        let (mut stream, mut answer) = (TcpStream::connect(&address).await?, String::new());
        stream.write_all(b"GET /page HTTP/1.0\r\n\r\n").await?;
        stream.read_to_string(&mut answer).await.map(|_| answer)
    };
    assert!(in_time("it is reset", fetch()).await.is_err());
    let error = in_time("it says why", errors.next_line()).await.unwrap().unwrap();
    assert!(error.contains("8000"), "{error}");

    user.ok("echo hello | berth file write box page").await;
    user.ok("berth exec box --detach -- httpd -f -p 127.0.0.1:8000").await;
    eventually("it is served", async || fetch().await.is_ok_and(|it| it.ends_with("hello\n")))
        .await;

    user.ok("berth preview box 8000 --name demo --ttl 5m >url").await;
    let browse = "curl -sf --noproxy '*' \"$(sed 's|/$||' url)/page\"";
    assert_eq!(user.ok(browse).await, "hello\n");
    let listed = user.ok("berth preview list | awk '{ print $1, $2, $3 }'").await;
    assert_eq!(listed, "NAME SANDBOX PORT\ndemo box 8000\n");
    user.ok("berth preview get demo; berth preview revoke demo").await;
    eventually("it is refused", async || user.run(browse).await.0 != 0).await;

    user.fails("berth preview box", 2, "<PORT>").await;
    user.fails("berth preview box 0", 2, "from 1 to 65535").await;
    user.fails("berth port-forward gone 0:80", 1, "(NOT_FOUND)").await;
}
