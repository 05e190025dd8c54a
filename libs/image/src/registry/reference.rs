use berth_tarball::quote;
use reqwest::Url;

use crate::{Error, digest::Digest};

/// A reference as `docker pull` takes it.
#[derive(Debug)]
pub struct Reference {
    /// With its port, if it has one.
    pub host: String,
    pub repository: String,
    /// The digest if there is one, or else the tag.
    pub version: String,
    pub digest: Option<Digest>,
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self, Error> {
        // Text with a password in it, as in `user:password@host/name`, must not be repeated.
        let before_at = text.rsplit_once('@').filter(|(_, after)| !after.starts_with("sha256:"));
        let shown = quote(before_at.map_or(text.into(), |(_, after)| format!("…@{after}")));
        let bad = |why: &dyn std::fmt::Display| {
            Error::BadReference(format!("{shown} is not [HOST/]NAME[:TAG][@DIGEST]: {why}"))
        };
        // The parser knows no IPv6 hosts, so it is shown another.
        let ipv6 = text.split_once('/').filter(|(host, _)| host.starts_with('['));
        let plain = ipv6.map_or(text.into(), |(_, rest)| format!("localhost/{rest}"));
        let parsed: oci_spec::distribution::Reference = plain.parse().map_err(|why| bad(&why))?;
        let host = match ipv6.map_or(parsed.registry(), |(host, _)| host) {
            "docker.io" => "registry-1.docker.io",
            host => host,
        };
        if host.contains(['@', '?', '#', '\\']) || Url::parse(&format!("https://{host}")).is_err() {
            return Err(bad(&"invalid host or port"));
        }
        let digest = parsed.digest().map(|digest| Digest::try_from(digest.to_owned()));
        Ok(Self {
            host: host.into(),
            repository: parsed.repository().into(),
            version: parsed.digest().or(parsed.tag()).unwrap_or("latest").into(),
            digest: digest.transpose().map_err(|why| bad(&why))?,
        })
    }
}
