//! Turns the difference between two trees into steps. It never touches the disk.
//!
//! A name that is or was one of several of an inode is never changed in place: it is removed and
//! made again. All names of an inode carry the same entry, with the path of the first. So if the
//! first is kept, the others that are kept are still its links, and if it is not, none is kept.

use std::{mem, ops::Range, sync::mpsc::SyncSender};

use crate::{
    Error, Result, Root,
    blob::Ref,
    inode::{Body, Chunks, Content, DEPTH, Inode, Meta, join},
    listing::{Extent, Extents, Listing, Listings, Next},
    node::Item,
    pack::Sealed,
    threads::{Remote, Task},
};

/// The first window is small so that writing starts soon. They double up to the largest.
const FIRST_WINDOW_BYTES: usize = 1 << 20;
const WINDOW_BYTES: usize = 16 << 20;
/// What a step counts for, besides its content.
const STEP_BYTES: usize = 1024;

pub enum Step {
    /// Goes into a directory, after making it if it is `new`.
    Enter {
        name: Vec<u8>,
        new: bool,
    },
    /// Gives the present directory its metadata, and goes up.
    Leave(Meta),
    Remove(Vec<u8>),
    /// Makes all of something small. It takes one blob of the window for each extent.
    Make(Item, Vec<Extent>),
    Link {
        name: Vec<u8>,
        first: Vec<u8>,
    },
    /// Opens a file for the steps up to `Close`.
    Open {
        name: Vec<u8>,
        size: u64,
        new: bool,
    },
    /// Takes one blob of the window.
    Write(Extent),
    Punch(Range<u64>),
    Close(Meta),
}

pub struct Window {
    pub steps: Vec<Step>,
    pub blobs: Task<Vec<Option<Sealed>>>,
}

pub struct Planner<'a> {
    remote: &'a Remote<'a>,
    out: SyncSender<Window>,
    steps: Vec<Step>,
    blobs: Vec<Ref>,
    bytes: usize,
    most_bytes: usize,
    /// Of the present directory.
    path: Vec<u8>,
}

impl<'a> Planner<'a> {
    pub fn run(
        remote: &'a Remote<'a>,
        root: &Root,
        base: Option<&Root>,
        out: SyncSender<Window>,
    ) -> Result<()> {
        let (meta, new) = remote.node(root.0)?.into_top()?;
        let old = base.map(|base| remote.node(base.0)?.into_top()).transpose()?;
        let mut planner = Self {
            remote,
            out,
            steps: Vec::new(),
            blobs: Vec::new(),
            bytes: 0,
            most_bytes: FIRST_WINDOW_BYTES,
            path: Vec::new(),
        };
        planner.directory(new, old.and_then(|(_, names)| names), 0)?;
        planner.push(Step::Leave(meta), 0)?;
        planner.send()
    }

    fn directory(&mut self, new: Option<Ref>, old: Option<Ref>, depth: usize) -> Result<()> {
        if depth > DEPTH {
            return Err(Error::Limit(format!("directories are nested over {DEPTH} deep")));
        }
        let mut both = Listings::new(old, new);
        loop {
            match both.step() {
                Next::Fill => self.fill(&mut both.new).and_then(|()| self.fill(&mut both.old))?,
                Next::Name(was, Some(item)) => self.item(item, was.map(|was| was.inode), depth)?,
                Next::Name(Some(gone), None) => self.push(Step::Remove(gone.name), 0)?,
                _ => return Ok(()),
            }
        }
    }

    fn fill(&self, listing: &mut Listing) -> Result<()> {
        let Some(node) = listing.wanted() else { return Ok(()) };
        self.remote.node(node).and_then(|node| listing.fill(node)).map_err(|e| e.at(&self.path))
    }

    fn item(&mut self, item: Item, old: Option<Inode>, depth: usize) -> Result<()> {
        let Item { name, inode } = &item;
        if let Some(old) = &old {
            match (&inode.body, &old.body) {
                _ if inode.same(old) => return Ok(()),
                (Body::Directory(new), Body::Directory(old)) => {
                    return self.enter(&item, *new, Some(*old), depth);
                }
                (Body::File(new), Body::File(was))
                    if inode.link.is_empty() && old.link.is_empty() =>
                {
                    return self.file(&item, new, Some(was));
                }
                _ => self.push(Step::Remove(name.clone()), 0)?,
            }
        }
        if !inode.link.is_empty() && inode.link != join(&self.path, name) {
            let bytes = inode.link.len();
            return self.push(Step::Link { name: item.name, first: item.inode.link }, bytes);
        }
        let extents = match &inode.body {
            Body::Directory(new) => return self.enter(&item, *new, None, depth),
            Body::File(content @ Content { chunks: Chunks::Listed(_), .. }) => {
                return self.file(&item, content, None);
            }
            Body::File(content) => {
                let mut extents = Extents::new(content);
                std::iter::from_fn(|| extents.pop()).collect()
            }
            _ => Vec::new(),
        };
        self.blobs.extend(extents.iter().map(|extent| extent.blob));
        let bytes = inode.weight() + extents.iter().map(Extent::length).sum::<usize>();
        self.push(Step::Make(item, extents), bytes)
    }

    /// `old` is `None` if there is no directory of that name yet.
    fn enter(
        &mut self,
        item: &Item,
        new: Option<Ref>,
        old: Option<Option<Ref>>,
        depth: usize,
    ) -> Result<()> {
        self.push(Step::Enter { name: item.name.clone(), new: old.is_none() }, 0)?;
        let length = self.path.len();
        self.path.extend((length > 0).then_some(b'/'));
        self.path.extend_from_slice(&item.name);
        self.directory(new, old.flatten(), depth + 1)?;
        self.path.truncate(length);
        self.push(Step::Leave(item.inode.meta.clone()), item.inode.weight())
    }

    /// Writes the chunks that `old` does not have at the same offsets.
    fn file(&mut self, item: &Item, new: &Content, old: Option<&Content>) -> Result<()> {
        self.push(Step::Open { name: item.name.clone(), size: new.size, new: old.is_none() }, 0)?;
        if !old.is_some_and(|old| old.same(new)) {
            let old = old.map(Extents::new).unwrap_or_default();
            let patched = self.patch(new.size, Extents::new(new), old);
            patched.map_err(|error| error.at(&join(&self.path, &item.name)))?;
        }
        self.push(Step::Close(item.inode.meta.clone()), item.inode.weight())
    }

    fn patch(&mut self, size: u64, mut new: Extents, mut old: Extents) -> Result<()> {
        let mut at = 0;
        loop {
            let next = self.remote.extent_after(&mut new, at)?;
            let hole = at..next.map_or(size, |next| next.start);
            if !hole.is_empty()
                && self.remote.extent_after(&mut old, at)?.is_some_and(|old| old.start < hole.end)
            {
                self.push(Step::Punch(hole), 0)?;
            }
            let Some(next) = next else { return Ok(()) };
            let was = self.remote.extent_after(&mut old, next.start)?;
            if !was.is_some_and(|was| was.start == next.start && was.blob.id == next.blob.id) {
                self.blobs.push(next.blob);
                self.push(Step::Write(next), next.length())?;
            }
            at = next.end;
        }
    }

    fn push(&mut self, step: Step, bytes: usize) -> Result<()> {
        self.steps.push(step);
        self.bytes += STEP_BYTES + bytes;
        if self.bytes >= self.most_bytes { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        let (steps, blobs) = (mem::take(&mut self.steps), mem::take(&mut self.blobs));
        (self.bytes, self.most_bytes) = (0, WINDOW_BYTES.min(2 * self.most_bytes));
        let blobs = self.remote.start(|reader| async move { reader.fetch(&blobs).await });
        self.out.send(Window { steps, blobs }).map_err(|_| Error::Cancelled)
    }
}
