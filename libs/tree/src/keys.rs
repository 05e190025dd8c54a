//! All that protects a tenant's trees is derived from its key.

use berth_keys::{TenantKey, cipher::Secret};

use crate::blob::{Class, Id};

pub fn prefix<const N: usize>(hash: &[u8; 32]) -> [u8; N] {
    *hash.first_chunk().expect("a prefix is no longer than its hash")
}

/// One secret for each use of a tenant's key.
pub struct Secrets {
    data: Secret,
    node: Secret,
    pub pack: Secret,
    pub record: Secret,
    pub names: Secret,
    /// Seeds the chunker, so that the sizes of a known file's chunks differ between tenants.
    pub seed: u64,
}

impl Secrets {
    pub fn new(key: &TenantKey) -> Self {
        let derive = |context| key.derive(context);
        Self {
            data: derive("berth v1 data id"),
            node: derive("berth v1 node id"),
            pack: derive("berth v1 pack"),
            record: derive("berth v1 record"),
            names: derive("berth v1 names"),
            seed: u64::from_le_bytes(prefix(&derive("berth v1 chunker"))),
        }
    }

    pub fn id(&self, class: Class, content: &[u8]) -> Id {
        let key = match class {
            Class::Data => &self.data,
            Class::Node => &self.node,
        };
        Id(blake3::keyed_hash(key, content).into())
    }
}
