//! Which of Cloud Storage's requests a driver may make: those of the JSON API, and plain reads.

use berth_bucket::{Target, encode};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde::{Deserialize, de::IgnoredAny};
use url::Url;

use super::rule::{Asked, Confines, Effect, Passed, Verdict, decode};

const LISTING: [&str; 14] = [
    "alt",
    "delimiter",
    "endOffset",
    "fields",
    "includeFoldersAsPrefixes",
    "includeTrailingDelimiter",
    "matchGlob",
    "maxResults",
    "pageToken",
    "prefix",
    "prettyPrint",
    "projection",
    "startOffset",
    "versions",
];
const OBJECT: [&str; 14] = [
    "alt",
    "fields",
    "generation",
    "ifGenerationMatch",
    "ifMetagenerationMatch",
    "ifSourceGenerationMatch",
    "ifSourceMetagenerationMatch",
    "name",
    "prettyPrint",
    "projection",
    "rewriteToken",
    "sourceGeneration",
    "uploadType",
    "upload_id",
];

pub fn admit(confines: &Confines, asked: &Asked) -> Verdict<Passed> {
    let segments = asked.path.split('/').skip(1).map(decode).collect::<Verdict<Vec<_>>>()?;
    let path = String::from_iter(segments.iter().map(|segment| format!("/{}", encode(segment))));
    let ours = |bucket: &str| bucket == confines.bucket;
    let object = |key: &str, effect| {
        asked.passed(path.clone(), &OBJECT, confines.below(asked.method, key)?, effect)
    };
    match *Vec::from_iter(segments.iter().map(String::as_str)) {
        ["storage", "v1", "b", bucket, "o"] if ours(bucket) => {
            confines.listing(asked, path.clone(), &LISTING)
        }
        ["storage", "v1", "b", bucket, "o", key] if ours(bucket) => {
            object(key, if asked.method == Method::DELETE { Effect::Settles } else { Effect::None })
        }
        ["storage", "v1", "b", bucket, "o", key, "compose"] if ours(bucket) => {
            object(key, Effect::Settles)
        }
        ["storage", "v1", "b", from, "o", source, "rewriteTo" | "copyTo", "b", to, "o", key]
            if ours(from) && ours(to) =>
        {
            let source = Some(confines.below(asked.method, source)?.into());
            Ok(Passed { source, ..object(key, Effect::None)? })
        }
        // The name in the query overrides any in the body.
        ["upload", "storage", "v1", "b", bucket, "o"] if ours(bucket) => {
            let begins = asked.parameter("uploadType") == Some("resumable")
                && asked.parameter("upload_id").is_none();
            object(
                asked.parameter("name").unwrap_or_default(),
                if begins { Effect::Prepares } else { Effect::Settles },
            )
        }
        [bucket, key] if ours(bucket) && asked.method.is_safe() => object(key, Effect::None),
        _ => Err(StatusCode::FORBIDDEN),
    }
}

/// Whether its body names the objects that it joins.
pub fn composes(asked: &Asked) -> bool {
    !asked.method.is_safe()
        && decode(asked.path).is_ok_and(|path| path.ends_with("/compose"))
        && asked.path.split('/').count() == 8
}

pub fn admit_sources(confines: &Confines, body: &[u8]) -> Verdict<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Composition {
        #[serde(rename = "kind")]
        _kind: Option<IgnoredAny>,
        #[serde(rename = "destination")]
        _destination: Option<IgnoredAny>,
        source_objects: Vec<Source>,
    }
    #[derive(Deserialize)]
    struct Source {
        name: String,
    }
    let composition: Composition =
        serde_json::from_slice(body).map_err(|_| StatusCode::BAD_REQUEST)?;
    composition
        .source_objects
        .iter()
        .try_for_each(|it| confines.below(&Method::POST, &it.name).map(drop))
}

/// Where the driver is to go on with an upload that `begun` began, and that the store has at `theirs`.
pub fn session(endpoint: &str, begun: &Target, theirs: &HeaderValue) -> Option<HeaderValue> {
    let theirs = Url::parse(theirs.to_str().ok()?).ok()?;
    let (_, id) = theirs.query_pairs().find(|(name, _)| name == "upload_id")?;
    let mut ours = Url::parse(&format!("{endpoint}{}", begun.path)).ok()?;
    ours.query_pairs_mut().extend_pairs(&begun.query).append_pair("upload_id", &id);
    ours.as_str().parse().ok()
}

/// Whether an answer is to a part of an upload that is not its last.
pub fn wants_more(headers: &HeaderMap) -> bool {
    headers.contains_key("x-http-status-code-override")
}
