//! Previews and forwarded ports.

mod browser;
mod endings;
mod ports;
mod requests;

use std::net::Ipv4Addr;

use berth_api::Reason;
use berth_client::{Preview, command};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Upgraded, Url, redirect::Policy};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{Tenant, eventually, in_time, seconds};

const APPLICATION: u16 = 8000;

/// Starts a server that goes on, and returns once it listens.
pub async fn serve(tenant: &Tenant, sandbox: &str, port: u16, server: &str) {
    tenant.start_process(sandbox, command(["sh", "-c", server])).await.unwrap();
    eventually(server, async || tenant.connect_port(sandbox, port).await.is_ok()).await;
}

/// Serves `hello` in `box`. Unlike `nc`, this server outlives a pause, which interrupts `accept`.
pub async fn serve_hello(tenant: &Tenant, address: &str, port: u16) {
    let server = format!("cd /tmp; echo hello >index.html; exec httpd -f -p {address}:{port}");
    serve(tenant, "box", port, &server).await;
}

/// Makes the sandbox `box`, with `application.sh` at [`APPLICATION`].
async fn start_application(tenant: &Tenant) {
    tenant.sandbox("box").await;
    let script = include_str!("application.sh");
    tenant.sh("box", &format!("cat >/workspace/app <<'END'\n{script}END")).await;
    let server = format!("exec nc -ll -p {APPLICATION} -e sh /workspace/app");
    serve(tenant, "box", APPLICATION, &server).await;
}

/// Somebody who has a preview's address.
pub struct Visitor {
    name: String,
    url: Url,
}

impl Visitor {
    /// Makes a preview of a port in `box`.
    pub async fn of(tenant: &Tenant, port: u16) -> Self {
        Self::lasting(tenant, port, 3600).await
    }

    async fn lasting(tenant: &Tenant, port: u16, ttl: i64) -> Self {
        let (sandbox, port, ttl) = ("box".into(), port.into(), seconds(ttl));
        let preview = Preview { sandbox, port, ttl, ..Default::default() };
        let made = tenant.create_preview("", preview).await.unwrap();
        Self { name: made.preview.unwrap().name, url: made.url.parse().unwrap() }
    }

    pub fn token(&self) -> &str {
        self.url.domain().unwrap().split_once('.').unwrap().0
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false);
        let client = client.resolve(self.url.domain().unwrap(), (Ipv4Addr::LOCALHOST, 0).into());
        let client = client.redirect(Policy::none()).build().unwrap();
        client.request(method, self.url.join(path).unwrap())
    }

    pub async fn get(&self, path: &str) -> Response {
        in_time(path, self.request(Method::GET, path).send()).await.unwrap()
    }

    async fn text(&self, path: &str) -> String {
        let response = self.get(path).await;
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert_eq!(status, StatusCode::OK, "{text}");
        text
    }

    /// Asserts that the gateway itself answers, in words that mention `cause`.
    async fn is_refused(&self, path: &str, status: u16, reason: Reason, cause: &str) {
        let response = self.get(path).await;
        let (found, headers) = (response.status(), response.headers().clone());
        let text = response.text().await.unwrap();
        assert_eq!(found, status, "{text}");
        assert_eq!(headers["x-berth-reason"], reason.as_str());
        assert!(text.contains(cause), "{text:?} does not mention {cause:?}");
    }

    /// Opens a WebSocket with the example of RFC 6455, and has a message go each way.
    async fn socket(&self) -> Upgraded {
        let request = self
            .request(Method::GET, "/socket")
            .header("connection", "keep-alive, Upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ==");
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), StatusCode::SWITCHING_PROTOCOLS);
        assert_eq!(response.headers()["sec-websocket-accept"], "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
        let (mut socket, mut frames) = (response.upgrade().await.unwrap(), [0; 10]);
        socket.write_all(&[0x81, 0x81, 7, 0, 0, 0, b'x' ^ 7]).await.unwrap();
        in_time("two frames", socket.read_exact(&mut frames)).await.unwrap();
        assert_eq!(&frames, b"\x81\x05hello\x81\x01x");
        socket
    }
}
