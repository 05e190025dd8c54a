//! Names and addresses, and the patterns that match them.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
};

use berth_api::limits::quote;
use ipnet::Ipv4Net;

const NAME_BYTES: usize = 253;
const LABEL_BYTES: usize = 63;

/// Where traffic is going, in the one spelling that rules see.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// Lower-case ASCII, with no final dot.
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// Reads a URL's host. Whatever a resolver could take for a number, such as `0x7f.1`, is an
    /// address and never a name.
    pub fn parse(text: &str) -> Option<Self> {
        // A URL's parser would decode the one, and take its time over the other.
        if text.contains('%') || text.len() > 4 * NAME_BYTES {
            return None;
        }
        match url::Host::parse(text).ok()? {
            url::Host::Ipv4(address) => Some(Self::Address(address.into())),
            url::Host::Ipv6(address) => Some(Self::Address(address.to_canonical())),
            url::Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
                let sound = |label: &str| {
                    (1..=LABEL_BYTES).contains(&label.len()) && label.bytes().all(plain)
                };
                (name.len() <= NAME_BYTES && name.split('.').all(sound))
                    .then(|| Self::Name(name.into()))
            }
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Pattern {
    Name(String),
    /// Every name with this ending, which begins with a dot.
    Below(String),
    AnyName,
    Range(Ipv4Net),
}

impl Pattern {
    pub fn host(text: &str) -> Result<Self, String> {
        let below = text.strip_prefix("*.");
        let (name, shown) = (below.unwrap_or(text), quote(text));
        match Host::parse(name) {
            _ if text == "*" => Ok(Self::AnyName),
            _ if name.contains('*') => Err(format!(
                "{shown} is a bad wildcard: a star stands only for the first labels, as in *.example.com"
            )),
            Some(Host::Name(name)) if below.is_none() => Ok(Self::Name(name)),
            Some(Host::Name(name)) => Ok(Self::Below(format!(".{name}"))),
            Some(Host::Address(_)) => Err(format!("{shown} is an address: give it as `cidr`")),
            None if name.contains([':', '/']) => Err(format!(
                "{shown} is not a host name: leave out the scheme, and use `ports` and `paths`"
            )),
            None if below.is_some() => Err(format!("{shown} is a bad wildcard: no name follows")),
            None => Err(format!("{shown} is not a host name")),
        }
    }

    pub fn range(text: &str) -> Result<Self, String> {
        let range = text.parse().or_else(|_| text.parse::<Ipv4Addr>().map(Ipv4Net::from));
        match range {
            Ok(range) if range == range.trunc() => Ok(Self::Range(range)),
            Ok(range) => Err(format!("{range} may mean {} or {}", range.trunc(), range.addr())),
            Err(_) => Err(format!("{} is not an IPv4 address or range", quote(text))),
        }
    }

    pub fn matches(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Name(own), Host::Name(name)) => own == name,
            (Self::Below(ending), Host::Name(name)) => name.ends_with(ending),
            (Self::AnyName, Host::Name(_)) => true,
            (Self::Range(range), Host::Address(IpAddr::V4(address))) => range.contains(address),
            _ => false,
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Below(ending) => write!(f, "*{ending}"),
            Self::AnyName => f.write_str("*"),
            Self::Range(range) => range.fmt(f),
        }
    }
}
