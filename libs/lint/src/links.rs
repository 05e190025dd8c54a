//! Symlinks that leave /workspace.

use std::sync::LazyLock;

use berth_api::path::{self, is_within};
use regex::bytes::Regex;

use crate::{Finding, Linter, Problem, pattern, show};

const WORKSPACE: &[u8] = b"/workspace";

/// Every virtual environment has one.
static INTERPRETER: LazyLock<Regex> = LazyLock::new(|| pattern(r"/bin/ (?:python|pypy) [\d.]* $"));

impl Linter {
    /// It goes by the target's text. A link that it passes through is judged on its own.
    pub fn link(&self, path: &[u8], target: &[u8]) -> Option<Finding> {
        let place = [WORKSPACE, b"/", path].concat();
        let end = match target {
            [b'/', ..] => resolve(target),
            _ => resolve(&[&place, &b"/../"[..], target].concat()),
        };
        let lasts = is_within(&end, WORKSPACE)
            || end == b"/dev/null"
            || self.is_mounted(&end)
            || INTERPRETER.is_match(&place) && INTERPRETER.is_match(&end);
        let message = || format!("it leads to {}, which does not go with the volume", show(&end));
        (!lasts).then(|| Problem::OutsideLink.at(path, message()))
    }
}

fn resolve(absolute: &[u8]) -> Vec<u8> {
    [vec![b'/'], path::resolve(&[], absolute).join(&b'/')].concat()
}
