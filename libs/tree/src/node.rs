//! The blobs that give a tree its shape.
//!
//! The names of a directory, or the chunks of a file, are in one node. If they are many, they are
//! cut into pages, and one node lists the pages. Decoding checks all that one node can show.

use crate::{
    Error, Result,
    blob::{Class, Ref},
    cipher::Secret,
    inode::{Body, Chunk, Chunks, Content, Inode, Meta, is_name},
    keys::prefix,
    wire::{Input, Output},
};

pub const TOP: u8 = b'T';
pub const NAMES: u8 = b'n';
pub const NAME_PAGES: u8 = b'N';
pub const CHUNKS: u8 = b'c';
pub const CHUNK_PAGES: u8 = b'C';

#[derive(Clone, Debug)]
pub enum Node {
    Top(Inode),
    Names(Vec<Item>),
    NamePages(Vec<NamePage>),
    Chunks(Vec<Chunk>),
    ChunkPages(Vec<ChunkPage>),
}

#[derive(Clone, Debug)]
pub struct Item {
    pub name: Vec<u8>,
    pub inode: Inode,
}

#[derive(Clone, Debug)]
pub struct NamePage {
    pub last: Vec<u8>,
    /// Lets an upload see, without fetching the page, that a directory still has just these names.
    pub digest: [u8; 16],
    pub node: Ref,
}

#[derive(Clone, Copy, Debug)]
pub struct ChunkPage {
    pub span: u64,
    pub node: Ref,
}

fn inode_refs(inode: &Inode, visit: &mut impl FnMut(Class, Ref)) {
    match &inode.body {
        Body::File(Content { chunks: Chunks::Inline(chunks), .. }) => {
            chunks.iter().for_each(|chunk| visit(Class::Data, chunk.blob));
        }
        Body::File(Content { chunks: Chunks::Listed(node), .. }) | Body::Directory(Some(node)) => {
            visit(Class::Node, *node);
        }
        _ => {}
    }
}

impl Node {
    /// Visits each blob that it refers to.
    pub fn refs(&self, mut visit: impl FnMut(Class, Ref)) {
        match self {
            Self::Top(inode) => inode_refs(inode, &mut visit),
            Self::Names(items) => items.iter().for_each(|item| inode_refs(&item.inode, &mut visit)),
            Self::NamePages(pages) => pages.iter().for_each(|page| visit(Class::Node, page.node)),
            Self::Chunks(chunks) => chunks.iter().for_each(|chunk| visit(Class::Data, chunk.blob)),
            Self::ChunkPages(pages) => pages.iter().for_each(|page| visit(Class::Node, page.node)),
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let node = Input::whole(bytes, |input| match input.byte()? {
            TOP => Inode::decode(input).map(Self::Top),
            NAMES => {
                let items = input.repeated(Item::decode)?;
                items.is_sorted_by(|a, b| a.name < b.name).then_some(Self::Names(items))
            }
            NAME_PAGES => {
                let pages = input.repeated(NamePage::decode)?;
                pages.is_sorted_by(|a, b| a.last < b.last).then_some(Self::NamePages(pages))
            }
            CHUNKS => input.repeated(Chunk::decode).map(Self::Chunks),
            CHUNK_PAGES => input.repeated(ChunkPage::decode).map(Self::ChunkPages),
            _ => None,
        });
        node.ok_or_else(|| Error::malformed("a node"))
    }

    /// The metadata of the top directory, and the node of its names.
    pub fn into_top(self) -> Result<(Meta, Option<Ref>)> {
        match self {
            Self::Top(Inode { meta, body: Body::Directory(names), .. }) => Ok((meta, names)),
            _ => Err(Error::malformed("the top of the tree")),
        }
    }
}

impl Item {
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.inode.encode(out.bytes(&self.name));
    }

    fn decode(input: &mut Input) -> Option<Self> {
        let name = input.bytes().filter(|name| is_name(name))?;
        Some(Self { name, inode: Inode::decode(input)? })
    }
}

impl NamePage {
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.node.encode(out.bytes(&self.last).raw(&self.digest));
    }

    fn decode(input: &mut Input) -> Option<Self> {
        Some(Self { last: input.bytes()?, digest: input.array()?, node: Ref::decode(input)? })
    }
}

impl ChunkPage {
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.node.encode(out.number(self.span));
    }

    fn decode(input: &mut Input) -> Option<Self> {
        Some(Self { span: input.number()?, node: Ref::decode(input)? })
    }
}

/// The digest of a page's names, each of which has a zero byte after it in `names`.
pub fn digest(secret: &Secret, names: &[u8]) -> [u8; 16] {
    prefix(blake3::keyed_hash(secret, names).as_bytes())
}
