//! Stores a directory as a tree.
//!
//! One thread walks in the order of names, workers read and pack the files, and the walker puts
//! their results together in the same order. Nothing refers to the new packs until the caller keeps
//! the root, so a failure or a crash leaves only packs that a collection frees.

mod assemble;
mod base;
mod chunker;
mod file;
mod links;
mod packer;
mod pages;
mod walk;

use std::{path::Path, thread};

use tokio::runtime::Handle;

use self::{assemble::Assembler, base::Base, packer::Packer, walk::Walker};
use crate::{
    Archive, Changes, Error, Index, Progress, Result, Root,
    threads::{self, Pool, Remote},
};

impl Archive {
    /// Stores `directory`, which must not change meanwhile. All packs are stored on return.
    ///
    /// With a `base`, only what its changes name is read. With an `index`, blobs that the tenant
    /// already has are not stored again. This blocks; requests to the store run on `rt`.
    pub fn upload(
        &self,
        rt: &Handle,
        directory: &Path,
        base: Option<(&Root, &Changes)>,
        index: Option<&Index>,
        progress: &Progress,
    ) -> Result<Root> {
        let remote = Remote::new(self.reader.clone(), rt, progress);
        let base = base.filter(|(_, changes)| !changes.top().renewed);
        let work = || match upload(&remote, directory, base, index) {
            // The index would lead straight back to the damaged blobs.
            Err(Error::Damaged(problem)) if base.is_some() => {
                tracing::warn!(problem, "the base of an upload is damaged, so all is stored anew");
                upload(&remote, directory, None, None)
            }
            result => result,
        };
        thread::scope(|scope| threads::join(threads::spawn_deep(scope, work)?))
    }
}

fn upload(
    remote: &Remote,
    directory: &Path,
    base: Option<(&Root, &Changes)>,
    index: Option<&Index>,
) -> Result<Root> {
    let packer = Packer::new(remote, index);
    let base = base.map(|(root, changes)| Base::load(&packer, root, changes)).transpose()?;
    let root = thread::scope(|scope| {
        let pool = Pool::start(scope)?;
        let walk = |relink| {
            let assembler = Assembler::new(&packer, &pool);
            Walker::run(directory, base.as_ref(), relink, assembler)
        };
        // A file that was read afresh has a name that was not met. That name may have come from
        // the base, with nothing to tie the two together. So read every linked file afresh.
        match walk(false)? {
            walked if walked.has_unmet_links && base.is_some() => walk(true),
            walked => Ok(walked),
        }
    })?;
    packer.finish()?;
    Ok(root.root)
}
