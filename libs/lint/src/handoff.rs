//! Whether the handoff is there, and is the last thing that was written.

use std::time::SystemTime;

use crate::{Finding, Linter, Problem, is_work, show};

/// What has been seen so far.
#[derive(Debug, Default)]
pub struct Handoff {
    written: Option<SystemTime>,
    /// The file that changed last, apart from the handoff and what tools make.
    latest: Option<(SystemTime, Vec<u8>)>,
}

impl Handoff {
    /// Takes note of a file or symlink.
    pub fn see(&mut self, linter: &Linter, path: &[u8], size: u64, modified: SystemTime) {
        if linter.is_handoff(path) {
            self.written = self.written.max((size > 0).then_some(modified));
        } else if is_work(path) && self.latest.as_ref().is_none_or(|(time, _)| *time < modified) {
            self.latest = Some((modified, path.into()));
        }
    }

    pub fn verdict(&self, linter: &Linter) -> Option<Finding> {
        let Some(written) = self.written else {
            let message = "it is missing or empty; write there what is done and what comes next";
            return Some(Problem::MissingHandoff.at(&linter.handoff, message));
        };
        let (_, path) = self.latest.as_ref().filter(|(time, _)| *time > written)?;
        let message = format!("{} has changed since it was written", show(path));
        Some(Problem::StaleHandoff.at(&linter.handoff, message))
    }
}
