//! Writes a tree into a directory.
//!
//! One thread compares the tree with the base and makes a plan, a window at a time, starting the
//! requests for each. The caller's thread follows the plan and hands files to workers. A failure or
//! a crash leaves the directory partly written: restore into a copy, and install that when whole.

mod apply;
mod plan;
mod write;

use std::{path::Path, sync::mpsc, thread};

use tokio::runtime::Handle;

#[cfg(test)]
pub use self::write::remove;
use self::{apply::Applier, plan::Planner};
use crate::{
    Archive, Progress, Result, Root,
    threads::{self, Pool, Remote},
};

/// Windows that wait between the planner and the applier.
const WAITING_WINDOWS: usize = 1;

impl Archive {
    /// Makes `directory` hold the tree `root`. It must be empty, or be exactly `base`; then only
    /// what differs is written. Nothing is synced. This blocks; requests to the store run on `rt`.
    pub fn restore(
        &self,
        rt: &Handle,
        root: &Root,
        directory: &Path,
        base: Option<&Root>,
        progress: &Progress,
    ) -> Result<()> {
        let reader = self.reader.clone();
        let reader = if base.is_none() { reader.eager() } else { reader };
        let remote = &Remote::new(reader, rt, progress);
        thread::scope(|scope| {
            let (sender, windows) = mpsc::sync_channel(WAITING_WINDOWS);
            let applier = Applier::new(remote, Pool::start(scope)?, directory)?;
            let planner = threads::spawn_deep(scope, || Planner::run(remote, root, base, sender))?;
            // A planner that fails sends no more, and an applier that fails stops the planner.
            let applied = applier.run(windows);
            applied.and(threads::join(planner))
        })
    }
}
