//! The stored form of a manifest: one zstd frame, named by the SHA-256 of what is in it. That is a
//! line with the format's version, and then an [`Entry`] for each object in the order of their keys,
//! each after its length. Both directions stream.

use std::{
    io::{self, BufReader, BufWriter, Read, Write},
    ops::Range,
};

use berth_bucket::Object;
use bytes::Bytes;
use prost::Message;
use sha2::{Digest, Sha256};

use crate::{BLOCK_BYTES, BlockId};

pub const MOST_OBJECTS: u64 = 10_000_000;
const FORMAT: &[u8] = b"berth pin 1\n";
const ENTRY_BYTES: usize = 16 << 20;
const NAME_BYTES: usize = 255;
const KEY_BYTES: usize = 1024;

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(uint64, tag = "2")]
    pub size: u64,
    #[prost(string, tag = "3")]
    pub version: String,
    #[prost(string, tag = "4")]
    pub checksum: String,
    #[prost(uint64, tag = "5")]
    pub modified: u64,
    /// If it was copied, the id of each of its blocks.
    #[prost(bytes = "bytes", tag = "6")]
    pub copies: Bytes,
}

impl From<Object> for Entry {
    fn from(Object { key, size, version, checksum, modified }: Object) -> Self {
        Self { key, size, version, checksum, modified, copies: Bytes::new() }
    }
}

impl Entry {
    pub fn object(&self) -> Object {
        let Self { key, size, version, checksum, modified, .. } = self.clone();
        Object { key, size, version, checksum, modified }
    }

    pub fn has_same_bytes(&self, object: &Object) -> bool {
        (self.size, &self.checksum) == (object.size, &object.checksum)
            && (!self.checksum.is_empty() || self.version == object.version)
    }

    pub fn blocks(&self) -> u64 {
        self.size.div_ceil(BLOCK_BYTES)
    }

    /// The bytes that some of its blocks hold.
    pub fn span(&self, blocks: Range<u64>) -> Range<u64> {
        blocks.start * BLOCK_BYTES..self.size.min(blocks.end * BLOCK_BYTES)
    }

    pub fn block_ids(&self) -> &[BlockId] {
        self.copies.as_chunks().0
    }

    /// Whether a path can name it. An empty one whose key ends in `/` is a directory.
    pub fn is_path(&self) -> bool {
        let path = self.key.strip_suffix('/').filter(|_| self.size == 0).unwrap_or(&self.key);
        let is_name = |name: &str| !matches!(name, "" | "." | "..") && name.len() <= NAME_BYTES;
        self.key.len() <= KEY_BYTES && !path.contains('\0') && path.split('/').all(is_name)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub digest: String,
    pub objects: u64,
    pub size_bytes: u64,
    pub unversioned: u64,
    /// No path names them, or a directory has their name.
    pub hidden: u64,
}

pub struct Writer<W: Write> {
    out: BufWriter<zstd::Encoder<'static, W>>,
    hash: Sha256,
    summary: Summary,
    /// The files that a later key may yet be below. Each begins the next.
    open: Vec<String>,
}

fn digest(hash: &Sha256) -> String {
    format!("sha256:{}", hex::encode(hash.clone().finalize()))
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let out = BufWriter::new(zstd::Encoder::new(out, 0)?);
        let mut writer =
            Self { out, hash: Sha256::new(), summary: Summary::default(), open: Vec::new() };
        writer.write(FORMAT).map(|()| writer)
    }

    /// Keys must come in order.
    pub fn push(&mut self, entry: &Entry) -> io::Result<()> {
        self.summary.objects += 1;
        self.summary.size_bytes = self.summary.size_bytes.saturating_add(entry.size);
        self.summary.unversioned += u64::from(!entry.object().is_versioned());
        if entry.is_path() {
            self.open.retain(|file| {
                let rest = entry.key.strip_prefix(file.as_str());
                let below = rest.is_some_and(|rest| rest.starts_with('/'));
                self.summary.hidden += u64::from(below);
                rest.is_some() && !below
            });
            self.open.push(entry.key.clone());
        } else {
            self.summary.hidden += 1;
        }
        self.write(&(entry.encoded_len() as u32).to_le_bytes())?;
        self.write(&entry.encode_to_vec())
    }

    pub fn objects(&self) -> u64 {
        self.summary.objects
    }

    pub fn finish(self) -> io::Result<(W, Summary)> {
        let out = self.out.into_inner().map_err(|error| error.into_error())?.finish()?;
        Ok((out, Summary { digest: digest(&self.hash), ..self.summary }))
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hash.update(bytes);
        self.out.write_all(bytes)
    }
}

/// A manifest's entries. They are the right ones only if the last is not followed by an error.
pub struct Manifest<R: Read> {
    input: BufReader<zstd::Decoder<'static, BufReader<R>>>,
    hash: Sha256,
    digest: String,
}

impl<R: Read> Manifest<R> {
    pub fn open(input: R, digest: &str) -> io::Result<Self> {
        let input = BufReader::new(zstd::Decoder::new(input)?);
        let mut manifest = Self { input, hash: Sha256::new(), digest: digest.into() };
        match manifest.bytes(FORMAT.len())? == FORMAT {
            true => Ok(manifest),
            false => Err(io::Error::other(
                "the pin's manifest is of a format that this release does not read",
            )),
        }
    }

    fn bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length.min(ENTRY_BYTES)];
        self.input.read_exact(&mut bytes)?;
        self.hash.update(&bytes);
        Ok(bytes)
    }

    fn entry(&mut self) -> io::Result<Option<Entry>> {
        if io::BufRead::fill_buf(&mut self.input)?.is_empty() {
            let whole = digest(&self.hash) == self.digest;
            return whole
                .then_some(None)
                .ok_or_else(|| io::Error::other("the pin's manifest does not match its digest"));
        }
        let length = u32::from_le_bytes(self.bytes(4)?.as_chunks().0[0]);
        Ok(Some(Entry::decode(Bytes::from(self.bytes(length as usize)?))?))
    }
}

impl<R: Read> Iterator for Manifest<R> {
    type Item = io::Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.entry().transpose()
    }
}
