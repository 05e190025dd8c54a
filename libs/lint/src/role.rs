//! What a file is for, by its path. That decides how much in it is taken seriously.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::pattern;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Made by a tool, which makes it again.
    Foreign,
    /// Made by a tool too, and yet a place where tokens end up: a clone's address, or a line added
    /// to a virtual environment's script. Its paths are the tool's own.
    Tooling,
    /// Tests, docs, records and recipes for other machines, whose paths and passwords are made up
    /// or are not used here.
    Illustration,
    /// The next session goes by every word of it.
    Handoff,
    /// Code and settings.
    Working,
}

static FOREIGN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^|/) (?: node_modules | site-packages | vendor | target | __pycache__ | \.?venv | \.git
            | \.tox | \.nox | \.cache | \.\w+_cache | \.gradle | \.next | \.yarn | \.pnpm-store ) /",
    )
});

static TOOLING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?: (?:^|/) \.git/config | /bin/ [Aa]ctivate (?: \.\w+ )? ) $"));

static ILLUSTRATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i) (?:^|/) (?: docs? | examples? | samples? | tests? | __tests__ | specs? | testdata
                | fixtures? | \.github | \.circleci | \.devcontainer ) /
            | (?:^|/) (?: readme | changelog | test_ | dockerfile | \.gitlab-ci ) [^/]* $
            | (?: ^ | [/._-] ) (?: tests? | spec ) \. \w+ $
            | \. (?: md | mdx | rst | adoc | csv | log | snap | example | sample | template ) $",
    )
});

impl Role {
    pub fn of(path: &[u8]) -> Self {
        if TOOLING.is_match(path) {
            Self::Tooling
        } else if FOREIGN.is_match(path) {
            Self::Foreign
        } else if ILLUSTRATION.is_match(path) {
            Self::Illustration
        } else {
            Self::Working
        }
    }

    /// The part of a file in which nothing is made up. Rust keeps its tests at a file's end.
    pub fn earnest(self, content: &[u8]) -> &[u8] {
        static TESTS: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?m) ^ \#\[cfg\(test\)\] \s+ mod \s+ \w+ \s* \{"));
        match self {
            Self::Foreign | Self::Illustration => &[],
            _ => &content[..TESTS.find(content).map_or(content.len(), |tests| tests.start())],
        }
    }

    /// Those lines of it that are no comments, each with its offset.
    pub fn statements(self, content: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
        static COMMENT: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"^ (?:\xEF\xBB\xBF)? \s* (?: // | /?\* | \#+\s | --\s | <!-- )")
        });
        let lines = self.earnest(content).split_inclusive(|&byte| byte == b'\n');
        let placed = lines.scan(0, |next, line| {
            *next += line.len();
            Some((*next - line.len(), line))
        });
        placed.filter(move |(_, line)| self == Self::Handoff || !COMMENT.is_match(line))
    }
}
