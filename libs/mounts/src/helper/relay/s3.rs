//! Which of S3's requests a driver may make.

use berth_bucket::encode;
use http::{Method, StatusCode};

use super::rule::{Asked, Confines, Effect, Passed, Verdict, decode};

const LISTING: [&str; 10] = [
    "continuation-token",
    "delimiter",
    "encoding-type",
    "fetch-owner",
    "list-type",
    "marker",
    "max-keys",
    "prefix",
    "start-after",
    "x-id",
];
const OBJECT: [&str; 4] = ["partNumber", "uploadId", "uploads", "x-id"];
const COPY_SOURCE: &str = "x-amz-copy-source";

pub fn admit(confines: &Confines, asked: &Asked) -> Verdict<Passed> {
    let key = key_in(confines, asked.path)?;
    if key.is_empty() {
        return confines.listing(asked, format!("/{}", confines.bucket), &LISTING);
    } else if key == confines.prefix && asked.method.is_safe() {
        // A driver asks whether its root exists, and a prefix does even if no object marks it.
        return Err(StatusCode::OK);
    }
    let below = confines.below(asked.method, &key)?;
    let effect = match (asked.method, asked.parameter("uploadId")) {
        (&Method::GET | &Method::HEAD, _) | (&Method::DELETE, Some(_)) => Effect::None,
        (&Method::POST, None) | (&Method::PUT, Some(_)) => Effect::Prepares,
        _ => Effect::Settles,
    };
    let mut passed = asked.passed(path_of(confines, &key), &OBJECT, below, effect)?;
    if let Some(source) = asked.headers.get(COPY_SOURCE) {
        let source = key_in(confines, source.to_str().map_err(|_| StatusCode::BAD_REQUEST)?)?;
        passed.source = Some(confines.below(&Method::PUT, &source)?.into());
        let source = path_of(confines, &source).parse().map_err(|_| StatusCode::BAD_REQUEST)?;
        passed.headers.insert(COPY_SOURCE, source);
    }
    Ok(passed)
}

fn key_in(confines: &Confines, path: &str) -> Verdict<String> {
    let path = decode(path.strip_prefix('/').unwrap_or(path))?;
    let (bucket, key) = path.split_once('/').unwrap_or((&path, ""));
    (bucket == confines.bucket).then(|| key.into()).ok_or(StatusCode::FORBIDDEN)
}

fn path_of(confines: &Confines, key: &str) -> String {
    format!("/{}/{}", confines.bucket, Vec::from_iter(key.split('/').map(encode)).join("/"))
}
