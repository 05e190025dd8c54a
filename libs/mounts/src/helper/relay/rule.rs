//! What the rules for both protocols share.

use berth_bucket::{Target, has_dot_segment};
use http::{HeaderMap, Method, StatusCode, request::Parts};
use percent_encoding::percent_decode_str;

use crate::Job;

pub type Verdict<T> = Result<T, StatusCode>;

/// None of these lets a request reach further. A prefix ends in `-`.
const HEADERS: [&str; 15] = [
    "accept-encoding",
    "content-length",
    "content-md5",
    "content-range",
    "content-type",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "range",
    "x-amz-copy-source-range",
    "x-amz-meta-",
    "x-amz-metadata-directive",
    "x-goog-hash",
    "x-guploader-no-308",
    "x-upload-content-",
];

pub struct Confines {
    pub bucket: String,
    /// Empty, or it ends in `/`.
    pub prefix: String,
    pub writable: bool,
}

pub struct Asked<'a> {
    pub method: &'a Method,
    /// Still encoded.
    pub path: &'a str,
    pub query: Vec<(String, String)>,
    pub headers: &'a HeaderMap,
}

/// What a request means for the bytes of its object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    None,
    /// It is a step of an upload.
    Prepares,
    /// If it succeeds, the object is as the driver has it.
    Settles,
}

#[derive(Debug)]
pub struct Passed {
    pub target: Target,
    pub headers: HeaderMap,
    /// Below the prefix.
    pub key: String,
    /// What it copies, also below the prefix.
    pub source: Option<String>,
    pub effect: Effect,
}

impl<'a> Asked<'a> {
    pub fn of(head: &'a Parts) -> Self {
        let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        Self {
            method: &head.method,
            path: head.uri.path(),
            query: query.into_owned().collect(),
            headers: &head.headers,
        }
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(given, _)| given == name).map(|(_, value)| &**value)
    }

    /// Passes it on to `path`, if each of its parameters is `known` and is given once.
    pub fn passed(
        &self,
        path: String,
        known: &[&str],
        key: &str,
        effect: Effect,
    ) -> Verdict<Passed> {
        let once = |name: &str| self.query.iter().filter(|(given, _)| given == name).count() == 1;
        let methods =
            [Method::GET, Method::HEAD, Method::PUT, Method::POST, Method::PATCH, Method::DELETE];
        if !methods.contains(self.method)
            || !self.query.iter().all(|(name, _)| known.contains(&&**name) && once(name))
        {
            return Err(StatusCode::FORBIDDEN);
        }
        let is_safe = |name: &str| {
            HEADERS
                .iter()
                .any(|&safe| name == safe || safe.ends_with('-') && name.starts_with(safe))
        };
        let headers = self.headers.iter().filter(|(name, _)| is_safe(name.as_str()));
        let headers = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
        Ok(Passed {
            target: Target { path, query: self.query.clone() },
            headers,
            key: key.into(),
            source: None,
            effect,
        })
    }
}

pub fn decode(text: &str) -> Verdict<String> {
    Ok(percent_decode_str(text).decode_utf8().map_err(|_| StatusCode::BAD_REQUEST)?.into())
}

impl Confines {
    pub fn of(job: &Job) -> Self {
        let prefix = if job.prefix.is_empty() { String::new() } else { format!("{}/", job.prefix) };
        Self { bucket: job.bucket.clone(), prefix, writable: job.writable }
    }

    /// The part of a key that is below the prefix. To a reader, nothing else exists.
    pub fn below<'a>(&self, method: &Method, key: &'a str) -> Verdict<&'a str> {
        let below =
            key.strip_prefix(&self.prefix).filter(|_| !key.is_empty() && !has_dot_segment(key));
        match method.is_safe() {
            true => below.ok_or(StatusCode::NOT_FOUND),
            false => below.filter(|_| self.writable).ok_or(StatusCode::FORBIDDEN),
        }
    }

    /// A listing of the whole bucket becomes one of the prefix.
    pub fn listing(&self, asked: &Asked, path: String, known: &[&str]) -> Verdict<Passed> {
        let prefix = asked.parameter("prefix").filter(|it| !it.is_empty()).unwrap_or(&self.prefix);
        let whole_names = prefix.rsplit_once('/').map_or("", |(names, _)| names);
        if asked.method != Method::GET
            || !prefix.starts_with(&self.prefix)
            || has_dot_segment(whole_names)
        {
            return Err(StatusCode::FORBIDDEN);
        }
        let mut passed = asked.passed(path, known, "", Effect::None)?;
        passed.target.query.retain(|(name, _)| name != "prefix");
        Ok(Passed { target: passed.target.with("prefix", prefix), ..passed })
    }
}
