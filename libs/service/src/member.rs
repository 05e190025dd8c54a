//! The processes of the mesh, as their certificates name them.
//!
//! A name is a SPIFFE id: the mesh's prefix, and then `/SERVICE` or `/host/NAME`. Processes talk
//! only to those with the same prefix, so one authority may serve several meshes.

use std::{fmt, str::FromStr};

use anyhow::{Context, bail, ensure};
use berth_api::{Fault, Reason, limits::quote, name::check_id};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Member {
    Gateway,
    Policy,
    Scheduler,
    Volume,
    Snapshot,
    DataMount,
    Host(String),
}

impl Member {
    /// Splits a SPIFFE id into the mesh's prefix and the member.
    pub fn in_id(id: &str) -> anyhow::Result<(&str, Self)> {
        let (before, _) = id.rsplit_once('/').context("it has no path")?;
        let prefix = before.strip_suffix("/host").unwrap_or(before);
        let domain = prefix.strip_prefix("spiffe://").unwrap_or_default();
        ensure!(!domain.is_empty(), "it does not begin with spiffe://DOMAIN/");
        Ok((prefix, id[prefix.len() + 1..].parse()?))
    }
}

impl FromStr for Member {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Ok(match (text, text.strip_prefix("host/")) {
            ("gateway", _) => Self::Gateway,
            ("policy", _) => Self::Policy,
            ("scheduler", _) => Self::Scheduler,
            ("volume", _) => Self::Volume,
            ("snapshot", _) => Self::Snapshot,
            ("data-mount", _) => Self::DataMount,
            (_, Some(name)) => check_id("host", name).map(|_| Self::Host(name.into()))?,
            _ => bail!(
                "{} is not gateway, policy, scheduler, volume, snapshot, data-mount or host/NAME",
                quote(text)
            ),
        })
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gateway => f.write_str("gateway"),
            Self::Policy => f.write_str("policy"),
            Self::Scheduler => f.write_str("scheduler"),
            Self::Volume => f.write_str("volume"),
            Self::Snapshot => f.write_str("snapshot"),
            Self::DataMount => f.write_str("data-mount"),
            Self::Host(name) => write!(f, "host/{name}"),
        }
    }
}

/// Refuses a host that calls in the name of another. Which services may make the call is for the
/// authorization table to say, and a mesh with no TLS cannot tell its hosts apart.
pub fn check_host<T>(request: &tonic::Request<T>, host: &str) -> Result<(), Fault> {
    match request.extensions().get::<Member>() {
        Some(Member::Host(caller)) if caller != host => Err(Reason::NotAllowed.because(format!(
            "the certificate is that of host \"{caller}\", which cannot act as host {}",
            quote(host)
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_a_prefix_and_a_member() {
        let read = |id| Member::in_id(id).ok();
        let host = |name: &str| Member::Host(name.into());
        assert_eq!(read("spiffe://a/policy"), Some(("spiffe://a", Member::Policy)));
        assert_eq!(read("spiffe://a/b/host/h-1"), Some(("spiffe://a/b", host("h-1"))));
        assert_eq!(read("spiffe://a/host/gateway"), Some(("spiffe://a", host("gateway"))));
        for wrong in [
            "",
            "policy",
            "spiffe://policy",
            "spiffe:///policy",
            "spiffe://host/a",
            "https://a/policy",
            "spiffe://a/policy/",
            "spiffe://a/host",
            "spiffe://a/host/",
            "spiffe://a/admin",
        ] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
