//! Stand-ins in front of a bucket, on loopback. They have threads of their own, since benchmarks
//! block theirs.

use std::{
    convert::Infallible,
    fmt::Write,
    io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::Result;
use berth_dev::Background;
use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Request, Response, StatusCode, body::Incoming, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader, copy_buf},
    net::{TcpListener, TcpStream},
    time::sleep,
};

pub struct StandIn {
    pub endpoint: String,
    _runtime: Background,
}

impl StandIn {
    /// Passes connections on to `store`, and holds each request back for `delay`.
    pub fn distant(store: SocketAddr, delay: Duration) -> Result<Self> {
        Self::serving(move |mut near| async move {
            let mut far = TcpStream::connect(store).await?;
            far.set_nodelay(true)?;
            let ((mut asked, mut answer), (answered, mut ask)) = (near.split(), far.split());
            let requests = async {
                let mut request = vec![0; 64 << 10];
                while let length @ 1.. = asked.read(&mut request).await? {
                    sleep(delay).await;
                    ask.write_all(&request[..length]).await?;
                }
                Ok(())
            };
            let mut answered = BufReader::with_capacity(1 << 20, answered);
            tokio::select! {
                ended = requests => ended,
                ended = copy_buf(&mut answered, &mut answer) => ended.map(drop),
            }
        })
    }

    /// A bucket with no versions, whose `objects` are made up as they are asked for. Each is `x`.
    pub fn vast(objects: usize) -> Result<Self> {
        Self::serving(move |stream| async move {
            let service =
                service_fn(
                    move |request| async move { Ok::<_, Infallible>(invent(&request, objects)) },
                );
            http1::Builder::new()
                .serve_connection(TokioIo::new(stream), service)
                .await
                .map_err(io::Error::other)
        })
    }

    fn serving<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Result<Self>
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let endpoint = format!("http://{}", listener.local_addr()?);
        let runtime = Background::with_one_thread()?;
        runtime.spawn(async move {
            let listener = TcpListener::from_std(listener)?;
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true)?;
                tokio::spawn(serve(stream));
            }
            io::Result::Ok(())
        });
        Ok(Self { endpoint, _runtime: runtime })
    }
}

pub fn vast_key(number: usize) -> String {
    format!("images/shard-{:04}/sample-{number:08}.jpeg", number / 1000)
}

fn invent(request: &Request<Incoming>, objects: usize) -> Response<Full<Bytes>> {
    const ETAG: &str = "\"9dd4e461268c8034f5c8564e155c67a6\"";
    let pairs = request
        .uri()
        .query()
        .unwrap_or_default()
        .split('&')
        .filter_map(|pair| pair.split_once('='));
    let number = |name| {
        pairs.clone().find(|(given, _)| *given == name).and_then(|(_, value)| value.parse().ok())
    };
    let (status, body) = match (number("max-keys"), number("list-type")) {
        (None, _) => (StatusCode::OK, "x".into()),
        (Some(_), None) => (StatusCode::NOT_IMPLEMENTED, String::new()),
        (Some(most), Some(_)) => {
            let start: usize = number("continuation-token").unwrap_or(0);
            let end = objects.min(start + most);
            let mut page = format!(
                "<R><IsTruncated>{}</IsTruncated><NextContinuationToken>{end}</NextContinuationToken>",
                end < objects
            );
            for key in (start..end).map(vast_key) {
                let time = "<LastModified>2026-01-01T00:00:00Z</LastModified>";
                let _ = write!(
                    page,
                    "<Contents><Key>{key}</Key><Size>1</Size><ETag>{ETAG}</ETag>{time}</Contents>"
                );
            }
            (StatusCode::OK, page + "</R>")
        }
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert("etag", hyper::header::HeaderValue::from_static(ETAG));
    response
}
