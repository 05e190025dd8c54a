//! Cuts the names of a directory, and the chunks of a file, into pages.
//!
//! A page ends where the hash of a name or a chunk says so. One more or one fewer item therefore
//! changes one page, and not all those after it.

use std::mem;

use super::packer::Packer;
use crate::{
    Result,
    blob::{Class, Ref},
    inode::{Chunk, Chunks, INLINE_CHUNKS},
    node::{self, CHUNK_PAGES, CHUNKS, ChunkPage, Item, NAME_PAGES, NAMES, NamePage},
    wire::Output,
};

/// Past this many items, each ends its page with a chance of one in 256.
const LEAST_ITEMS: usize = 64;
const MOST_CHUNKS: usize = 1024;
/// A page of names ends with the item that takes it past this.
const PAGE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct NamePages {
    pages: Vec<NamePage>,
    page: Vec<u8>,
    /// Those of `page`, each with a zero byte after it.
    names: Vec<u8>,
    last: Vec<u8>,
    count: usize,
}

impl NamePages {
    pub fn push(&mut self, packer: &Packer, item: Item) -> Result<()> {
        if self.page.is_empty() {
            self.page.push(NAMES);
        }
        item.encode(&mut self.page);
        self.names.raw(&item.name).push(0);
        self.last = item.name;
        self.count += 1;
        let secret = &packer.remote.reader.secrets.names;
        let ends = self.count >= LEAST_ITEMS && node::digest(secret, &self.last)[0] == 0;
        if ends || self.page.len() >= PAGE_BYTES { self.end_page(packer) } else { Ok(()) }
    }

    /// Adds a page of the base as it is.
    pub fn push_page(&mut self, packer: &Packer, page: NamePage) -> Result<()> {
        self.end_page(packer)?;
        self.pages.push(page);
        Ok(())
    }

    pub fn finish(mut self, packer: &Packer) -> Result<Option<Ref>> {
        self.end_page(packer)?;
        if self.pages.len() <= 1 {
            return Ok(self.pages.pop().map(|page| page.node));
        }
        let mut list = vec![NAME_PAGES];
        self.pages.iter().for_each(|page| page.encode(&mut list));
        packer.add(Class::Node, &list).map(Some)
    }

    fn end_page(&mut self, packer: &Packer) -> Result<()> {
        if mem::take(&mut self.count) > 0 {
            self.pages.push(NamePage {
                last: mem::take(&mut self.last),
                digest: node::digest(&packer.remote.reader.secrets.names, &self.names),
                node: packer.add(Class::Node, &self.page)?,
            });
            self.page.clear();
            self.names.clear();
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct ChunkPages {
    pages: Vec<ChunkPage>,
    chunks: Vec<Chunk>,
    /// Where in the file the last page ends, and where the last chunk does.
    page_end: u64,
    end: u64,
}

impl ChunkPages {
    pub fn push(&mut self, packer: &Packer, offset: u64, length: usize, blob: Ref) -> Result<()> {
        self.chunks.push(Chunk { gap: offset - self.end, length: length as u32, blob });
        self.end = offset + length as u64;
        let ends = self.chunks.len() >= LEAST_ITEMS && blob.id.0[0] == 0;
        if ends || self.chunks.len() >= MOST_CHUNKS { self.end_page(packer) } else { Ok(()) }
    }

    pub fn finish(mut self, packer: &Packer) -> Result<Chunks> {
        if self.pages.is_empty() && self.chunks.len() <= INLINE_CHUNKS {
            return Ok(Chunks::Inline(self.chunks));
        }
        self.end_page(packer)?;
        if let [only] = self.pages[..] {
            return Ok(Chunks::Listed(only.node));
        }
        let mut list = vec![CHUNK_PAGES];
        self.pages.iter().for_each(|page| page.encode(&mut list));
        packer.add(Class::Node, &list).map(Chunks::Listed)
    }

    fn end_page(&mut self, packer: &Packer) -> Result<()> {
        if !self.chunks.is_empty() {
            let mut page = vec![CHUNKS];
            self.chunks.drain(..).for_each(|chunk| chunk.encode(&mut page));
            let span = self.end - mem::replace(&mut self.page_end, self.end);
            self.pages.push(ChunkPage { span, node: packer.add(Class::Node, &page)? });
        }
        Ok(())
    }
}
