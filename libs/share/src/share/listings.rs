//! The directories that a guest is part of the way through. Any can be read again instead.

use std::{collections::HashMap, sync::Arc};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Listed {
    /// Where a listing goes on after it.
    pub offset: u64,
    pub name: Vec<u8>,
    /// The bits of its mode that tell what it is.
    pub kind: u32,
}

impl Listed {
    /// A guest keeps offsets across changes and saves, so they come from the name alone, by FNV-1a.
    pub fn new(name: &[u8], kind: u32) -> Self {
        let mix = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let offset = match name {
            b"." | b".." => name.len() as u64,
            _ => (name.iter().fold(0xcbf2_9ce4_8422_2325, mix) >> 1).max(3),
        };
        Self { offset, name: name.into(), kind }
    }
}

#[derive(Default)]
pub struct Listings {
    by_node: HashMap<u64, Arc<[Listed]>>,
    entries: usize,
}

impl Listings {
    pub fn get(&self, node: u64) -> Option<Arc<[Listed]>> {
        self.by_node.get(&node).cloned()
    }

    /// All others go if there would be more than `most` entries.
    pub fn keep(&mut self, node: u64, listing: Option<Arc<[Listed]>>, most: usize) {
        self.entries -= self.by_node.remove(&node).map_or(0, |old| old.len());
        let Some(listing) = listing else { return };
        if self.entries + listing.len() > most {
            *self = Self::default();
        }
        self.entries += listing.len();
        self.by_node.insert(node, listing);
    }
}
