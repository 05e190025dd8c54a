//! Reads one directory or file of a tree, without fetching the rest.

use std::{collections::VecDeque, io, ops::Range, time::SystemTime};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};

use crate::{
    Archive, Error, Result, Root, ZEROS,
    inode::{Body, Inode, components, join},
    listing::{Extent, Extents, Listing},
    node::Item,
    pack::Sealed,
    reader::Reader,
};

/// How much of a file is fetched at a time.
const WINDOW_BYTES: usize = 8 << 20;
const WINDOW_CHUNKS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    Symlink,
    /// A FIFO, socket or device.
    Other,
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// Empty for the top.
    pub name: Vec<u8>,
    pub kind: Kind,
    /// Of a file's content or a symlink's target; otherwise zero.
    pub size: u64,
    /// The permission, setuid, setgid and sticky bits.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub modified: SystemTime,
    /// Of a symlink.
    pub target: Vec<u8>,
    /// Names and values, sorted.
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    /// For an inode with several names, the path of the first in the tree; otherwise empty.
    pub link: Vec<u8>,
    pub(crate) body: Body,
}

impl Entry {
    pub(crate) fn new(Item { name, inode: Inode { meta, link, body } }: Item) -> Self {
        let (kind, size, target) = match &body {
            Body::File(content) => (Kind::File, content.size, Vec::new()),
            Body::Directory(_) => (Kind::Directory, 0, Vec::new()),
            Body::Symlink(target) => (Kind::Symlink, target.len() as u64, target.clone()),
            _ => (Kind::Other, 0, Vec::new()),
        };
        let (mode, uid, gid, modified) = (meta.mode, meta.uid, meta.gid, meta.modified.into());
        Self { name, kind, size, mode, uid, gid, modified, target, xattrs: meta.xattrs, link, body }
    }
}

impl Archive {
    /// Finds `path`, following no symlink. The empty path is the top, and `..` names nothing.
    pub async fn lookup(&self, root: &Root, path: &[u8]) -> Result<Entry> {
        let (meta, names) = self.reader.node(root.0).await?.into_top()?;
        let inode = Inode { meta, link: Vec::new(), body: Body::Directory(names) };
        let (mut item, mut walked) = (Item { name: Vec::new(), inode }, Vec::new());
        let names: Vec<_> = components(path).collect();
        for name in names {
            let Body::Directory(node) = item.inode.body else {
                return Err(Error::NotADirectory(walked));
            };
            let next = self.next_from(&mut Listing::new(node), name).await;
            let next = next.map_err(|error| error.at(&walked))?.filter(|item| item.name == name);
            item = next.ok_or_else(|| Error::NotFound(path.to_vec()))?;
            walked = join(&walked, name);
        }
        Ok(Entry::new(item))
    }

    /// Up to `most` entries with names after `after`, in the order of their bytes.
    pub async fn list(&self, directory: &Entry, after: &[u8], most: usize) -> Result<Vec<Entry>> {
        let Body::Directory(node) = directory.body else {
            return Err(Error::NotADirectory(directory.name.clone()));
        };
        let (mut listing, mut entries) = (Listing::new(node), Vec::new());
        let least = [after, &[0]].concat();
        while entries.len() < most
            && let Some(item) = self.next_from(&mut listing, &least).await?
        {
            entries.push(Entry::new(item));
        }
        Ok(entries)
    }

    async fn next_from(&self, listing: &mut Listing, least: &[u8]) -> Result<Option<Item>> {
        while let Some(node) = listing.wanted() {
            listing.fill(self.reader.node(node).await?)?;
            listing.seek(least);
        }
        Ok(listing.items.pop_front())
    }

    /// As [`Self::lookup`], with `None` if nothing has that path.
    pub async fn find(&self, root: &Root, path: &[u8]) -> Result<Option<Entry>> {
        match self.lookup(root, path).await {
            Err(Error::NotFound(_) | Error::NotADirectory(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    /// The part of `range` that is within the file, in pieces of at most 1 MiB.
    pub fn read(&self, file: &Entry, range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
        self.pieces(file, range, false).map_ok(|(_, piece)| piece).boxed()
    }

    /// The pieces between its holes, each with its offset.
    pub fn read_data(&self, file: &Entry) -> BoxStream<'static, Result<(u64, Bytes)>> {
        self.pieces(file, 0..file.size, true)
    }

    fn pieces(
        &self,
        file: &Entry,
        range: Range<u64>,
        skip_holes: bool,
    ) -> BoxStream<'static, Result<(u64, Bytes)>> {
        let Body::File(content) = &file.body else {
            let error = io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file");
            return stream::iter([Err(Error::Io(error).at(&file.name))]).boxed();
        };
        let reading = Reading {
            reader: self.reader.clone(),
            extents: Extents::new(content),
            left: range.start..range.end.min(content.size),
            fetched: VecDeque::new(),
            skip_holes,
        };
        stream::try_unfold(reading, |mut reading| async move {
            Ok(reading.next().await?.map(|piece| (piece, reading)))
        })
        .boxed()
    }
}

impl Reader {
    /// The first chunk that ends after `offset`.
    pub async fn extent_after(&self, extents: &mut Extents, offset: u64) -> Result<Option<Extent>> {
        loop {
            extents.seek(offset);
            let Some(node) = extents.wanted() else { return Ok(extents.peek()) };
            extents.fill(self.node(node).await?)?;
        }
    }
}

struct Reading {
    reader: Reader,
    extents: Extents,
    left: Range<u64>,
    fetched: VecDeque<(Extent, Option<Sealed>)>,
    skip_holes: bool,
}

impl Reading {
    async fn next(&mut self) -> Result<Option<(u64, Bytes)>> {
        if self.left.is_empty() {
            return Ok(None);
        }
        if self.fetched.is_empty() {
            self.fetch().await?;
        }
        if self.skip_holes {
            let Some((extent, _)) = self.fetched.front() else { return Ok(None) };
            self.left.start = extent.start;
        }
        let Range { start, end } = self.left;
        let piece = match self.fetched.pop_front_if(|(extent, _)| extent.start <= start) {
            Some((extent, sealed)) => {
                let content = match sealed.and_then(|sealed| sealed.open().ok()) {
                    Some(content) => content,
                    None => self.reader.blob(extent.blob).await?,
                };
                extent.check(&content)?;
                let (from, to) = (start - extent.start, end.min(extent.end) - extent.start);
                Bytes::from(content).slice(from as usize..to as usize)
            }
            None => {
                let hole = self.fetched.front().map_or(end, |(extent, _)| extent.start) - start;
                Bytes::from_static(&ZEROS[..hole.min(ZEROS.len() as u64) as usize])
            }
        };
        self.left.start += piece.len() as u64;
        Ok(Some((start, piece)))
    }

    async fn fetch(&mut self) -> Result<()> {
        let (mut extents, mut bytes) = (Vec::new(), 0);
        while bytes < WINDOW_BYTES && extents.len() < WINDOW_CHUNKS {
            let next = self.reader.extent_after(&mut self.extents, self.left.start).await?;
            let Some(extent) = next.filter(|extent| extent.start < self.left.end) else { break };
            bytes += extent.length();
            extents.extend(self.extents.pop());
        }
        // Asked for singly, a run of small files soon has its whole pack cached.
        let sealed = match extents[..] {
            [_] => vec![None],
            _ => self.reader.fetch(&extents.iter().map(|e| e.blob).collect::<Vec<_>>()).await?,
        };
        self.fetched = extents.into_iter().zip(sealed).collect();
        Ok(())
    }
}
