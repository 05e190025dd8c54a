//! The tar archives of images and of copied trees.

use std::path::Component;

use berth_tarball::{Kind, Reader, Rules};
use tar::{Builder, EntryType, Header};

const BLOCK: usize = 512;

pub fn check(data: &[u8]) -> bool {
    // No mutation would get past a checksum.
    let mut data = data.to_vec();
    for block in data.as_chunks_mut::<BLOCK>().0.iter_mut().filter(|it| it[257..262] == *b"ustar") {
        let mut header = Header::from_byte_slice(block).clone();
        header.set_cksum();
        *block = *header.as_bytes();
    }
    let mut reader = Reader::new(&*data, Rules::default());
    loop {
        let entry = match reader.next_entry() {
            Ok(Some(entry)) => entry,
            end => return end.is_ok(),
        };
        assert!(entry.path.components().all(|part| matches!(part, Component::Normal(_))));
        assert!(entry.mode <= 0o7777 && (0..1_000_000_000).contains(&entry.mtime.tv_nsec));
        if let Kind::File(content) = entry.kind {
            let edges = content.extents.iter().flat_map(|extent| [extent.start, extent.end]);
            assert!(edges.chain([content.size]).is_sorted());
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let archive = |records: &[(&str, &str)], kind, name: &str, content: &[u8]| {
        let (mut archive, mut header) = (Builder::new(Vec::new()), Header::new_gnu());
        archive
            .append_pax_extensions(records.iter().map(|(key, it)| (*key, it.as_bytes())))
            .unwrap();
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_link_name("b").unwrap();
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, name, content).unwrap();
        archive.into_inner().unwrap()
    };
    let sparse =
        [("GNU.sparse.major", "1"), ("GNU.sparse.minor", "0"), ("GNU.sparse.realsize", "9")];
    let map = [&b"1\n4\n1\n"[..], &[0; BLOCK - 6], b"x"].concat();
    vec![
        archive(&[("mtime", "-1.5"), ("SCHILY.xattr.user.a", "b")], EntryType::Regular, "a", b"x"),
        archive(&[], EntryType::Symlink, &"long/".repeat(30), b""),
        archive(&[("linkpath", "c/d")], EntryType::Link, "a", b""),
        archive(&sparse, EntryType::Regular, "a", &map),
    ]
}
