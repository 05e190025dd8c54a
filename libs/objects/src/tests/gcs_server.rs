//! As much of Google Cloud Storage as Berth uses, in memory: `objects.insert` and `objects.get` of
//! the JSON API, and `ListObjects` and `DeleteObject` of `google.storage.v2.Storage`.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, Query, Request, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use prost::Message;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};
use tonic::{Code, Status};

pub const BUCKET: &str = "berth";

#[derive(Default)]
pub struct Bucket {
    pub objects: BTreeMap<String, Stored>,
    generation: i64,
    /// The bearer token that calls must have, if any.
    pub token: Option<&'static str>,
    /// How many of the next calls are told that the service is unavailable.
    pub outages: usize,
}

#[derive(Clone)]
pub struct Stored {
    pub data: Bytes,
    crc32c: String,
    generation: i64,
}

type Shared = Arc<Mutex<Bucket>>;

pub struct Server {
    pub address: SocketAddr,
    pub bucket: Shared,
    _task: JoinSet<()>,
}

impl Server {
    pub async fn start() -> Self {
        let (listener, bucket) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), Shared::default());
        let routes = Router::new()
            .route("/upload/storage/v1/b/{bucket}/o", post(insert))
            .route("/storage/v1/b/{bucket}/o/{object}", get(download))
            .route("/google.storage.v2.Storage/ListObjects", post(|s, r| unary(s, r, list)))
            .route("/google.storage.v2.Storage/DeleteObject", post(|s, r| unary(s, r, delete)))
            .layer(DefaultBodyLimit::disable())
            .with_state(bucket.clone());
        let (address, mut task) = (listener.local_addr().unwrap(), JoinSet::new());
        task.spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { address, bucket, _task: task }
    }
}

/// An error of either API.
struct Refusal(Code, &'static str);

const NO_OBJECT: Refusal = Refusal(Code::NotFound, "No such object");

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let code = match self.0 {
            Code::Unauthenticated => 401,
            Code::NotFound => 404,
            Code::FailedPrecondition => 412,
            Code::OutOfRange => 416,
            Code::Unavailable => 503,
            _ => 400,
        };
        let body = Json(json!({"error": {"code": code, "message": self.1}}));
        (StatusCode::from_u16(code).unwrap(), body).into_response()
    }
}

impl Bucket {
    fn admit(&mut self, headers: &HeaderMap, bucket: &str) -> Result<(), Refusal> {
        let bearer =
            headers.get("authorization").and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
        if self.outages > 0 {
            self.outages -= 1;
            Err(Refusal(Code::Unavailable, "Backend Error"))
        } else if bearer != self.token {
            Err(Refusal(Code::Unauthenticated, "Invalid Credentials"))
        } else if bucket != BUCKET {
            Err(Refusal(Code::NotFound, "The specified bucket does not exist."))
        } else {
            Ok(())
        }
    }
}

async fn insert(
    State(shared): State<Shared>,
    Path(name): Path<String>,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Json<Value>, Refusal> {
    let mut bucket = shared.lock().unwrap();
    bucket.admit(&headers, &name)?;
    assert_eq!(query["uploadType"], "multipart");
    let (_, boundary) = headers["content-type"].to_str().unwrap().split_once("boundary=").unwrap();
    let after = |from: usize, mark: &str| {
        from + body[from..].windows(mark.len()).position(|it| it == mark.as_bytes()).unwrap()
            + mark.len()
    };
    let (between, last) = (format!("\r\n--{boundary}\r\n"), format!("\r\n--{boundary}--\r\n"));
    let (first, second) = (after(0, "\r\n\r\n"), after(0, &between));
    let metadata: Value = serde_json::from_slice(&body[first..second - between.len()]).unwrap();
    assert!(body.ends_with(last.as_bytes()));
    let data = body.slice(after(second, "\r\n\r\n")..body.len() - last.len());

    let crc32c = crc32c(&data);
    if metadata["crc32c"] != crc32c {
        return Err(Refusal(Code::InvalidArgument, "Provided CRC32C doesn't match"));
    }
    let live = bucket.objects.get(&query["name"]).map_or(0, |object| object.generation);
    if query.get("ifGenerationMatch").is_some_and(|wanted| *wanted != live.to_string()) {
        return Err(Refusal(Code::FailedPrecondition, "A precondition did not hold."));
    }
    bucket.generation += 1;
    let generation = bucket.generation;
    let answer = json!({
        "bucket": name, "name": query["name"], "crc32c": crc32c,
        "generation": generation.to_string(), "size": data.len().to_string(),
    });
    bucket.objects.insert(query["name"].clone(), Stored { data, crc32c, generation });
    Ok(Json(answer))
}

async fn download(
    State(shared): State<Shared>,
    Path((name, object)): Path<(String, String)>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let mut bucket = shared.lock().unwrap();
    bucket.admit(&headers, &name)?;
    let Stored { data, crc32c, generation } = bucket.objects.get(&object).ok_or(NO_OBJECT)?.clone();
    let about = [
        ("x-goog-generation", generation.to_string()),
        ("x-goog-hash", format!("crc32c={crc32c}")),
        ("x-goog-stored-content-length", data.len().to_string()),
    ];
    let Some(range) = headers.get("range") else { return Ok((about, data).into_response()) };
    let range = range.to_str().unwrap().strip_prefix("bytes=").unwrap().split_once('-').unwrap();
    let [first, last] = [range.0, range.1].map(|offset| offset.parse::<usize>().unwrap());
    if first >= data.len() {
        return Err(Refusal(Code::OutOfRange, "The requested range cannot be satisfied."));
    }
    let last = last.min(data.len() - 1);
    let sent = [("content-range", format!("bytes {first}-{last}/{}", data.len()))];
    Ok((StatusCode::PARTIAL_CONTENT, about, sent, data.slice(first..=last)).into_response())
}

fn crc32c(data: &[u8]) -> String {
    let step = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    let table = Vec::from_iter((0..256).map(|byte| (0..8).fold(byte, step)));
    let crc =
        data.iter().fold(!0_u32, |crc, byte| (crc >> 8) ^ table[usize::from(crc as u8 ^ byte)]);
    BASE64_STANDARD.encode((!crc).to_be_bytes())
}

#[derive(Message)]
struct ListObjectsRequest {
    #[prost(string, tag = "1")]
    parent: String,
    #[prost(int32, tag = "2")]
    page_size: i32,
    #[prost(string, tag = "3")]
    page_token: String,
    #[prost(string, tag = "6")]
    prefix: String,
}

#[derive(Message)]
struct ListObjectsResponse {
    #[prost(message, repeated, tag = "1")]
    objects: Vec<Object>,
    #[prost(string, tag = "3")]
    next_page_token: String,
}

#[derive(Message)]
struct Object {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, tag = "6")]
    size: i64,
}

#[derive(Message)]
struct DeleteObjectRequest {
    #[prost(string, tag = "1")]
    bucket: String,
    #[prost(string, tag = "2")]
    object: String,
}

async fn unary<Q: Message + Default + 'static, A: Message + 'static>(
    State(shared): State<Shared>,
    request: Request,
    method: fn(&mut Bucket, &HeaderMap, Q) -> Result<A, Refusal>,
) -> Response {
    let headers = request.headers().clone();
    let service = tower::service_fn(move |request: tonic::Request<Q>| {
        let answer = method(&mut shared.lock().unwrap(), &headers, request.into_inner());
        let answer = answer.map_err(|Refusal(code, message)| Status::new(code, message));
        std::future::ready(answer.map(tonic::Response::new))
    });
    let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::<A, Q>::default());
    grpc.unary(service, request).await.into_response()
}

fn list(
    bucket: &mut Bucket,
    headers: &HeaderMap,
    request: ListObjectsRequest,
) -> Result<ListObjectsResponse, Refusal> {
    bucket.admit(headers, request.parent.strip_prefix("projects/_/buckets/").unwrap())?;
    // A page may be shorter than was asked for, and still not be the last.
    let most = request.page_size.clamp(1, 700) as usize;
    let mut rest = (bucket.objects.range(request.page_token..))
        .filter(|(name, _)| name.starts_with(&request.prefix))
        .map(|(name, stored)| Object { name: name.clone(), size: stored.data.len() as i64 });
    let objects = rest.by_ref().take(most).collect();
    Ok(ListObjectsResponse { objects, next_page_token: rest.next().unwrap_or_default().name })
}

fn delete(
    bucket: &mut Bucket,
    headers: &HeaderMap,
    request: DeleteObjectRequest,
) -> Result<(), Refusal> {
    bucket.admit(headers, request.bucket.strip_prefix("projects/_/buckets/").unwrap())?;
    // Not the JSON API's words, on which the client must not depend.
    bucket.objects.remove(&request.object).map(drop).ok_or(Refusal(Code::NotFound, "Not found"))
}
