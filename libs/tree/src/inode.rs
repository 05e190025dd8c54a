//! What a tree says of one file, directory or other thing.

use crate::{
    blob::Ref,
    wire::{Input, Output, Time},
};

/// The most levels of directories below the top.
pub const DEPTH: usize = 4096;
/// The most that one chunk of a file holds.
pub const CHUNK_BYTES: usize = 1 << 20;
/// A file with more chunks has them listed in nodes of their own.
pub const INLINE_CHUNKS: usize = 16;

pub type Xattrs = Vec<(Vec<u8>, Vec<u8>)>;

#[derive(Clone, Debug)]
pub struct Inode {
    pub meta: Meta,
    /// For an inode with several names, the path of the first in the tree; otherwise empty. All
    /// its names carry the same `Inode`.
    pub link: Vec<u8>,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meta {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub modified: Time,
    /// Sorted by name.
    pub xattrs: Xattrs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    File(Content),
    /// An empty one has no node.
    Directory(Option<Ref>),
    Symlink(Vec<u8>),
    Fifo,
    Socket,
    Character(u32, u32),
    Block(u32, u32),
}

/// Whatever no chunk covers is a hole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub size: u64,
    pub chunks: Chunks,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Chunks {
    Inline(Vec<Chunk>),
    Listed(Ref),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// The hole before it. With offsets, an insertion would change all the list after it.
    pub gap: u64,
    pub length: u32,
    pub blob: Ref,
}

pub fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..")
        && name.len() <= 255
        && !name.contains(&b'/')
        && !name.contains(&0)
}

pub fn join(directory: &[u8], name: &[u8]) -> Vec<u8> {
    if directory.is_empty() { name.to_vec() } else { [directory, b"/", name].concat() }
}

pub fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

impl Inode {
    /// Whether the two are alike on disk, whichever packs hold them. In doubt, they are not.
    pub fn same(&self, other: &Self) -> bool {
        self.meta == other.meta && self.link == other.link && self.body.same(&other.body)
    }

    /// About how much memory it takes.
    pub fn weight(&self) -> usize {
        let xattrs = self.meta.xattrs.iter().map(|(name, value)| 48 + name.len() + value.len());
        let target = if let Body::Symlink(target) = &self.body { target.len() } else { 0 };
        size_of::<Self>() + self.link.len() + target + xattrs.sum::<usize>()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let Meta { mode, uid, gid, modified, xattrs } = &self.meta;
        out.number(*mode).number(*uid).number(*gid).time(*modified).number(xattrs.len() as u64);
        for (name, value) in xattrs {
            out.bytes(name).bytes(value);
        }
        out.bytes(&self.link);
        match &self.body {
            Body::File(Content { size, chunks: Chunks::Inline(chunks) }) => {
                out.raw(b"f").number(*size).number(chunks.len() as u64);
                chunks.iter().for_each(|chunk| chunk.encode(out));
            }
            Body::File(Content { size, chunks: Chunks::Listed(node) }) => {
                node.encode(out.raw(b"F").number(*size));
            }
            Body::Directory(None) => out.push(b'd'),
            Body::Directory(Some(node)) => node.encode(out.raw(b"D")),
            Body::Symlink(target) => _ = out.raw(b"l").bytes(target),
            Body::Fifo => out.push(b'p'),
            Body::Socket => out.push(b's'),
            Body::Character(major, minor) => _ = out.raw(b"c").number(*major).number(*minor),
            Body::Block(major, minor) => _ = out.raw(b"b").number(*major).number(*minor),
        }
    }

    pub fn decode(input: &mut Input) -> Option<Self> {
        let string = |input: &mut Input| input.bytes().filter(|s| !s.is_empty() && !s.contains(&0));
        let size = |input: &mut Input| input.number::<i64>().map(|size| size as u64);
        let meta = Meta {
            mode: input.number().filter(|mode| *mode <= 0o7777)?,
            uid: input.number()?,
            gid: input.number()?,
            modified: input.time()?,
            xattrs: input.counted(|input| Some((string(input)?, input.bytes()?)))?,
        };
        let link = input.bytes()?;
        let body = match input.byte()? {
            b'f' => {
                let (size, chunks) = (size(input)?, input.counted(Chunk::decode)?);
                let fits = chunks.len() <= INLINE_CHUNKS && span(&chunks)? <= size;
                Body::File(fits.then_some(Content { size, chunks: Chunks::Inline(chunks) })?)
            }
            b'F' => {
                let size = size(input)?;
                Body::File(Content { size, chunks: Chunks::Listed(Ref::decode(input)?) })
            }
            b'd' => Body::Directory(None),
            b'D' => Body::Directory(Some(Ref::decode(input)?)),
            b'l' => Body::Symlink(string(input)?),
            b'p' => Body::Fifo,
            b's' => Body::Socket,
            b'c' => Body::Character(input.number()?, input.number()?),
            b'b' => Body::Block(input.number()?, input.number()?),
            _ => return None,
        };
        let sound = link.is_empty()
            || !matches!(body, Body::Directory(_)) && link.split(|b| *b == b'/').all(is_name);
        sound.then_some(Self { meta, link, body })
    }
}

impl Body {
    pub fn same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(a), Self::File(b)) => a.same(b),
            (Self::Directory(Some(a)), Self::Directory(Some(b))) => a.id == b.id,
            _ => self == other,
        }
    }
}

impl Content {
    pub fn same(&self, other: &Self) -> bool {
        let key = |chunk: &Chunk| (chunk.gap, chunk.blob.id);
        self.size == other.size
            && match (&self.chunks, &other.chunks) {
                (Chunks::Inline(a), Chunks::Inline(b)) => a.iter().map(key).eq(b.iter().map(key)),
                (Chunks::Listed(a), Chunks::Listed(b)) => a.id == b.id,
                _ => false,
            }
    }
}

impl Chunk {
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.blob.encode(out.number(self.gap).number(self.length));
    }

    pub fn decode(input: &mut Input) -> Option<Self> {
        Some(Self {
            gap: input.number()?,
            length: input.number().filter(|length| (1..=CHUNK_BYTES as u32).contains(length))?,
            blob: Ref::decode(input)?,
        })
    }
}

/// The bytes of a file that `chunks` and their gaps cover.
pub fn span(chunks: &[Chunk]) -> Option<u64> {
    chunks.iter().try_fold(0, |sum: u64, c| sum.checked_add(c.gap)?.checked_add(c.length.into()))
}
