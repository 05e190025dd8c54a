//! What an agent does first: adopt the sandboxes that still run, and remove what a crash left.

use std::{
    collections::{HashMap, HashSet},
    io,
};

use berth_pool::Area;
use berth_runtime::{Instance, Process};

use super::record::Record;
use crate::{error::Result, guest::Guest, host::Host};

impl Host {
    pub fn recover(&self) -> Result<()> {
        let mut adopted = HashSet::new();
        let caches = self.adopt_stations()?;
        for (instance, record, process) in self.survivors()? {
            let Record { identity, terms, .. } = &record;
            self.fences.pass(identity.sandbox, terms.revision)?;
            self.fences.pass(identity.volume, terms.generation)?;
            // From a pause or a resume that was cut off. The run is the later of the two.
            self.forget_pause(identity.paused())?;
            self.note_sandbox(identity.tenant, identity.volume, identity.sandbox);
            adopted.insert(instance.uid);
            let guest = Guest::open(self.runtime_of(&instance).line(&instance))?;
            let bounds = self.adopt_bounds(&instance, identity, record.launch())?;
            // It keeps running even if the host's limit has been lowered since.
            let run =
                self.watch(record, instance, process, guest, bounds, self.runs.reserve().ok());
            self.run_on_soon(run);
        }
        let leftovers = [self.pool.list(Area::Staging)?, self.pool.list(Area::Scratch)?].concat();
        let is_kept = |uid| adopted.contains(&uid) || caches.contains(&uid);
        for tree in leftovers.into_iter().filter(|tree| !is_kept(tree.uid)) {
            self.discard(tree)?;
        }
        tracing::info!(sandboxes = adopted.len(), "adopted");
        Ok(())
    }

    /// The instances that are to run on. All others are destroyed.
    fn survivors(&self) -> Result<Vec<(Instance, Record, Process)>> {
        let (mut found, mut ran) = (Vec::new(), HashMap::new());
        for instance in Instance::all(&self.data_dir)? {
            let record = Record::load(&instance);
            ran.extend(record.as_ref().map(|it| (it.identity.volume, it.identity.clone())));
            match record.zip(instance.adopt()?) {
                Some(_) if self.runtimes.get(instance.kind).is_err() => {
                    let kind = instance.kind;
                    let why = format!(
                        "sandboxes run here under {kind}: name it in --runtimes until the host is drained"
                    );
                    return Err(io::Error::other(why).into());
                }
                Some((record, process)) => found.push((instance, record, process)),
                None => self.destroy(&instance)?,
            }
        }
        self.mark_lost_calls(ran.values());
        let replaced: HashSet<_> =
            found.iter().filter_map(|(_, record, _)| record.origin.replaces).collect();
        for (old, ..) in found.extract_if(.., |(instance, ..)| replaced.contains(&instance.uid)) {
            self.destroy(&old)?;
        }
        Ok(found)
    }
}
