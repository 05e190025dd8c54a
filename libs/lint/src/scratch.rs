//! Work that is left in /scratch or /tmp.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::{Finding, Problem, pattern};

/// Berth's own label, and what common tools leave behind.
static LITTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^/scratch/README$ | ^/tmp/ (?: \. | go-build | hsperfdata_ | jest_ | node-compile-cache
            | npm- | pip- | pytest-of- | ssh- | tmux- | tsx- | uv- | v8-compile-cache | yarn-- )",
    )
});

/// Judges a file or directory that is directly in one of them, by its absolute path.
pub fn leftover(path: &[u8]) -> Option<Finding> {
    let message = "it is lost when the sandbox stops; move what must be kept to /workspace";
    (!LITTER.is_match(path)).then(|| Problem::ScratchWork.at(path, message))
}
