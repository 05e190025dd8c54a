//! The items of a subvolume's b-tree that say what has changed, as `linux/btrfs_tree.h` has them.

use std::{fs::File, io};

use berth_sys::btrfs::{self, Item, Key};
use rustix::fs::FileType;

/// The inode of a subvolume's top directory, which is its first.
pub const TOP: u64 = 256;
const LAST_INODE: u64 = u64::MAX - 255;

const INODE_ITEM: u8 = 1;
const INODE_REF: u8 = 12;
const INODE_EXTREF: u8 = 13;
const DIR_INDEX: u8 = 96;

pub struct Inode {
    pub number: u64,
    pub created: u64,
    /// The last transaction to change its content, its metadata or its list of names.
    pub changed: u64,
    pub size: u64,
    pub is_directory: bool,
}

/// A name in a directory. It is never changed: a rename removes one and makes another.
pub struct Entry<'a> {
    pub directory: u64,
    pub index: u64,
    pub created: u64,
    pub name: &'a [u8],
}

pub enum Found<'a> {
    Inode(Inode),
    Entry(Entry<'a>),
}

/// Visits each inode and entry that is later than `since`. A directory comes before its entries.
pub fn later(
    tree: &File,
    since: u64,
    mut visit: impl FnMut(Found<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let all = first(TOP, 0)..=last(LAST_INODE, u8::MAX);
    btrfs::search(tree, all, since, |item| match item.key.kind {
        INODE_ITEM => match inode(&item)? {
            inode if inode.changed > since => visit(Found::Inode(inode)),
            _ => Ok(()),
        },
        DIR_INDEX => match entry(&item)? {
            entry if entry.created > since => visit(Found::Entry(entry)),
            _ => Ok(()),
        },
        _ => Ok(()),
    })
}

pub fn entries(
    tree: &File,
    directory: u64,
    mut visit: impl FnMut(Entry<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let keys = first(directory, DIR_INDEX)..=last(directory, DIR_INDEX);
    btrfs::search(tree, keys, 0, |item| visit(entry(&item)?))
}

/// Each name that an inode has, with its directory. One that is deleted and still open has none.
pub fn names(tree: &File, inode: u64) -> io::Result<Vec<(u64, Vec<u8>)>> {
    let mut names = Vec::new();
    btrfs::search(tree, first(inode, INODE_REF)..=last(inode, INODE_EXTREF), 0, |item| {
        let mut rest = item.data;
        while !rest.is_empty() {
            let (directory, at) = match item.key.kind {
                INODE_REF => (item.key.offset, 8),
                _ => (long(rest, 0)?, 16),
            };
            let name = slice(rest, at + 2, u16::from_le_bytes(field(rest, at)?))?;
            names.push((directory, name.to_vec()));
            rest = &rest[at + 2 + name.len()..];
        }
        Ok(())
    })?;
    Ok(names)
}

fn inode(&Item { key, data }: &Item<'_>) -> io::Result<Inode> {
    Ok(Inode {
        number: key.object,
        created: long(data, 0)?,
        changed: long(data, 8)?,
        size: long(data, 16)?,
        is_directory: FileType::from_raw_mode(u32::from_le_bytes(field(data, 52)?)).is_dir(),
    })
}

fn entry<'a>(&Item { key, data }: &Item<'a>) -> io::Result<Entry<'a>> {
    let name = slice(data, 30, u16::from_le_bytes(field(data, 27)?))?;
    Ok(Entry { directory: key.object, index: key.offset, created: long(data, 17)?, name })
}

fn first(object: u64, kind: u8) -> Key {
    Key { object, kind, offset: 0 }
}

fn last(object: u64, kind: u8) -> Key {
    Key { object, kind, offset: u64::MAX }
}

fn long(data: &[u8], at: usize) -> io::Result<u64> {
    field(data, at).map(u64::from_le_bytes)
}

fn field<const N: usize>(data: &[u8], at: usize) -> io::Result<[u8; N]> {
    Ok(*data.get(at..).and_then(<[u8]>::first_chunk).ok_or(io::ErrorKind::InvalidData)?)
}

fn slice(data: &[u8], at: usize, length: u16) -> io::Result<&[u8]> {
    Ok(data.get(at..at + usize::from(length)).ok_or(io::ErrorKind::InvalidData)?)
}
