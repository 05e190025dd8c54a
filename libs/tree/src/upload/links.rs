//! The inodes with several names, from the first name that is met until the last.

use std::collections::{HashMap, hash_map::Entry};

use super::file::Found;
use crate::{
    Error, Result,
    inode::{Body, Chunk, Chunks, Content, Inode},
};

const LINK_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Links {
    open: HashMap<(u64, u64), Linked>,
    bytes: usize,
}

struct Linked {
    first: Box<[u8]>,
    unmet: u32,
    /// Of a file that costs too much to read for each of its names.
    body: Option<Box<Body>>,
}

impl Links {
    /// Completes what a worker found at `path`. `read` gives the content that it left.
    pub fn resolve(
        &mut self,
        Found { stat, meta, body }: Found,
        path: impl FnOnce() -> Vec<u8>,
        read: impl FnOnce() -> Result<Body>,
    ) -> Result<Inode> {
        if stat.st_nlink <= 1 {
            return Ok(Inode { meta, link: Vec::new(), body: body.map_or_else(read, Ok)? });
        }
        match self.open.entry((stat.st_dev, stat.st_ino)) {
            Entry::Occupied(mut entry) => {
                let linked = entry.get_mut();
                let body =
                    body.or_else(|| linked.body.as_deref().cloned()).map_or_else(read, Ok)?;
                let link = linked.first.to_vec();
                linked.unmet -= 1;
                if linked.unmet == 0 {
                    self.bytes -= entry.remove().weight();
                }
                Ok(Inode { meta, link, body })
            }
            Entry::Vacant(entry) => {
                let (link, costly, body) = (path(), body.is_none(), body.map_or_else(read, Ok)?);
                let linked = entry.insert(Linked {
                    first: link[..].into(),
                    unmet: stat.st_nlink as u32 - 1,
                    body: costly.then(|| Box::new(body.clone())),
                });
                self.bytes += linked.weight();
                if self.bytes > LINK_BYTES {
                    let problem = format!("the tree's hard links take over {LINK_BYTES} bytes");
                    return Err(Error::Limit(problem));
                }
                Ok(Inode { meta, link, body })
            }
        }
    }

    pub fn has_unmet(&self) -> bool {
        !self.open.is_empty()
    }
}

impl Linked {
    fn weight(&self) -> usize {
        let body = match self.body.as_deref() {
            Some(Body::File(Content { chunks: Chunks::Inline(chunks), .. })) => {
                size_of::<Body>() + chunks.len() * size_of::<Chunk>()
            }
            Some(_) => size_of::<Body>(),
            None => 0,
        };
        2 * size_of::<Self>() + self.first.len() + body
    }
}
