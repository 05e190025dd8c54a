//! What follows from the description of a sandbox or a volume.

use crate::mesh::v1::Source;

impl Source {
    /// The ledgers that it shares, its own first. A volume that is no fork begins one.
    pub fn lineages(&self) -> Vec<String> {
        match self.lineage_uids.is_empty() {
            true => vec![self.volume_uid.clone()],
            false => self.lineage_uids.clone(),
        }
    }

    /// Its volume alone.
    #[must_use]
    pub fn without_sandbox(self) -> Self {
        let (sandbox_uid, sandbox_id) = <_>::default();
        Self { sandbox_uid, sandbox_id, machine: None, with_memory: false, memory: None, ..self }
    }
}
