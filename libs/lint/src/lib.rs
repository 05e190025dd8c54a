//! Finds what in a workspace would not survive a stop, a fork or a move, and what should not.
//!
//! It judges the names and bytes that it is given, and opens nothing. Paths are relative to
//! /workspace. A credential is named by its kind and its line, and is never shown.

mod credentials;
mod handoff;
mod links;
mod paths;
mod role;
mod scratch;
#[cfg(test)]
mod tests;

use berth_api::path::is_within;
use regex::bytes::{Regex, RegexBuilder};

use self::role::Role;
pub use self::{handoff::Handoff, scratch::leftover};

/// A larger file is not read.
pub const FILE_BYTES: u64 = 1 << 20;
/// Of each problem.
const FINDINGS_PER_FILE: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    AbsolutePath,
    OutsideLink,
    Credential,
    ScratchWork,
    MissingHandoff,
    StaleHandoff,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub problem: Problem,
    pub path: Vec<u8>,
    /// From 1. Zero if it is about the whole file.
    pub line: u32,
    pub message: String,
}

impl Problem {
    fn at(self, path: &[u8], message: impl Into<String>) -> Finding {
        Finding { problem: self, path: path.into(), line: 0, message: message.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Linter {
    pub handoff: Vec<u8>,
    /// Absolute paths that come back wherever the sandbox does: its data mounts.
    pub mounts: Vec<Vec<u8>>,
}

impl Linter {
    /// False for dependencies, build output and git's own files.
    pub fn reads(&self, path: &[u8]) -> bool {
        self.role(path) != Role::Foreign
    }

    /// In the order of their lines.
    pub fn file(&self, path: &[u8], content: &[u8]) -> Vec<Finding> {
        if content.contains(&0) {
            return Vec::new();
        }
        let role = self.role(path);
        let about = |problem: Problem| {
            move |(offset, message): (usize, String)| (offset, problem.at(path, message))
        };
        let secrets = credentials::find(role, content).map(about(Problem::Credential));
        let places =
            paths::find(role, content, |path| role == Role::Tooling || self.is_mounted(path));
        let places = places.map(about(Problem::AbsolutePath)).take(FINDINGS_PER_FILE);
        let mut found = Vec::from_iter(places.chain(secrets.take(FINDINGS_PER_FILE)));
        found.sort_by_key(|&(offset, _)| offset);
        let (mut counted, mut line) = (0, 1);
        let mut found = Vec::from_iter(found.into_iter().map(|(offset, finding)| {
            line += content[counted..offset].iter().filter(|&&byte| byte == b'\n').count() as u32;
            counted = offset;
            Finding { line, ..finding }
        }));
        found.dedup_by_key(|finding| (finding.line, finding.problem));
        found
    }

    fn role(&self, path: &[u8]) -> Role {
        if self.is_handoff(path) { Role::Handoff } else { Role::of(path) }
    }

    fn is_handoff(&self, path: &[u8]) -> bool {
        path.eq_ignore_ascii_case(&self.handoff)
    }

    fn is_mounted(&self, path: &[u8]) -> bool {
        self.mounts.iter().any(|top| is_within(path, top))
    }
}

/// False for what tools make, and for git's own files: changing those is no work to hand over.
pub fn is_work(path: &[u8]) -> bool {
    !matches!(Role::of(path), Role::Foreign | Role::Tooling)
}

/// Matches bytes, with spaces and comments in `text` ignored.
fn pattern(text: &str) -> Regex {
    let built = RegexBuilder::new(text).unicode(false).ignore_whitespace(true).build();
    built.expect("the tests use every pattern")
}

/// For a message: quoted, printable, short, and with no token.
fn show(text: &[u8]) -> String {
    const MOST: usize = 200;
    let text = credentials::mask(text);
    let cut = if text.len() > MOST { "…" } else { "" };
    format!("{:?}{cut}", String::from_utf8_lossy(&text[..text.len().min(MOST)]))
}
