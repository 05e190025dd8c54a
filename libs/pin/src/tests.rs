use std::{
    collections::BTreeSet,
    io,
    ops::Range,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use bytes::Bytes;
use proptest::{collection, prelude::*, test_runner::RngSeed};

use crate::{
    BLOCK_BYTES, Cache, Entry, Index, Manifest, Origin, Reader, Summary, Writer, index::Node,
};

fn entry(key: &str, size: u64) -> Entry {
    Entry { key: key.into(), size, ..Default::default() }
}

fn write(entries: &[Entry]) -> (Vec<u8>, Summary) {
    let mut writer = Writer::new(Vec::new()).unwrap();
    entries.iter().for_each(|entry| writer.push(entry).unwrap());
    writer.finish().unwrap()
}

fn read(stored: &[u8], digest: &str) -> io::Result<Vec<Entry>> {
    Manifest::open(stored, digest)?.collect()
}

fn index(entries: &[Entry]) -> Index {
    Index::build(entries.iter().cloned().map(Ok), &std::env::temp_dir()).unwrap()
}

/// Every path below `parent`, where a directory's ends in `/`. Each is looked up too.
fn walk(index: &Index, parent: Node, found: &mut Vec<String>) {
    let (directory, mut from) = (index.directory(parent).unwrap().unwrap(), 0);
    while let Some(child) = index.child(parent, &directory, from).unwrap() {
        assert_eq!(index.look_up(parent, &child.name).unwrap(), Some(child.node));
        assert_eq!(Node::numbered(child.node.number()), child.node);
        let path = String::from_utf8([directory.clone(), child.name].concat()).unwrap();
        found.push(if child.is_directory { path + "/" } else { path });
        if child.is_directory {
            walk(index, child.node, found);
        }
        from = child.next;
    }
    assert_eq!(index.look_up(parent, b"absent").unwrap(), None);
}

#[test]
fn the_first_format_keeps_its_digest() {
    let (key, version, checksum) = ("a/b".into(), "v".into(), "c".into());
    let entries =
        [Entry { key, size: 3, version, checksum, modified: 7, copies: vec![9; 32].into() }];
    let (stored, summary) = write(&entries);
    let content = [
        b"berth pin 1\n\x31\0\0\0\x0a\x03a/b\x10\x03\x1a\x01v\x22\x01c\x28\x07\x32\x20".as_slice(),
        &[9; 32],
    ]
    .concat();
    assert_eq!(zstd::decode_all(&*stored).unwrap(), content);
    assert_eq!(
        summary.digest,
        format!("sha256:{}", hex::encode(<sha2::Sha256 as sha2::Digest>::digest(&content)))
    );
    assert_eq!(read(&stored, &summary.digest).unwrap(), entries);
}

#[test]
fn a_manifest_that_is_cut_or_is_another_does_not_read() {
    let (stored, Summary { digest, .. }) = write(&[entry("a", 1), entry("b", 2)]);
    assert!((0..stored.len()).all(|length| read(&stored[..length], &digest).is_err()));
    assert!(read(&write(&[entry("a", 1)]).0, &digest).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_key_is_shown_once_or_counted_as_hidden(keys in collection::btree_set("[a0./-]{1,5}", 0..40)) {
        let entries = Vec::from_iter(keys.iter().map(|key| entry(key, 0)));
        let paths = Vec::from_iter(entries.iter().filter(|it| it.is_path()).map(|it| it.key.as_str()));
        let directories = paths.iter().flat_map(|path| path.match_indices('/').map(|(at, _)| &path[..=at]));
        let mut expected = BTreeSet::from_iter(directories);
        let shown = Vec::from_iter(paths.iter().filter(|path| !expected.contains(&*format!("{path}/"))));
        prop_assert_eq!(write(&entries).1.hidden as usize, keys.len() - shown.len());
        expected.extend(shown);

        let mut found = Vec::new();
        walk(&index(&entries), Node::numbered(1), &mut found);
        prop_assert_eq!(found, Vec::from_iter(expected));
    }

    #[test]
    fn the_cache_gives_what_was_put_or_nothing(lengths in collection::vec(1..40_u64, 1..60)) {
        let cache = Cache::new(&std::env::temp_dir(), 100).unwrap();
        for (newest, &length) in lengths.iter().enumerate() {
            cache.put((newest, 0), &vec![newest as u8; length as usize]);
            let kept = (0..=newest).filter_map(|at| Some((at, cache.get((at, 0), 0..lengths[at])?)));
            let kept = Vec::from_iter(kept);
            prop_assert!(kept.iter().all(|(at, data)| data.iter().all(|byte| *byte == *at as u8)));
            prop_assert!(kept.iter().map(|(_, data)| data.len()).sum::<usize>() <= 100);
            prop_assert_eq!(kept.last().map(|(at, _)| *at), Some(newest));
        }
    }
}

/// Fills each block with its number, and has lost the key `lost`.
#[derive(Clone, Default)]
struct Numbered(Arc<Mutex<Vec<(String, u64)>>>);

#[async_trait]
impl Origin for Numbered {
    async fn fetch(&self, entry: &Entry, blocks: Range<u64>) -> Option<Bytes> {
        self.0.lock().unwrap().extend(blocks.clone().map(|block| (entry.key.clone(), block)));
        let fill = |block| vec![block as u8; entry.span(block..block + 1).count()];
        (entry.key != "lost").then(|| Vec::from_iter(blocks.map(fill)).concat().into())
    }
}

fn reader(entries: &[Entry]) -> (Arc<Reader>, Numbered) {
    let (cache, origin) =
        (Cache::new(&std::env::temp_dir(), 64 << 20).unwrap(), Numbered::default());
    (Reader::new(index(entries), cache, origin.clone()), origin)
}

#[tokio::test]
async fn reads_cross_blocks_stop_at_the_end_and_fetch_each_block_once() {
    let (reader, origin) = reader(&[entry("large", 9 * BLOCK_BYTES + 1), entry("lost", 1)]);
    for block in 1..9 {
        let edge = block * BLOCK_BYTES;
        assert_eq!(
            reader.clone().read(0, edge - 1..edge + 1).await.unwrap(),
            [block as u8 - 1, block as u8]
        );
    }
    assert_eq!(reader.clone().read(0, 9 * BLOCK_BYTES..u64::MAX).await.unwrap(), [9]);
    assert_eq!(origin.0.lock().unwrap().len(), 10);
    assert_eq!(reader.read(1, 0..1).await, None);
}

#[tokio::test]
async fn only_a_reader_that_goes_in_order_has_files_fetched_ahead() {
    let (reader, origin) =
        reader(&Vec::from_iter((100..400).map(|number| entry(&number.to_string(), 1))));
    let fetched_after = async |at| {
        reader.clone().read(at, 0..1).await.unwrap();
        tokio::task::yield_now().await;
        origin.0.lock().unwrap().len()
    };
    assert_eq!(
        [fetched_after(200).await, fetched_after(7).await, fetched_after(100).await],
        [1, 2, 3]
    );
    assert!(fetched_after(101).await > 32);
}
