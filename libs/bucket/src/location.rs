//! Where a mount's data is, and the URLs that lead there.

use berth_api::{limits::quote, mount::v1::Source};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use crate::{Error, Result};

const KEY_BYTES: usize = 1024;
const URL_BYTES: usize = 2048;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    S3,
    R2,
    Gcs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub cloud: Cloud,
    pub bucket: String,
    /// Empty, or it ends in `/`.
    pub prefix: String,
    endpoint: Option<Url>,
    region: String,
}

/// A request's path, encoded, and its query, not yet encoded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    pub path: String,
    pub query: Vec<(String, String)>,
}

impl Target {
    #[must_use]
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.query.push((name.into(), value.to_string()));
        self
    }
}

/// Text as one segment of a path, or one value of a query.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// A URL cannot name such a key: whoever reads it resolves the dots.
pub fn has_dot_segment(key: &str) -> bool {
    key.split('/').any(|segment| matches!(segment, "." | ".."))
}

impl Location {
    /// No error repeats an endpoint, which may have a password in it.
    pub fn parse(source: &Source) -> Result<Self> {
        let wrong = |problem: &str| Error::invalid("address", problem);
        let forms = "write s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or r2://BUCKET/PREFIX";
        let (scheme, rest) = source.address.trim().split_once("://").ok_or_else(|| wrong(forms))?;
        let cloud = match scheme.to_ascii_lowercase().as_str() {
            "s3" => Cloud::S3,
            "r2" => Cloud::R2,
            "gs" => Cloud::Gcs,
            _ => return Err(wrong(forms)),
        };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let plain = bucket.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
        let begins = bucket.starts_with(|c: char| c.is_ascii_alphanumeric());
        if !plain || !begins || !(3..=222).contains(&bucket.len()) {
            return Err(wrong("a bucket's name has 3 to 222 letters, digits or any of - _ ."));
        }
        let prefix = prefix.strip_suffix('/').unwrap_or(prefix);
        let hollow = !prefix.is_empty() && prefix.split('/').any(str::is_empty);
        if hollow || has_dot_segment(prefix) || prefix.contains(char::is_control) {
            let problem = "has a control character, or a part that is empty, \".\" or \"..\"";
            return Err(wrong(&format!("the prefix {} {problem}", quote(prefix))));
        } else if prefix.len() >= KEY_BYTES {
            return Err(wrong(&format!("a prefix must be under {KEY_BYTES} bytes")));
        }

        let region = source.region.trim().to_ascii_lowercase();
        if region.len() > 63 || !region.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-') {
            return Err(Error::invalid("region", "it has up to 63 letters, digits or dashes"));
        }
        let endpoint = Some(source.endpoint.trim()).filter(|text| !text.is_empty());
        let endpoint = endpoint.map(parse_endpoint).transpose()?;
        if cloud == Cloud::R2 && endpoint.is_none() {
            let problem = "R2 needs one: https://ACCOUNT.r2.cloudflarestorage.com";
            return Err(Error::invalid("endpoint", problem));
        }
        let prefix = if prefix.is_empty() { String::new() } else { format!("{prefix}/") };
        Ok(Self { cloud, bucket: bucket.into(), prefix, endpoint, region })
    }

    /// In its one spelling.
    pub fn source(&self) -> Source {
        let scheme = match self.cloud {
            Cloud::S3 => "s3",
            Cloud::R2 => "r2",
            Cloud::Gcs => "gs",
        };
        let address = format!("{scheme}://{}/{}", self.bucket, self.prefix);
        let endpoint = self.endpoint.as_ref().map_or("", Url::as_str);
        Source {
            address: address.trim_end_matches('/').into(),
            endpoint: endpoint.trim_end_matches('/').into(),
            region: self.region.clone(),
        }
    }

    pub(crate) fn region(&self) -> &str {
        match (self.region.as_str(), self.cloud) {
            ("", Cloud::R2) => "auto",
            ("", _) => "us-east-1",
            (region, _) => region,
        }
    }

    pub(crate) fn endpoint(&self) -> Url {
        let usual = || match (self.cloud, self.region()) {
            (Cloud::Gcs, _) => "https://storage.googleapis.com".into(),
            (_, region) if region.starts_with("cn-") => {
                format!("https://s3.{region}.amazonaws.com.cn")
            }
            (_, region) => format!("https://s3.{region}.amazonaws.com"),
        };
        self.endpoint.clone().unwrap_or_else(|| usual().parse().expect("the region is plain"))
    }

    /// The path of an object in S3's protocol, by its whole key.
    pub fn path_of(&self, key: &str) -> Target {
        let segments: Vec<_> = key.split('/').map(encode).collect();
        Target { path: format!("/{}/{}", self.bucket, segments.join("/")), query: Vec::new() }
    }

    pub(crate) fn url(&self, target: &Target) -> Result<Url> {
        if has_dot_segment(&target.path) {
            return Err(Error::Gone("no URL can name its key".into()));
        }
        let mut url = self.endpoint();
        url.set_path(&format!("{}{}", url.path().trim_end_matches('/'), target.path));
        let pairs =
            target.query.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value)));
        let query = Vec::from_iter(pairs).join("&");
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
        Ok(url)
    }
}

fn parse_endpoint(text: &str) -> Result<Url> {
    let plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password()) == ("", None)
            && (url.query(), url.fragment()) == (None, None)
            && text.len() <= URL_BYTES
    };
    let problem = "it must be an http or https URL with no user or query";
    Url::parse(text).ok().filter(plain).ok_or_else(|| Error::invalid("endpoint", problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(address: &str, endpoint: &str) -> Result<Location> {
        Location::parse(&Source {
            address: address.into(),
            endpoint: endpoint.into(),
            region: "".into(),
        })
    }

    #[test]
    fn every_spelling_of_an_address_is_one() {
        for text in ["s3://data/a b/c", " S3://data/a b/c/\r\n"] {
            assert_eq!(parse(text, "").unwrap().source().address, "s3://data/a b/c");
        }
        assert_eq!(parse("gs://data/", "").unwrap().prefix, "");
    }

    #[test]
    fn a_malformed_address_or_endpoint_is_named_and_no_password_is_repeated() {
        let field = |address, endpoint| match parse(address, endpoint) {
            Err(Error::Invalid { field, problem }) if !problem.contains("hunter2") => field,
            other => panic!("{address} {endpoint}: {other:?}"),
        };
        for address in [
            "",
            "data/a",
            "ftp://data",
            "s3://",
            "s3://-o-x",
            "s3://u:hunter2@data",
            "s3://data//a",
            "s3://data/../b",
        ] {
            assert_eq!(field(address, ""), "address");
        }
        for endpoint in ["", "store", "ftp://store", "http://u:hunter2@store", "http://store?a"] {
            assert_eq!(field("r2://data", endpoint), "endpoint");
        }
    }

    #[test]
    fn a_key_stays_text_in_a_url() {
        let location = parse("s3://data", "http://store.test/base/").unwrap();
        let url = location.url(&location.path_of("a b/%2e%2e/?#\\é").with("v", "a&b=+")).unwrap();
        let expected = "http://store.test/base/data/a%20b/%252e%252e/%3F%23%5C%C3%A9?v=a%26b%3D%2B";
        assert_eq!(url.as_str(), expected);
        assert!(location.url(&location.path_of("a/../../other/b")).is_err());
    }
}
