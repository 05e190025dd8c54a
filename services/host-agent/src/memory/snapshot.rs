//! Capturing memory with files. The memory's tree appears last, so a snapshot that lacks it is taken
//! again from the top, and its parts are never of different instants.

use std::{sync::Arc, time::Instant};

use berth_api::common::v1::SavedMemory;
use berth_pool::{Area, Tree};

use super::image;
use crate::{
    error::{Error, Result},
    files::Capture,
    host::Host,
    sandbox::Run,
};

impl Host {
    pub async fn ensure_memory_snapshot(
        &self,
        what: Capture,
        fleeting: bool,
    ) -> Result<SavedMemory> {
        let sandbox = what.sandbox.ok_or(Error::NotRunning)?;
        let _lock = self.fences.lock(what.volume).await;
        let saved = Area::SavedMemory.tree(what.tenant, what.snapshot);
        if !self.pool.exists(saved)? {
            self.blocking(move |host| what.saved().try_for_each(|tree| host.discard(tree))).await?;
            let paused = Area::Paused.tree(what.tenant, sandbox);
            match self.runs.of(sandbox, what.volume) {
                Some(run) => self.capture_running(&run, what, saved, fleeting).await?,
                None if self.pool.exists(paused)? => {
                    self.blocking(move |host| {
                        host.save_files(what)?;
                        host.create(saved, Some(paused), None)
                    })
                    .await?
                }
                None => return Err(Error::NotRunning),
            }
        }
        Ok(image::read(&self.pool.path(saved))?)
    }

    async fn capture_running(
        &self,
        run: &Arc<Run>,
        what: Capture,
        saved: Tree,
        fleeting: bool,
    ) -> Result<()> {
        let start = Instant::now();
        let captured = async {
            let memory = self.save(run).await?;
            self.blocking(move |host| host.save_files(what).map(|()| memory)).await
        };
        let captured = captured.await;
        let frozen = if fleeting && captured.is_ok() {
            // The children of a fork need not wait for their source.
            self.run_on_soon(run.clone());
            None
        } else {
            self.run_on(run).await?;
            Some(start.elapsed())
        };
        let ended = |error| if run.has_ended() { Error::NotRunning } else { error };
        let ((staged, shape), kind) = (captured.map_err(ended)?, run.instance.kind);
        self.blocking(move |host| {
            let path = host.pool.path(staged.tree);
            image::record(&path, host.runtimes.get(kind)?, &shape, frozen)?;
            if !fleeting {
                image::write_out(&path)?;
            }
            host.pool.rename(staged.tree, saved)?;
            host.discard_if_removed(saved)?;
            if fleeting { Ok(()) } else { Ok(host.pool.commit()?) }
        })
        .await
    }
}
