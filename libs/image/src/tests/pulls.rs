//! Pulls from Debian's `docker-registry` and from mocks, all on loopback.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};

use super::{addresses::guard, *};

const PASSWORD: &str = "hunter2";
const BASIC: &str = "Basic dXNlcjpodW50ZXIy";

async fn pull_past(
    guard: AddressGuard,
    reference: String,
    password: &str,
) -> Result<String, Error> {
    let username = if password.is_empty() { "" } else { "user" }.into();
    let source = Registry { reference, username, password: password.into() };
    // Spawned, as callers will, which takes a future that is `Send`.
    let task = tokio::spawn(async move {
        let (spool, root) = (tempdir().unwrap(), tempdir().unwrap());
        let result = pull(&source, &guard, spool.path(), root.path(), &Limits::default()).await;
        assert!(!format!("{result:?} {source:?}").contains(PASSWORD));
        assert_eq!(contents(spool), "");
        result.map(|_| contents(root))
    });
    task.await.unwrap()
}

async fn pulled(reference: String, password: &str) -> Result<String, Error> {
    pull_past(guard("127.0.0.0/8", "127.0.0.9/32"), reference, password).await
}

/// A store whose tag `latest` has the contents `b=2`, and that tag's digest.
fn sample() -> (Store, String) {
    let mut store = Store::default();
    let index = store.multi_platform(&[layer("a=1"), layer(".wh.a b=2")]);
    (store, index["digest"].as_str().unwrap().into())
}

struct RealRegistry {
    child: Child,
    host: String,
    _dir: TempDir,
}

impl RealRegistry {
    fn start(auth: &str) -> Self {
        let dir = tempdir().unwrap();
        sh(&dir, &format!("htpasswd -Bbc users user {PASSWORD}"));
        let storage = format!("storage: {{filesystem: {{rootdirectory: {:?}}}}}", dir.path());
        let settings = format!("version: 0.1\n{storage}\nhttp: {{addr: '127.0.0.1:0'}}\n{auth}");
        fs::write(dir.path().join("config.yml"), settings).unwrap();
        let mut child = (Command::new("docker-registry").args(["serve", "config.yml"]))
            .current_dir(&dir)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .expect("the package docker-registry is installed");
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address =
            |line: String| Some(line.split_once("listening on ")?.1.split('"').next()?.into());
        let host = log.find_map(address).unwrap();
        std::thread::spawn(move || log.count());
        Self { child, host, _dir: dir }
    }

    async fn push(&self, store: &Store, latest: &str) {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let base = format!("http://{}/v2/team/app", self.host);
        let send = async |request: reqwest::RequestBuilder| {
            request.header("authorization", BASIC).send().await.unwrap().error_for_status().unwrap()
        };
        let put = async |version: &str, kind: &str, data: &[u8]| {
            let request = client.put(format!("{base}/manifests/{version}")).body(data.to_vec());
            send(
                request.header("content-type", format!("application/vnd.oci.image.{kind}.v1+json")),
            )
            .await
        };
        let (manifests, blobs): (Vec<_>, _) =
            (store.0.iter().filter(|(digest, _)| *digest != latest))
                .partition(|(_, data)| String::from_utf8_lossy(data).contains("schemaVersion"));
        for (digest, data) in blobs {
            let started = send(client.post(format!("{base}/blobs/uploads/"))).await;
            let location = started.headers()["location"].to_str().unwrap();
            send(client.put(format!("{location}&digest={digest}")).body(data.clone())).await;
        }
        for (digest, data) in manifests {
            put(digest, "manifest", data).await;
        }
        put("latest", "index", &store.0[latest]).await;
    }
}

impl Drop for RealRegistry {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[tokio::test]
async fn an_open_registry() {
    let (registry, (store, latest)) = (RealRegistry::start(""), sample());
    registry.push(&store, &latest).await;
    let (literal, named) = (&registry.host, registry.host.replace("127.0.0.1", "localhost"));
    assert_eq!(pulled(format!("{literal}/team/app"), "").await.unwrap(), "b=2");
    assert_eq!(pulled(format!("{named}/team/app@{latest}"), "").await.unwrap(), "b=2");
    assert_fails!(pulled(format!("{literal}/team/app:v9"), "").await, NotFound, "v9");
    for host in [literal, &named, &literal.replace("127.0.0.1", "0x7f.1")] {
        let refused = pull_past(guard("", ""), format!("{host}/team/app"), "").await;
        assert_fails!(refused, Denied, "private or blocked");
    }
}

#[tokio::test]
async fn a_registry_with_a_password() {
    let registry = RealRegistry::start("auth: {htpasswd: {realm: test, path: users}}");
    let (store, latest) = sample();
    registry.push(&store, &latest).await;
    let with = |password| pulled(format!("{}/team/app", registry.host), password);
    assert_eq!(with(PASSWORD).await.unwrap(), "b=2");
    assert_fails!(with("").await, Denied, "needs a username");
    assert_fails!(with("hunter22").await, Denied, "password is wrong");
}

/// Serves on `ip` until the test ends. `answer` gets the path with its query, and any credentials.
async fn mock(ip: &str, answer: impl Fn(&str, &str) -> Response + Send + Sync + 'static) -> String {
    let listener = tokio::net::TcpListener::bind((ip, 0)).await.unwrap();
    let (host, answer) = (listener.local_addr().unwrap().to_string(), Arc::new(answer));
    let app = axum::Router::new().fallback(move |request: Request| {
        let credentials = request.headers().get("authorization").map(|v| v.to_str().unwrap());
        std::future::ready(answer(&request.uri().to_string(), credentials.unwrap_or_default()))
    });
    tokio::spawn(axum::serve(listener, app).into_future());
    host
}

fn serve((store, latest): &(Store, String), path: &str) -> Response {
    let name = path.rsplit('/').next().unwrap().replace("latest", latest);
    store.0.get(&name).cloned().ok_or(StatusCode::NOT_FOUND).into_response()
}

fn challenge(realm: &str) -> Response {
    let value = format!(r#"Bearer realm="http://{realm}/token",service="mock""#);
    (StatusCode::UNAUTHORIZED, [("www-authenticate", value)]).into_response()
}

fn redirect(host: &str, path: &str) -> Response {
    Redirect::temporary(&format!("http://{host}{path}")).into_response()
}

#[tokio::test]
async fn tokens_are_renewed_and_follow_no_redirect() {
    let issued = AtomicUsize::new(0);
    let realm = mock("127.0.0.2", move |path, credentials| match (path, credentials) {
        ("/token?service=mock&scope=repository%3Aapp%3Apull", BASIC) => {
            json!({"access_token": format!("t{}", issued.fetch_add(1, Relaxed))})
                .to_string()
                .into_response()
        }
        _ => StatusCode::UNAUTHORIZED.into_response(),
    })
    .await;
    let storage = mock("127.0.0.1", |path, credentials| match credentials {
        "" => serve(&sample(), path),
        _ => StatusCode::BAD_REQUEST.into_response(),
    })
    .await;
    let host = mock("127.0.0.1", move |path, token| match (path.contains("/blobs/"), token) {
        (false, "Bearer t0") => serve(&sample(), path),
        (true, "Bearer t1") => redirect(&storage, path),
        _ => challenge(&realm),
    })
    .await;
    assert_fails!(pulled(format!("{host}/app"), "wrong").await, Denied, "password is wrong");
    assert_eq!(pulled(format!("{host}/app"), PASSWORD).await.unwrap(), "b=2");
}

#[tokio::test]
async fn a_registry_cannot_send_us_or_the_password_elsewhere() {
    let visits = Arc::new(AtomicUsize::new(0));
    let counting = |visits: Arc<AtomicUsize>| {
        move |_: &str, _: &str| visits.fetch_add(1, Relaxed).to_string().into_response()
    };
    let blocked = mock("127.0.0.9", counting(visits.clone())).await;
    let unblocked = mock("127.0.0.1", counting(visits.clone())).await;
    let named = unblocked.replace("127.0.0.1", "localhost");
    let challenger = mock("127.0.0.3", move |_, _| challenge(&unblocked)).await;
    let host = mock("127.0.0.2", move |path, _| match path.split('/').nth(2) {
        Some("realm") => challenge(&blocked),
        Some("literal") => redirect(&blocked, path),
        Some("mapped") => redirect(&blocked.replace("127.0.0.9", "[::ffff:127.0.0.9]"), path),
        Some("named") => redirect(&named, path),
        Some("challenger") => redirect(&challenger, path),
        _ => StatusCode::OK.into_response(),
    })
    .await;
    for name in ["realm", "literal", "mapped"] {
        assert_fails!(pulled(format!("{host}/{name}"), PASSWORD).await, Denied, "blocked");
    }
    let by_name = pull_past(guard("127.0.0.2/32", ""), format!("{host}/named"), "").await;
    assert_fails!(by_name, Denied, "\"localhost\" is a private");
    assert_fails!(pulled(format!("{host}/challenger"), PASSWORD).await, Denied, "denied access");
    assert_eq!(visits.load(Relaxed), 0);
}

#[tokio::test]
async fn a_failing_registry_is_retried_and_a_lying_one_is_caught() {
    let (requests, last_layer) = (AtomicUsize::new(0), gzip(&layer(".wh.a b=2")));
    let digest = Digest::of(&last_layer).to_string();
    let host = mock("127.0.0.1", move |path, _| match path.split('/').nth(2).unwrap() {
        "flaky" if path.ends_with(&digest) && requests.fetch_add(1, Relaxed) == 0 => {
            StatusCode::SERVICE_UNAVAILABLE.into_response()
        }
        "down" => (StatusCode::BAD_GATEWAY, PASSWORD).into_response(),
        "echo" => json!(PASSWORD).to_string().into_response(),
        "loop" => Redirect::temporary(path).into_response(),
        "huge" => vec![b' '; 9 << 20].into_response(),
        "altered" if path.ends_with(&digest) => vec![0; last_layer.len()].into_response(),
        "padded" if path.ends_with(&digest) => vec![0; 1 << 20].into_response(),
        "swapped" => serve(&sample(), "latest"),
        _ => serve(&sample(), path),
    })
    .await;
    let from = |name: &str| pulled(format!("{host}/{name}"), "");
    assert_eq!(from("flaky").await.unwrap(), "b=2");
    assert_fails!(from("down").await, Registry, "502");
    assert_fails!(from("echo").await, Corrupt, "manifest");
    assert_fails!(from("loop").await, Registry, "redirected");
    assert_fails!(from("huge").await, Limit, "JSON");
    assert_fails!(from("altered").await, Corrupt, "has the digest");
    assert_fails!(from("padded").await, Corrupt, "bytes long");
    assert_fails!(from(&format!("swapped@{}", Digest::of(b""))).await, Corrupt, "has the digest");
}

#[tokio::test]
async fn a_request_has_ten_redirects_and_four_attempts() {
    let attempts = Arc::new(AtomicUsize::new(0));
    let counted = attempts.clone();
    let host = mock("127.0.0.1", move |path, _| {
        let name = path.split('/').nth(2).unwrap();
        match name.parse::<u32>() {
            Ok(hops @ 1..) => {
                let next = path.replacen(&format!("/{hops}/"), &format!("/{}/", hops - 1), 1);
                Redirect::temporary(&next).into_response()
            }
            _ if name == "down" => {
                counted.fetch_add(1, Relaxed);
                StatusCode::BAD_GATEWAY.into_response()
            }
            _ => serve(&sample(), path),
        }
    })
    .await;
    let from = |name: &str| pulled(format!("{host}/{name}"), "");
    assert_eq!(from("10").await.unwrap(), "b=2");
    assert_fails!(from("11").await, Registry, "redirected");
    assert_fails!(from("down").await, Registry, "502");
    assert_eq!(attempts.load(Relaxed), 4);
}
