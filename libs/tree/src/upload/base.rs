//! The tree that an upload starts from.

use std::{collections::HashMap, ops::Bound};

use super::packer::Packer;
use crate::{
    Changes, Result, Root,
    blob::Ref,
    changes::Change,
    inode::{Body, Chunks, Content},
    listing::Extents,
    node::Node,
};

/// Bounds on the nodes that are fetched ahead of the walk.
const AHEAD_NODES: usize = 256;
const AHEAD_BYTES: usize = 16 << 20;

pub struct Base<'a> {
    packer: &'a Packer<'a>,
    pub changes: &'a Changes,
    /// The names in the top directory.
    pub names: Option<Ref>,
    ahead: HashMap<Ref, Vec<u8>>,
}

impl<'a> Base<'a> {
    pub fn load(packer: &'a Packer<'a>, root: &Root, changes: &'a Changes) -> Result<Self> {
        let mut base = Self { packer, changes, names: None, ahead: HashMap::new() };
        base.names = base.node(root.0)?.into_top()?.1;
        base.fetch_ahead()?;
        Ok(base)
    }

    /// Fetches a node. If the upload comes to the same node, it will not store it again.
    pub fn node(&self, node: Ref) -> Result<Node> {
        self.packer.learn(node);
        match self.ahead.get(&node) {
            Some(content) => Node::decode(content),
            None => self.packer.remote.node(node),
        }
    }

    /// Keeps the chunks of a file's old content from being stored again, even with no index.
    pub fn offer(&self, content: &Content) -> Result<()> {
        if let Chunks::Inline(chunks) = &content.chunks {
            chunks.iter().for_each(|chunk| self.packer.learn(chunk.blob));
            return Ok(());
        }
        let mut extents = Extents::new(content);
        while let Some(node) = extents.wanted() {
            extents.fill(self.node(node)?)?;
            while let Some(extent) = extents.pop() {
                self.packer.learn(extent.blob);
            }
        }
        Ok(())
    }

    /// Fetches the nodes on the way to the changes a level at a time, so that a few changes cost
    /// as many round trips as one.
    fn fetch_ahead(&mut self) -> Result<()> {
        let remote = self.packer.remote;
        let mut level = Vec::from_iter(self.names.map(|node| (node, self.changes.top())));
        let (mut nodes, mut bytes) = (0, 0);
        while !level.is_empty() && nodes < AHEAD_NODES {
            level.truncate(AHEAD_NODES - nodes);
            nodes += level.len();
            let refs: Vec<_> = level.iter().map(|(node, _)| *node).collect();
            let fetched = remote.wait(remote.start(|r| async move { r.fetch(&refs).await }))?;
            for ((node, change), sealed) in std::mem::take(&mut level).into_iter().zip(fetched) {
                let Some(content) = sealed.and_then(|sealed| sealed.open().ok()) else { continue };
                bytes += content.len();
                if bytes > AHEAD_BYTES {
                    return Ok(());
                }
                self.below(Node::decode(&content)?, change, &mut level);
                self.ahead.insert(node, content);
            }
        }
        Ok(())
    }

    /// Adds the nodes right below `node` that `change` leads to.
    fn below(&self, node: Node, change: &'a Change, level: &mut Vec<(Ref, &'a Change)>) {
        match node {
            Node::NamePages(pages) => {
                let mut after = Bound::Unbounded;
                for page in &pages {
                    let range = (after, Bound::Included(&page.last[..]));
                    if change.children.range::<[u8], _>(range).next().is_some() {
                        level.push((page.node, change));
                    }
                    after = Bound::Excluded(&page.last[..]);
                }
            }
            Node::Names(items) => {
                for item in items {
                    if let Body::Directory(Some(node)) = item.inode.body
                        && let Some(child) = change.children.get(&item.name[..])
                        && !self.changes.get(*child).renewed
                    {
                        level.push((node, self.changes.get(*child)));
                    }
                }
            }
            _ => {}
        }
    }
}
