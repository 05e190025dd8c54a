//! What a reply says was copied, shared and left out.

use crate::{
    mesh::v1::Source,
    scheduler::v1::{Carried, Part},
};

impl Carried {
    /// For all that a snapshot of `source` has.
    pub fn all_of(source: &Source) -> Self {
        use Part::*;
        let mut carried = Self::copying(match (&source.machine, source.with_memory) {
            (None, _) => &[Workspace],
            (Some(_), false) => &[Workspace, Root, Settings],
            (Some(_), true) => &[Workspace, Root, Settings, Processes, Scratch],
        });
        if source.machine.as_ref().is_some_and(|machine| !machine.mounts.is_empty()) {
            carried.push_shared(Mounts);
        }
        carried
    }

    pub fn copying(copied: &[Part]) -> Self {
        use Part::*;
        let copiable = [Workspace, Root, Settings, Processes, Scratch];
        let left_out = copiable.into_iter().filter(|part| !copied.contains(part));
        let cut = copied.contains(&Processes).then_some(Connections);
        Self {
            copied: copied.iter().map(|&part| part.into()).collect(),
            shared: copied.contains(&Root).then_some(Image.into()).into_iter().collect(),
            left_out: left_out.chain(cut).map(Into::into).collect(),
        }
    }
}
