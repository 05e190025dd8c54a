use std::collections::BTreeMap;

use crate::inode::{components, is_name};

/// Where a directory may differ from a base tree. Paths are relative to the top.
///
/// Whatever is not named here is taken from the base unseen. When an inode changes, or gains or
/// loses a name, all its paths must be touched. Naming too much costs only time.
#[derive(Clone, Debug)]
pub struct Changes {
    /// A trie, with the top first. It is flat so that dropping a deep one does not recurse.
    nodes: Vec<Change>,
}

#[derive(Clone, Debug, Default)]
pub struct Change {
    pub touched: bool,
    pub renewed: bool,
    pub children: BTreeMap<Box<[u8]>, usize>,
}

impl Default for Changes {
    fn default() -> Self {
        Self { nodes: vec![Change::default()] }
    }
}

impl Changes {
    /// The content or metadata of the inode, or the names in a directory, may differ.
    pub fn touch(&mut self, path: &[u8]) {
        self.reach(path).touched = true;
    }

    /// The name is new or means another inode: nothing at or below it is taken from the base.
    pub fn renew(&mut self, path: &[u8]) {
        self.reach(path).renewed = true;
    }

    pub(crate) fn top(&self) -> &Change {
        &self.nodes[0]
    }

    pub(crate) fn get(&self, number: usize) -> &Change {
        &self.nodes[number]
    }

    fn reach(&mut self, path: &[u8]) -> &mut Change {
        let mut at = 0;
        for name in components(path) {
            if !is_name(name) {
                // Nobody can say what `..` stands for here, and a full walk is always right.
                self.nodes[0].renewed = true;
            }
            if self.nodes[0].renewed || self.nodes[at].renewed {
                break;
            }
            let next = self.nodes.len();
            at = *self.nodes[at].children.entry(name.into()).or_insert(next);
            if at == next {
                self.nodes.push(Change::default());
            }
        }
        &mut self.nodes[at]
    }
}
