//! Resource names: `tenants/{tenant}/volumes/{volume}`, or any tail of that.

use std::fmt;

use crate::{Fault, limits::quote};

const ID_BYTES: usize = 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Tenant,
    Key,
    Image,
    Volume,
    Sandbox,
    Snapshot,
    Host,
    Policy,
    Secret,
    Preview,
    Mount,
    Manifest,
    Effect,
}

impl Kind {
    /// Those that have a /workspace.
    pub const WORKSPACES: &[Self] = &[Self::Sandbox, Self::Volume, Self::Snapshot];

    pub fn collection(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Tenant => ("tenant", "tenants"),
            Self::Key => ("key", "keys"),
            Self::Image => ("image", "images"),
            Self::Volume => ("volume", "volumes"),
            Self::Sandbox => ("sandbox", "sandboxes"),
            Self::Snapshot => ("snapshot", "snapshots"),
            Self::Host => ("host", "hosts"),
            Self::Policy => ("policy", "policies"),
            Self::Secret => ("secret", "secrets"),
            Self::Preview => ("preview", "previews"),
            Self::Mount => ("mount", "mounts"),
            Self::Manifest => ("manifest", "manifests"),
            Self::Effect => ("effect", "effects"),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().0)
    }
}

/// A name taken apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name<'a> {
    pub tenant: Option<&'a str>,
    pub kind: Kind,
    pub id: &'a str,
}

impl<'a> Name<'a> {
    /// Reads `text` as the name of one of `kinds`. A bare id serves only when there is one kind.
    pub fn parse(field: &str, text: &'a str, kinds: &[Kind]) -> Result<Self, Fault> {
        let find = |collection| kinds.iter().copied().find(|kind| kind.collection() == collection);
        let parts: Vec<_> = text.splitn(5, '/').collect();
        let (tenant, kind, id) = match (parts.as_slice(), kinds) {
            (&[id], &[kind]) => (None, Some(kind), id),
            (&[collection, id], _) => (None, find(collection), id),
            (&["tenants", tenant, collection, id], _) => (Some(tenant), find(collection), id),
            _ => (None, None, text),
        };
        let Some(kind) = kind else {
            let forms: Vec<_> = kinds.iter().map(|k| format!("{}/NAME", k.collection())).collect();
            let problem = format!("{} is not of the form {}", quote(text), forms.join(" or "));
            return Err(Fault::invalid(field, problem));
        };
        for id in tenant.into_iter().chain([id]) {
            check_id(field, id)?;
        }
        Ok(Self { tenant, kind, id })
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(tenant) = self.tenant {
            write!(f, "tenants/{tenant}/")?;
        }
        write!(f, "{}/{}", self.kind.collection(), self.id)
    }
}

/// The last part of a name.
pub fn id_of(name: &str) -> &str {
    name.rsplit_once('/').map_or(name, |(_, id)| id)
}

/// An id is safe as a path segment, a host name and a command-line argument.
pub fn check_id(field: &str, id: &str) -> Result<(), Fault> {
    if id.is_empty() {
        return Err(Fault::invalid(field, "a name is required"));
    }
    let plain = id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    if plain && id.len() <= ID_BYTES && id.as_bytes()[0].is_ascii_alphanumeric() {
        return Ok(());
    }
    Err(Fault::invalid(
        field,
        format!(
            "{} is not a valid name: use 1 to {ID_BYTES} letters, digits or any of - _ . \
             and begin with a letter or digit",
            quote(id)
        ),
    ))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn every_tail_of_a_name_means_the_same() {
        for text in ["tenants/t/volumes/v", "volumes/v", "v"] {
            let name = Name::parse("name", text, &[Kind::Volume]).unwrap();
            assert_eq!((name.kind, name.id), (Kind::Volume, "v"));
        }
    }

    #[test]
    fn a_bare_id_is_ambiguous_between_two_kinds() {
        let fault = Name::parse("source", "v", &[Kind::Volume, Kind::Snapshot]).unwrap_err();
        assert!(fault.message.contains("volumes/NAME or snapshots/NAME"), "{fault}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_parses_is_a_plain_segment_and_prints_back(
            text in "(tenants/[a.]{0,2}/)?(volumes/|keys/)?[aZ0./ é-]{0,3}"
        ) {
            if let Ok(name) = Name::parse("name", &text, &[Kind::Volume]) {
                prop_assert!(!name.id.contains(['/', ' ']) && !name.id.starts_with(['.', '-']));
                prop_assert!(name.to_string().ends_with(&text));
            }
        }
    }
}
