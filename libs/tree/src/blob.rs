//! Blobs: their names, and their compression.

use std::{cell::RefCell, fmt};

use uuid::Uuid;
use zstd::{
    bulk::{Compressor, Decompressor},
    zstd_safe,
};

use crate::{
    Error, Result,
    keys::prefix,
    wire::{Input, Output},
};

/// The most that a blob holds, before compression.
pub const BLOB_BYTES: usize = 32 << 20;
const LEVEL: i32 = 1;
const PLAIN: u8 = 0;
const ZSTD: u8 = 1;
const VERSION: u8 = 1;

/// The two have separate packs and separate hash keys, so no file can pass for a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Data = 0,
    Node = 1,
}

/// The keyed hash of a blob's content.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub [u8; 32]);

/// Enough of an id for tables in memory: without the key, nobody can look for a collision.
pub type ShortId = [u8; 16];

impl Id {
    pub fn short(&self) -> ShortId {
        prefix(&self.0)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&hex::encode(&self.0[..8]))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackId(pub Uuid);

impl fmt::Display for PackId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ref {
    pub id: Id,
    pub pack: PackId,
}

impl Ref {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.raw(&self.id.0).raw(self.pack.0.as_bytes());
    }

    pub fn decode(input: &mut Input) -> Option<Self> {
        Some(Self { id: Id(input.array()?), pack: PackId(Uuid::from_bytes(input.array()?)) })
    }
}

/// Names one tree of a tenant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Root(pub(crate) Ref);

impl Root {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION];
        self.0.encode(&mut bytes);
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let root = Input::whole(bytes, |input| {
            (input.byte()? == VERSION).then(|| Ref::decode(input)).flatten()
        });
        root.map(Self).ok_or_else(|| Error::malformed("the name of a tree"))
    }
}

thread_local! {
    // Making a context costs more than using it on a small file.
    static COMPRESSOR: RefCell<Compressor<'static>> =
        RefCell::new(Compressor::new(LEVEL).expect("zstd has this level"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// `content` or its compressed form, whichever is shorter, and then a byte that says which.
pub fn compress(content: &[u8]) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(zstd_safe::compress_bound(content.len()) + 1);
    COMPRESSOR.with_borrow_mut(|zstd| zstd.compress_to_buffer(content, &mut out))?;
    if out.len() < content.len() {
        out.push(ZSTD);
    } else {
        out.clear();
        out.raw(content).push(PLAIN);
    }
    Ok(out)
}

pub fn decompress(mut stored: Vec<u8>) -> Option<Vec<u8>> {
    match stored.pop()? {
        PLAIN => Some(stored),
        ZSTD => {
            let size = zstd_safe::get_frame_content_size(&stored).ok()??;
            let mut out = (size <= BLOB_BYTES as u64).then(|| Vec::with_capacity(size as usize))?;
            let done = DECOMPRESSOR.with_borrow_mut(|z| z.decompress_to_buffer(&stored, &mut out));
            done.ok().map(|_| out)
        }
        _ => None,
    }
}
