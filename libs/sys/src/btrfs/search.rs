//! Reading a subvolume's own b-tree.

use std::{fs::File, io, ops::RangeInclusive};

use libc::{_IOWR, Ioctl};

use super::MAGIC;
use crate::ioctl;

const TREE_SEARCH_V2: Ioctl = _IOWR::<Query>(MAGIC, 17);
/// `btrfs_ioctl_search_header`, which comes before each item.
const HEADER: usize = 32;
/// No item is larger than a leaf, nor a leaf than 64 KiB.
const BUFFER: usize = (64 << 10) + HEADER;

/// Items are sorted by these fields, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub object: u64,
    pub kind: u8,
    pub offset: u64,
}

impl Key {
    fn next(self) -> Option<Self> {
        let Self { object, kind, offset } = self;
        (offset.checked_add(1).map(|offset| Self { object, kind, offset }))
            .or_else(|| kind.checked_add(1).map(|kind| Self { object, kind, offset: 0 }))
            .or_else(|| object.checked_add(1).map(|object| Self { object, kind: 0, offset: 0 }))
    }
}

pub struct Item<'a> {
    pub key: Key,
    /// As on disk, so little-endian.
    pub data: &'a [u8],
}

/// `btrfs_ioctl_search_args_v2`, without its buffer.
#[derive(Default)]
#[repr(C)]
struct Query {
    tree: u64,
    objects: [u64; 2],
    offsets: [u64; 2],
    transactions: [u64; 2],
    kinds: [u32; 2],
    items: u32,
    unused: [u32; 9],
    buffer_size: u64,
}

const _: () = assert!(size_of::<Query>() == 112);

#[repr(C)]
struct Arguments {
    query: Query,
    buffer: [u8; BUFFER],
}

/// Visits the items with these keys in the subvolume that holds `file`, in order. The kernel skips
/// every block that no transaction after `since` has written, so an item that is visited may still
/// be older. Needs CAP_SYS_ADMIN.
pub fn search(
    file: &File,
    keys: RangeInclusive<Key>,
    since: u64,
    mut visit: impl FnMut(Item<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut arguments = Arguments { query: Query::default(), buffer: [0; _] };
    let (mut next, last) = (Some(*keys.start()), *keys.end());
    while let Some(first) = next.take().filter(|first| *first <= last) {
        arguments.query = Query {
            objects: [first.object, last.object],
            offsets: [first.offset, last.offset],
            transactions: [since + 1, u64::MAX],
            kinds: [first.kind.into(), last.kind.into()],
            items: u32::MAX,
            buffer_size: BUFFER as u64,
            ..Query::default()
        };
        // SAFETY: the request takes `Query`, followed by `buffer_size` bytes that it may write.
        unsafe { ioctl(file, TREE_SEARCH_V2, &raw mut arguments) }?;
        let mut rest = &arguments.buffer[..];
        for _ in 0..arguments.query.items {
            let item = take_item(&mut rest).ok_or(io::ErrorKind::InvalidData)?;
            next = item.key.next();
            visit(item)?;
        }
    }
    Ok(())
}

fn take_item<'a>(rest: &mut &'a [u8]) -> Option<Item<'a>> {
    let header = rest.split_off(..HEADER)?;
    let long = |at: usize| header[at..].first_chunk().copied().map(u64::from_ne_bytes);
    let short = |at: usize| header[at..].first_chunk().copied().map(u32::from_ne_bytes);
    let key = Key { object: long(8)?, offset: long(16)?, kind: short(24)?.try_into().ok()? };
    Some(Item { key, data: rest.split_off(..short(28)? as usize)? })
}
