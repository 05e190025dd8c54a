//! The header that a rule adds, with places for secrets in it.

use base64::{Engine, prelude::BASE64_STANDARD};
use berth_api::{limits::quote, name::check_id, policy::v1::Injection};
use http::{HeaderName, HeaderValue, header::AUTHORIZATION};

const OPENING: &str = "{secret:";
const TEMPLATE_BYTES: usize = 4096;
/// With its secrets in it. Few servers take a longer header.
const VALUE_BYTES: usize = 16 << 10;
/// These say where a request goes, or where it ends.
#[rustfmt::skip]
const RESERVED: [&str; 9] = [
    "connection", "content-length", "expect", "host", "keep-alive", "te", "trailer",
    "transfer-encoding", "upgrade",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    pub header: HeaderName,
    parts: Vec<Part>,
    basic: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    Secret(String),
}

/// Why a credential cannot be made.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("secret \"{0}\" does not exist")]
    Missing(String),
    #[error("a secret for the header {0} has a line break or another control character")]
    NotAHeader(HeaderName),
    #[error("with its secrets, the header {0} has more than {VALUE_BYTES} bytes")]
    TooLong(HeaderName),
}

impl Credential {
    pub(crate) fn compile(injection: &Injection) -> Result<Self, String> {
        let Injection { header, value, username, password } = injection;
        let credential = match [header, value, username, password].map(|text| !text.is_empty()) {
            [true, true, false, false] => {
                let name = HeaderName::try_from(header)
                    .map_err(|_| format!("{} is not a header's name", quote(header)))?;
                if RESERVED.contains(&name.as_str()) {
                    return Err(format!("the header {name} cannot be set"));
                }
                Self { header: name, parts: parse(value)?, basic: false }
            }
            [false, false, true, _] | [false, false, _, true] => {
                let parts = [parse(username)?, vec![Part::Text(":".into())], parse(password)?];
                Self { header: AUTHORIZATION, parts: parts.concat(), basic: true }
            }
            _ => return Err("give `header` and `value`, or `username` and `password`".into()),
        };
        if credential.secrets().next().is_none() {
            return Err(
                "it names no secret: write {secret:NAME}, since a policy can be read".into()
            );
        }
        Ok(credential)
    }

    /// The ids of the secrets in it.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Secret(id) => Some(id.as_str()),
            Part::Text(_) => None,
        })
    }

    /// The header's value, marked as sensitive.
    pub fn render<'a>(
        &self,
        secret: impl Fn(&str) -> Option<&'a [u8]>,
    ) -> Result<HeaderValue, Unusable> {
        let mut text = Vec::new();
        for part in &self.parts {
            text.extend(match part {
                Part::Text(text) => text.as_bytes(),
                Part::Secret(id) => secret(id).ok_or_else(|| Unusable::Missing(id.clone()))?,
            });
            if text.len() > VALUE_BYTES {
                return Err(Unusable::TooLong(self.header.clone()));
            }
        }
        if self.basic {
            text = format!("Basic {}", BASE64_STANDARD.encode(text)).into();
        }
        let mut value =
            HeaderValue::try_from(text).map_err(|_| Unusable::NotAHeader(self.header.clone()))?;
        value.set_sensitive(true);
        Ok(value)
    }
}

/// No error repeats the template, in which somebody may have put a secret's value by mistake.
fn parse(template: &str) -> Result<Vec<Part>, String> {
    if template.len() > TEMPLATE_BYTES || template.chars().any(char::is_control) {
        return Err(format!(
            "a value has at most {TEMPLATE_BYTES} bytes, and no control character"
        ));
    }
    let mut pieces = template.split(OPENING);
    let mut parts = Vec::from_iter(pieces.next().map(|text| Part::Text(text.into())));
    for piece in pieces {
        let (id, text) = piece.split_once('}').ok_or("a {secret:NAME} is not closed")?;
        let id = id.trim();
        check_id("", id).map_err(|_| "the NAME in a {secret:NAME} is not a secret's name")?;
        parts.extend([Part::Secret(id.into()), Part::Text(text.into())]);
    }
    Ok(parts)
}
