//! Steps through the names of a directory or the chunks of a file, a page at a time.
//!
//! Neither does any I/O, so blocking and async code share them: while `wanted` names a node, fetch
//! it and `fill` it in. They check that the pages agree with the node that lists them.

use std::collections::VecDeque;

use crate::{
    Error, Result,
    blob::Ref,
    inode::{Chunk, Chunks, Content, span},
    node::{ChunkPage, Item, NamePage, Node},
};

#[derive(Default)]
pub struct Listing {
    top: Option<Ref>,
    pub pages: VecDeque<NamePage>,
    pub items: VecDeque<Item>,
    /// The last name of the page before.
    after: Vec<u8>,
}

impl Listing {
    pub fn new(top: Option<Ref>) -> Self {
        Self { top, ..Self::default() }
    }

    pub fn wanted(&self) -> Option<Ref> {
        self.top.or(self.pages.front().map(|page| page.node)).filter(|_| self.items.is_empty())
    }

    pub fn fill(&mut self, node: Node) -> Result<()> {
        match (self.top.take(), node) {
            (Some(_), Node::NamePages(pages)) => self.pages = pages.into(),
            (Some(_), Node::Names(items)) => self.items = items.into(),
            (None, Node::Names(items)) if self.is_next(&items) => {
                self.skip_page();
                self.items = items.into();
            }
            _ => return Err(Error::malformed("a directory")),
        }
        Ok(())
    }

    fn is_next(&self, items: &[Item]) -> bool {
        items.first().is_some_and(|first| first.name > self.after)
            && items.last().map(|item| &item.name) == self.pages.front().map(|page| &page.last)
    }

    /// Passes over the node that is wanted, and all below it.
    pub fn skip(&mut self) {
        if self.top.take().is_none() {
            self.skip_page();
        }
    }

    pub fn skip_page(&mut self) -> Option<NamePage> {
        self.pages.pop_front().inspect(|page| self.after.clone_from(&page.last))
    }

    /// Passes over the pages that end before `name`.
    pub fn seek(&mut self, name: &[u8]) {
        while self.items.pop_front_if(|item| *item.name < *name).is_some() {}
        while self.pages.front().is_some_and(|page| *page.last < *name) {
            self.skip_page();
        }
    }
}

/// Two versions of a directory, stepped through together.
pub struct Listings {
    pub old: Listing,
    pub new: Listing,
}

#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub enum Next {
    /// One of the listings wants a node, or both do.
    Fill,
    /// What the old and the new have under one name.
    Name(Option<Item>, Option<Item>),
    End,
}

impl Listings {
    pub fn new(old: Option<Ref>, new: Option<Ref>) -> Self {
        Self { old: Listing::new(old), new: Listing::new(new) }
    }

    /// Passes over the nodes that both have.
    pub fn step(&mut self) -> Next {
        let Self { old, new } = self;
        while old.wanted().zip(new.wanted()).is_some_and(|(old, new)| old.id == new.id) {
            old.skip();
            new.skip();
        }
        if old.wanted().or(new.wanted()).is_some() {
            return Next::Fill;
        }
        let next = new.items.front().map(|item| &item.name);
        let was = old.items.pop_front_if(|was| next.is_none_or(|next| was.name <= *next));
        match new.items.pop_front_if(|is| was.as_ref().is_none_or(|was| was.name == is.name)) {
            None if was.is_none() => Next::End,
            is => Next::Name(was, is),
        }
    }
}

/// A chunk at its place in a file.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub start: u64,
    pub end: u64,
    pub blob: Ref,
}

impl Extent {
    pub fn length(&self) -> usize {
        (self.end - self.start) as usize
    }

    pub fn check(&self, content: &[u8]) -> Result<()> {
        if content.len() == self.length() { Ok(()) } else { Err(Error::malformed("a file")) }
    }
}

#[derive(Default)]
pub struct Extents {
    top: Option<Ref>,
    pages: VecDeque<ChunkPage>,
    chunks: VecDeque<Chunk>,
    at: u64,
    size: u64,
}

impl Extents {
    pub fn new(content: &Content) -> Self {
        let empty = Self { size: content.size, ..Self::default() };
        match &content.chunks {
            Chunks::Inline(chunks) => Self { chunks: chunks.clone().into(), ..empty },
            Chunks::Listed(top) => Self { top: Some(*top), ..empty },
        }
    }

    pub fn wanted(&self) -> Option<Ref> {
        self.top.or(self.pages.front().map(|page| page.node)).filter(|_| self.chunks.is_empty())
    }

    pub fn fill(&mut self, node: Node) -> Result<()> {
        let fits = |span: Option<u64>| span.is_some_and(|span| span <= self.size);
        match (self.top.take(), node) {
            (Some(_), Node::ChunkPages(pages))
                if fits(pages.iter().try_fold(0, |sum, page| page.span.checked_add(sum))) =>
            {
                self.pages = pages.into();
            }
            (Some(_), Node::Chunks(chunks)) if fits(span(&chunks)) => self.chunks = chunks.into(),
            (None, Node::Chunks(chunks))
                if self.pages.front().is_some_and(|page| span(&chunks) == Some(page.span)) =>
            {
                self.pages.pop_front();
                self.chunks = chunks.into();
            }
            _ => return Err(Error::malformed("a file")),
        }
        Ok(())
    }

    /// Passes over the chunks and pages that end at or before `offset`.
    pub fn seek(&mut self, offset: u64) {
        while self.peek().is_some_and(|extent| extent.end <= offset) {
            self.pop();
        }
        while self.chunks.is_empty()
            && let Some(page) = self.pages.pop_front_if(|page| self.at + page.span <= offset)
        {
            self.at += page.span;
        }
    }

    pub fn peek(&self) -> Option<Extent> {
        let chunk = self.chunks.front()?;
        let start = self.at + chunk.gap;
        Some(Extent { start, end: start + u64::from(chunk.length), blob: chunk.blob })
    }

    pub fn pop(&mut self) -> Option<Extent> {
        let extent = self.peek()?;
        self.chunks.pop_front();
        self.at = extent.end;
        Some(extent)
    }
}
