//! Listing and reading by Google Cloud Storage's JSON API.

use std::ops::Range;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};
use reqwest::Response;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    Bucket, Cursor, Error, Object, Page, Result, Target, encode,
    transport::{asking_for, document, part, text},
};

const FIELDS: &str = "kind,nextPageToken,items(name,size,generation,crc32c,md5Hash,updated)";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    /// Only so that other JSON is not taken for an empty bucket.
    #[serde(rename = "kind")]
    _kind: String,
    #[serde(default)]
    items: Vec<Item>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    name: String,
    size: String,
    generation: String,
    #[serde(default)]
    crc32c: String,
    /// A composed object has none.
    #[serde(default)]
    md5_hash: String,
    #[serde(default)]
    updated: String,
}

fn objects(bucket: &Bucket, tail: &str) -> Target {
    Target { path: format!("/storage/v1/b/{}/o{tail}", bucket.location.bucket), query: Vec::new() }
}

fn foreign() -> Error {
    Error::Unsupported("its answer is not one of Cloud Storage's".into())
}

/// `missing` is what a 404 means.
async fn get(
    bucket: &Bucket,
    target: &Target,
    headers: HeaderMap,
    missing: Error,
) -> Result<Response> {
    let response = bucket.send(Method::GET, target, headers, None).await?;
    match response.status().as_u16() {
        200..300 => Ok(response),
        404 => Err(missing),
        416 => Err(Error::changed()),
        status => {
            let said: serde_json::Value = json(response).await.unwrap_or_default();
            Err(Error::of_status(status, said["error"]["message"].as_str().unwrap_or_default()))
        }
    }
}

async fn json<T: DeserializeOwned>(response: Response) -> Result<T> {
    serde_json::from_slice(&document(response).await?).map_err(|_| foreign())
}

pub(crate) async fn page(bucket: &Bucket, cursor: &Cursor, most: u32) -> Result<Page> {
    let listing = objects(bucket, "").with("fields", FIELDS).with("maxResults", most);
    let listing = listing.with("prefix", &bucket.location.prefix);
    let target = cursor.iter().fold(listing, |target, (name, value)| target.with(name, value));
    let missing = Error::NoBucket(bucket.location.bucket.clone());
    let listing: Listing = json(get(bucket, &target, HeaderMap::new(), missing).await?).await?;
    let objects = listing.items.into_iter().map(|item| {
        Ok(Object {
            key: item.name,
            size: item.size.parse().map_err(|_| foreign())?,
            version: item.generation,
            checksum: item.crc32c + &item.md5_hash,
            modified: crate::seconds(&item.updated),
        })
    });
    let next = listing.next_page_token.filter(|token| !token.is_empty());
    Ok(Page {
        objects: objects.collect::<Result<_>>()?,
        next: next.map(|token| vec![("pageToken", token)]),
    })
}

pub(crate) async fn read(bucket: &Bucket, object: &Object, range: Range<u64>) -> Result<Bytes> {
    let name = encode(&format!("{}{}", bucket.location.prefix, object.key));
    let about = objects(bucket, &format!("/{name}")).with("generation", &object.version);
    let missing = || Error::Gone("it has been deleted or overwritten".into());
    let mut headers = asking_for(&range);
    // Or an object that is stored compressed would come whole, and expanded.
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
    let response = get(bucket, &about.clone().with("alt", "media"), headers, missing()).await?;
    let said = text(&response, "x-goog-generation").map(str::to_owned);
    let data = part(response, range, object.size).await?;
    // A stand-in may neither heed the generation nor name it. None comes back once it has gone, so
    // one that is still there was there for the read.
    let generation = match said {
        Some(generation) => generation,
        None => {
            json::<Item>(get(bucket, &about, HeaderMap::new(), missing()).await?).await?.generation
        }
    };
    if generation == object.version { Ok(data) } else { Err(Error::changed()) }
}
