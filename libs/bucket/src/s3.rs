//! Listing and reading in S3's protocol, with the bucket in the path.

use std::ops::Range;

use bytes::Bytes;
use http::{HeaderMap, Method, header};
use percent_encoding::percent_decode_str;
use reqwest::Response;
use serde::Deserialize;

use crate::{
    Bucket, Cursor, Error, Object, Page, Result, Target,
    transport::{asking_for, document, part, text},
};

/// Either kind of listing. Deleted versions are `DeleteMarker`s, which are passed over.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    is_truncated: bool,
    #[serde(default)]
    contents: Vec<Item>,
    #[serde(default)]
    version: Vec<Item>,
    encoding_type: Option<String>,
    next_continuation_token: Option<String>,
    next_key_marker: Option<String>,
    next_version_id_marker: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Item {
    key: String,
    size: u64,
    #[serde(default)]
    e_tag: String,
    last_modified: String,
    #[serde(default)]
    version_id: String,
    is_latest: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Failure {
    code: String,
    region: String,
}

pub(crate) async fn page(
    bucket: &Bucket,
    versions: bool,
    cursor: &Cursor,
    most: u32,
) -> Result<Page> {
    let location = &bucket.location;
    let listing = Target { path: format!("/{}", location.bucket), query: Vec::new() };
    let listing =
        if versions { listing.with("versions", "") } else { listing.with("list-type", 2) };
    // A key may have characters that XML cannot.
    let listing = listing
        .with("encoding-type", "url")
        .with("max-keys", most)
        .with("prefix", &location.prefix);
    let target = cursor.iter().fold(listing, |target, (name, value)| target.with(name, value));
    let response = bucket.send(Method::GET, &target, HeaderMap::new(), None).await?;
    if !response.status().is_success() {
        return Err(failure(bucket, response).await);
    }
    parse(&document(response).await?, versions)
}

fn parse(xml: &[u8], versions: bool) -> Result<Page> {
    let foreign = || Error::Unsupported("its answer is not a listing of a bucket".into());
    let listing: Listing = quick_xml::de::from_reader(xml).map_err(|_| foreign())?;
    if versions && !listing.contents.is_empty() {
        return Err(Error::Unsupported("it does not list versions".into()));
    }
    let decode = |key: String| match listing.encoding_type.as_deref() {
        Some("url") => percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned(),
        _ => key,
    };
    let items = listing.contents.into_iter().chain(listing.version);
    let objects = items.filter(|item| item.is_latest != Some(false)).map(|item| Object {
        key: decode(item.key),
        size: item.size,
        version: item.version_id,
        checksum: item.e_tag.trim_matches('"').into(),
        modified: crate::seconds(&item.last_modified),
    });
    let markers = [
        ("continuation-token", listing.next_continuation_token),
        ("key-marker", listing.next_key_marker.map(decode)),
        ("version-id-marker", listing.next_version_id_marker),
    ];
    let given =
        |(name, value): (_, Option<String>)| Some((name, value.filter(|it| !it.is_empty())?));
    let next =
        listing.is_truncated.then(|| markers.into_iter().filter_map(given).collect::<Cursor>());
    if next.as_ref().is_some_and(Vec::is_empty) {
        return Err(foreign());
    }
    Ok(Page { objects: objects.collect(), next })
}

pub(crate) async fn read(bucket: &Bucket, object: &Object, range: Range<u64>) -> Result<Bytes> {
    let mut target = bucket.location.path_of(&format!("{}{}", bucket.location.prefix, object.key));
    if !object.version.is_empty() {
        target = target.with("versionId", &object.version);
    }
    let mut headers = asking_for(&range);
    let condition = format!("\"{}\"", object.checksum).parse();
    headers.insert(
        header::IF_MATCH,
        condition.map_err(|_| Error::Unsupported("an ETag is malformed".into()))?,
    );
    let response = bucket.send(Method::GET, &target, headers, None).await?;
    if !response.status().is_success() {
        return Err(failure(bucket, response).await);
    }
    // Not every store heeds the condition.
    if text(&response, "etag").map(|tag| tag.trim_matches('"')) != Some(&object.checksum) {
        return Err(Error::changed());
    }
    part(response, range, object.size).await
}

async fn failure(bucket: &Bucket, response: Response) -> Error {
    let status = response.status().as_u16();
    let hint = text(&response, "x-amz-bucket-region").map(str::to_owned);
    let body = document(response).await.unwrap_or_default();
    let Failure { code, region } = quick_xml::de::from_reader(&*body).unwrap_or_default();
    let region = hint.unwrap_or(region);
    match (status, code.as_str()) {
        (301 | 307 | 400, _) if !region.is_empty() && region != bucket.location.region() => {
            Error::Elsewhere(region.chars().filter(char::is_ascii_graphic).take(63).collect())
        }
        (_, "NoSuchBucket") => Error::NoBucket(bucket.location.bucket.clone()),
        (_, "NoSuchKey" | "NoSuchVersion") => Error::Gone("it has been deleted".into()),
        (_, "InvalidObjectState") => Error::Gone("it has been archived".into()),
        (412 | 416, _) => Error::changed(),
        (_, "ExpiredToken" | "InvalidToken" | "InvalidTokenId" | "TokenRefreshRequired") => {
            Error::Denied(code)
        }
        _ => Error::of_status(status, &code),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_versions_of_keys_that_exist_are_listed() {
        let version = |key, id, latest| {
            format!(
                "<Version><Key>{key}</Key><VersionId>{id}</VersionId><IsLatest>{latest}</IsLatest>\
                 <LastModified>1970-01-01T00:01:00.000Z</LastModified><ETag>&quot;e&quot;</ETag>\
                 <Size>3</Size></Version>"
            )
        };
        let xml = format!(
            "<ListVersionsResult><IsTruncated>true</IsTruncated><EncodingType>url</EncodingType>\
             <NextKeyMarker>c%2Bd</NextKeyMarker><NextVersionIdMarker>5</NextVersionIdMarker>\
             {}{}<DeleteMarker><Key>b</Key><IsLatest>true</IsLatest></DeleteMarker>{}\
             </ListVersionsResult>",
            version("a+%0A", 2, true),
            version("a+%0A", 1, false),
            version("b", 3, false),
        );
        let page = parse(xml.as_bytes(), true).unwrap();
        let (key, version, checksum) = ("a \n".into(), "2".into(), "e".into());
        assert_eq!(page.objects, [Object { key, size: 3, version, checksum, modified: 60 }]);
        assert_eq!(
            page.next.unwrap(),
            [("key-marker", "c+d".into()), ("version-id-marker", "5".into())]
        );
    }

    #[test]
    fn a_web_page_is_not_an_empty_bucket() {
        for page in ["", "<html><body>Welcome</body></html>", "{}"] {
            assert!(parse(page.as_bytes(), false).is_err(), "{page}");
        }
    }
}
