//! What may be read and written in a workspace. Paths here are bytes, relative to the workspace, with
//! no `.`, `..` or final slash. The workspace itself is the empty path.

use std::{collections::BTreeMap, fmt};

use berth_api::{limits::quote, policy::v1 as api};

use crate::{Problem, RULES};

const PATH_BYTES: usize = 4096;

/// From the least to the most that is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Hidden,
    ReadOnly,
    Writable,
}

/// As a policy file spells it.
impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hidden => "hidden",
            Self::ReadOnly => "read_only",
            Self::Writable => "writable",
        })
    }
}

/// The default allows everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    paths: BTreeMap<Vec<u8>, Access>,
}

impl Scope {
    pub fn compile(scope: &api::Scope) -> Result<Self, Problem> {
        Self::compile_at_most(scope, RULES)
    }

    /// For a scope that may have `most` paths.
    pub fn compile_at_most(scope: &api::Scope, most: usize) -> Result<Self, Problem> {
        let lists = [
            (Access::ReadOnly, &scope.read_only),
            (Access::Hidden, &scope.hidden),
            (Access::Writable, &scope.writable),
        ];
        if lists.iter().map(|(_, list)| list.len()).sum::<usize>() > most {
            return Err(Problem::new("scope", format!("it may have {most} paths")));
        }
        let mut paths = BTreeMap::new();
        for (access, list) in lists {
            for (position, text) in list.iter().enumerate() {
                let refuse = |cause: &str| {
                    let field = format!("scope.{access}[{position}]");
                    Problem::new(field, format!("{} {cause}", quote(text)))
                };
                if text.contains('*') {
                    return Err(refuse(
                        "has a wildcard, but a path already stands for all below it",
                    ));
                }
                match paths.insert(Self::relative(text).map_err(refuse)?, access) {
                    Some(other) if other != access => {
                        return Err(refuse(&format!("is {other} too")));
                    }
                    _ => {}
                }
            }
        }
        Ok(Self { paths })
    }

    /// Reads a path as a person writes it, or says what is wrong with it.
    pub fn relative(text: &str) -> Result<Vec<u8>, &'static str> {
        let mut names = Vec::from_iter(text.split('/').filter(|name| !["", "."].contains(name)));
        if text.is_empty() || text.len() > PATH_BYTES || text.contains('\0') {
            return Err("is not a path");
        } else if names.contains(&"..") {
            return Err("has a .. in it");
        } else if text.starts_with('/') {
            if names.first() != Some(&"workspace") {
                return Err("is not in /workspace");
            }
            names.remove(0);
        }
        Ok(names.join("/").into())
    }

    /// Allows only what both allow.
    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        let lesser = |path: &Vec<u8>| (path.clone(), self.access(path).min(other.access(path)));
        Self { paths: self.paths.keys().chain(other.paths.keys()).map(lesser).collect() }
    }

    /// The inverse of [`Self::compile`].
    pub fn describe(&self) -> api::Scope {
        let list = |wanted| {
            let paths = self.paths().filter(|&(_, access)| access == wanted);
            let paths = paths.map(|(path, _)| if path.is_empty() { b"." } else { path });
            paths.map(|path| String::from_utf8_lossy(path).into()).collect()
        };
        api::Scope {
            read_only: list(Access::ReadOnly),
            hidden: list(Access::Hidden),
            writable: list(Access::Writable),
        }
    }

    /// Whether it allows everything, and so needs no filter.
    pub fn is_open(&self) -> bool {
        self.paths.values().all(|&access| access == Access::Writable)
    }

    /// Each path that it names, parents first.
    pub fn paths(&self) -> impl Iterator<Item = (&[u8], Access)> {
        self.paths.iter().map(|(path, &access)| (path.as_slice(), access))
    }

    pub fn access(&self, path: &[u8]) -> Access {
        self.rule(path).map_or(Access::Writable, |(_, access)| access)
    }

    /// The longest of its paths that is `path` or above it.
    pub fn rule<'a>(&self, path: &'a [u8]) -> Option<(&'a [u8], Access)> {
        let ends = (0..=path.len()).rev();
        let ends = ends.filter(|&end| end == 0 || path.get(end).is_none_or(|&byte| byte == b'/'));
        ends.map(|end| &path[..end]).find_map(|above| Some((above, *self.paths.get(above)?)))
    }

    /// Its paths that are strictly below `directory`.
    pub fn below(&self, directory: &[u8]) -> impl Iterator<Item = (&[u8], Access)> {
        let start = if directory.is_empty() { Vec::new() } else { [directory, b"/"].concat() };
        let from = self.paths.range(start.clone()..).filter(|(path, _)| !path.is_empty());
        let below = from.take_while(move |(path, _)| path.starts_with(&start));
        below.map(|(path, &access)| (path.as_slice(), access))
    }
}
