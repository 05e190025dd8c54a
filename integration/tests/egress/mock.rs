//! The outside's server, for HTTP/1 and HTTP/2, plain at port 80 and with TLS at 443 and 8443.
//!
//! It keeps each request. Tests share it, and tell theirs apart by the rest of the path.
//!
//! ```text
//! /redirect/…?URL     302
//! /endless/…          an event every 20 ms, for ever
//! /event/…            one event, and then nothing
//! /echo/FORM/…        the request's credential, in one of several forms
//! /receipt/…          a number that no other request gets, once `/receipt/…` is no longer held
//! /status/CODE        that status
//! /socket/…           a WebSocket that echoes short messages
//! /grpc.health.v1.…   gRPC
//! /files/…            a file in `root`, for a request that has some credential
//! /git/…              a repository in `root`, likewise
//! anything else       `ok`
//! ```

use std::{
    collections::BTreeSet,
    convert::Infallible,
    fs,
    io::{self, Write},
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures::{Stream, StreamExt, stream};
use http::{HeaderMap, Method, Request, Response, Version, header::AUTHORIZATION, request::Parts};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    service::{Service, service_fn},
    upgrade::OnUpgrade,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivatePkcs8KeyDer};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpListener,
    process::Command,
    sync::watch,
    time::sleep,
};
use tokio_rustls::TlsAcceptor;
use tonic::body::Body;

use super::sealed::NAMES;

const BEAT: Duration = Duration::from_millis(20);

pub struct Mock {
    /// In PEM.
    pub authority: String,
    /// Has `files` and `git`.
    pub root: PathBuf,
    seen: Mutex<Vec<Seen>>,
    /// The paths whose answers wait.
    pub held: watch::Sender<BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub host: String,
    pub version: Version,
    pub method: Method,
    pub path: String,
    /// Without `Host` and `Authorization`.
    pub headers: HeaderMap,
    /// Each `Authorization`, with commas between.
    pub credential: String,
    pub body: Bytes,
    /// The caller's port, which stands for its connection.
    pub connection: u16,
}

impl Mock {
    pub async fn start(root: &Path) -> Arc<Self> {
        let (authority, tls) = certificates().unwrap();
        let mock = Arc::new(Self {
            authority,
            root: root.into(),
            seen: Mutex::default(),
            held: <_>::default(),
        });
        for (port, tls) in [(80, None), (443, Some(tls.clone())), (8443, Some(tls))] {
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await.unwrap();
            tokio::spawn(mock.clone().listen(listener, tls));
        }
        mock
    }

    /// The requests whose paths have `part` in them, oldest first.
    pub fn seen(&self, part: &str) -> Vec<Seen> {
        self.seen.lock().unwrap().iter().filter(|seen| seen.path.contains(part)).cloned().collect()
    }

    /// Their credentials.
    pub fn credentials(&self, part: &str) -> Vec<String> {
        self.seen(part).into_iter().map(|seen| seen.credential).collect()
    }

    /// Serves `content` at `/files/PATH`.
    pub fn publish(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root.join("files").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    async fn listen(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        while let Ok((stream, caller)) = listener.accept().await {
            let (mock, tls) = (self.clone(), tls.clone());
            tokio::spawn(async move {
                stream.set_nodelay(true)?;
                match tls {
                    Some(tls) => mock.serve(tls.accept(stream).await?, caller.port()).await,
                    None => mock.serve(stream, caller.port()).await,
                }
            });
        }
    }

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        connection: u16,
    ) -> io::Result<()> {
        let service = service_fn(move |request| self.clone().answer(request, connection));
        let server = auto::Builder::new(TokioExecutor::new());
        let served = server.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
        served.map_err(io::Error::other)
    }

    async fn answer(
        self: Arc<Self>,
        mut request: Request<Incoming>,
        connection: u16,
    ) -> anyhow::Result<Response<Body>> {
        let upgrade = hyper::upgrade::on(&mut request);
        let (head, body) = request.into_parts();
        let seen = Seen::of(&head, body.collect().await?.to_bytes(), connection);
        self.seen.lock().unwrap().push(seen.clone());

        let (mut words, answer) = (seen.path.split('/').skip(1), Response::builder());
        let events =
            |body| Response::builder().header("content-type", "text/event-stream").body(body);
        let event = || Bytes::from("data: tick\n\n");
        Ok(match words.next().unwrap_or_default() {
            "redirect" => answer
                .status(302)
                .header("location", head.uri.query().unwrap())
                .body(Body::empty())?,
            "endless" => events(paced(stream::repeat_with(event)))?,
            "event" => events(paced(stream::iter([event()]).chain(stream::pending())))?,
            "receipt" => {
                self.held.subscribe().wait_for(|held| !held.contains(&seen.path)).await?;
                answer.status(201).body(whole(format!("receipt {}", rand::random::<u64>())))?
            }
            "status" => answer.status(words.next().unwrap()).body(Body::empty())?,
            "echo" => echo(words.next().unwrap(), seen.credential.clone())?,
            "socket" => {
                tokio::spawn(echo_messages(upgrade));
                let answer = answer.status(101).header("connection", "upgrade");
                // For the key in RFC 6455's example.
                let answer = answer.header("sec-websocket-accept", "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
                answer.header("upgrade", "websocket").body(Body::empty())?
            }
            "grpc.health.v1.Health" => {
                let (reporter, health) = tonic_health::server::health_reporter();
                let request = Request::from_parts(head, whole(seen.body.clone()));
                let response = TowerToHyperService::new(health).call(request).await?;
                // A watch lasts for as long as its reporter.
                std::mem::forget(reporter);
                response
            }
            "files" | "git" if seen.credential.is_empty() => {
                answer.status(401).body(Body::empty())?
            }
            "files" => self.file(&seen.path)?,
            "git" => self.git(&head, seen.body.clone()).await?,
            _ => answer.body(whole("ok\n"))?,
        })
    }

    fn file(&self, path: &str) -> http::Result<Response<Body>> {
        let (name, kind) = match path.ends_with('/') {
            true => ("index.html", "text/html"),
            false => ("", "application/octet-stream"),
        };
        match fs::read(format!("{}{path}{name}", self.root.display())) {
            Ok(content) => Response::builder().header("content-type", kind).body(whole(content)),
            Err(_) => Response::builder().status(404).body(Body::empty()),
        }
    }

    async fn git(&self, head: &Parts, body: Bytes) -> anyhow::Result<Response<Body>> {
        let header = |name| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
        let mut backend = Command::new("/usr/bin/git");
        backend.arg("http-backend").env_clear().env("GIT_PROJECT_ROOT", &self.root).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "agent"),
            ("REQUEST_METHOD", head.method.as_str()),
            ("PATH_INFO", head.uri.path()),
            ("QUERY_STRING", head.uri.query().unwrap_or_default()),
            ("CONTENT_TYPE", header("content-type")),
            ("HTTP_CONTENT_ENCODING", header("content-encoding")),
            ("HTTP_GIT_PROTOCOL", header("git-protocol")),
        ]);
        let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut input = backend.stdin.take().unwrap();
        tokio::spawn(async move { input.write_all(&body).await });
        let output = backend.wait_with_output().await?.stdout;
        let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
        let fields =
            str::from_utf8(&output[..end])?.lines().filter_map(|line| line.split_once(": "));
        let answer = fields.fold(Response::builder(), |answer, (name, value)| match name {
            "Status" => answer.status(&value[..3]),
            _ => answer.header(name, value),
        });
        Ok(answer.body(whole(output[end + 4..].to_vec()))?)
    }
}

impl Seen {
    fn of(head: &Parts, body: Bytes, connection: u16) -> Self {
        let mut headers = head.headers.clone();
        let credentials = headers.get_all(AUTHORIZATION).iter().map(|it| it.to_str().unwrap());
        let credential = Vec::from_iter(credentials).join(",");
        headers.remove(AUTHORIZATION);
        let host = headers.remove("host").map(|host| host.to_str().unwrap().to_owned());
        let host = host.or(head.uri.host().map(Into::into)).unwrap_or_default();
        let (version, method, path) = (head.version, head.method.clone(), head.uri.path().into());
        Self { host, version, method, path, headers, credential, body, connection }
    }
}

fn whole(content: impl Into<Bytes>) -> Body {
    Body::new(Full::new(content.into()))
}

/// Sends each piece by itself.
fn paced(pieces: impl Stream<Item = Bytes> + Send + 'static) -> Body {
    Body::new(StreamBody::new(pieces.then(|piece| async {
        sleep(BEAT).await;
        Ok::<_, Infallible>(Frame::data(piece))
    })))
}

fn echo(form: &str, credential: String) -> anyhow::Result<Response<Body>> {
    let (answer, text) = (Response::builder(), Bytes::from(format!("<{credential}>")));
    Ok(match form {
        "header" => answer.header("x-echo", credential).body(Body::empty())?,
        "split" => {
            let cut = text.len() - 10;
            answer.body(paced(stream::iter([text.slice(..cut), text.slice(cut..)])))?
        }
        "base64" => answer.body(whole(BASE64_STANDARD.encode(text)))?,
        "gzip" => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
            encoder.write_all(&text)?;
            answer.header("content-encoding", "gzip").body(whole(encoder.finish()?))?
        }
        "unreadable" => answer.header("content-encoding", "br").body(whole(text))?,
        _ => answer.body(whole(text))?,
    })
}

async fn echo_messages(upgrade: OnUpgrade) -> anyhow::Result<()> {
    let mut socket = TokioIo::new(upgrade.await?);
    loop {
        let mut head = [0; 6];
        socket.read_exact(&mut head).await?;
        let [kind, length, key @ ..] = head;
        let mut message = vec![0; usize::from(length & 0x7f)];
        socket.read_exact(&mut message).await?;
        message.iter_mut().zip(key.iter().cycle()).for_each(|(byte, key)| *byte ^= key);
        socket.write_all(&[&[kind, length & 0x7f], &message[..]].concat()).await?;
        socket.flush().await?;
    }
}

fn certificates() -> anyhow::Result<(String, TlsAcceptor)> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    authority.distinguished_name.push(DnType::CommonName, "The mock's authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let (mut leaf, key) = (CertificateParams::new(NAMES.map(String::from))?, KeyPair::generate()?);
    leaf.use_authority_key_identifier_extension = true;
    let leaf = leaf.signed_by(&key, &authority)?;
    let mut tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![leaf.into()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        )?;
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok((authority.pem(), Arc::new(tls).into()))
}
