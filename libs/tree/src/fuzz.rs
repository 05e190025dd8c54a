//! What must hold of the format's parsers, whatever the bytes. `berth-fuzz` runs it.

use std::time::SystemTime;

use uuid::Uuid;

use crate::{
    Record, Root, blob,
    inode::{Chunks, Content},
    listing::{Extents, Listing},
    node::{self, Node},
    pack,
    wire::Input,
};

/// Whether one of them takes `data`.
pub fn check(data: &[u8]) -> bool {
    let record = Input::whole(data, |input| Record::decode(Uuid::nil(), input));
    if let Some(record) = &record {
        let again = Input::whole(&record.encode(), |input| Record::decode(Uuid::nil(), input));
        assert_eq!(again.as_ref(), Some(record));
    }
    let root = Root::from_bytes(data).inspect(|root| assert_eq!(root.to_bytes(), data));
    let blob = blob::decompress(data.into()).inspect(|it| assert!(it.len() <= blob::BLOB_BYTES));
    let node = Node::decode(data).inspect(check_node);
    let index = pack::decode_index(data);
    record.is_some() || root.is_ok() || blob.is_some() || node.is_ok() || index.is_some()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let root = Root::from_bytes(&[1; 49]).expect("any bytes after the version are a root");
    let record = Record {
        uid: Uuid::nil(),
        kind: "snapshot".into(),
        name: "first".into(),
        time: SystemTime::UNIX_EPOCH,
        trees: [("workspace".into(), root.clone())].into(),
        details: vec![1],
    };
    let blob = [7; 48];
    vec![
        root.to_bytes(),
        record.encode(),
        blob::compress(&[0; 1000]).expect("it is in memory"),
        [&b"T\x01\0\0\0\0\0\0D"[..], &blob].concat(),
        [&b"n\x01a\x01\0\0\0\0\0\0f\x09\x01\x02\x03"[..], &blob].concat(),
        [&b"N\x01z"[..], &[0; 16], &blob].concat(),
        [&b"c\x02\x03"[..], &blob].concat(),
        [&b"C\x05"[..], &blob].concat(),
    ]
}

fn check_node(node: &Node) {
    let written = encode(node);
    assert_eq!(encode(&Node::decode(&written).expect("what was read can be written")), written);

    let root = Root::from_bytes(&[1; 49]).expect("any bytes after the version are a root").0;
    let mut names = Listing::new(Some(root));
    if names.fill(node.clone()).is_ok() {
        names.seek(b"m");
        assert!(names.items.iter().all(|item| *item.name >= b"m"[..]));
    }
    let size = i64::MAX as u64;
    let mut extents = Extents::new(&Content { size, chunks: Chunks::Listed(root) });
    if extents.fill(node.clone()).is_ok() {
        extents.seek(1 << 40);
        std::iter::from_fn(|| extents.pop())
            .for_each(|it| assert!(it.start < it.end && it.end <= size));
    }
}

fn encode(node: &Node) -> Vec<u8> {
    fn list<T>(kind: u8, items: &[T], encode: fn(&T, &mut Vec<u8>)) -> Vec<u8> {
        let mut out = vec![kind];
        items.iter().for_each(|item| encode(item, &mut out));
        out
    }
    match node {
        Node::Top(inode) => list(node::TOP, &[inode], |it, out| it.encode(out)),
        Node::Names(items) => list(node::NAMES, items, |it, out| it.encode(out)),
        Node::NamePages(pages) => list(node::NAME_PAGES, pages, |it, out| it.encode(out)),
        Node::Chunks(chunks) => list(node::CHUNKS, chunks, |it, out| it.encode(out)),
        Node::ChunkPages(pages) => list(node::CHUNK_PAGES, pages, |it, out| it.encode(out)),
    }
}
