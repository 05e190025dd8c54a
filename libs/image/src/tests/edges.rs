//! The default limits, each at its edge and just past it.

use super::*;
use crate::limits::Meter;

#[track_caller]
fn ends_at(most: usize, cause: &str, archive: impl Fn(usize) -> Vec<u8>) {
    imported(&archive(most)).unwrap();
    assert_fails!(imported(&archive(most + 1)), Limit, cause);
}

#[test]
fn an_archive_ends_at_32_gib() {
    let (mut archive, root) = (tempfile::NamedTempFile::new().unwrap(), tempdir().unwrap());
    // One that is not too large is read, and no further than this. The rest is a hole.
    archive.write_all(&[b'x'; 2000]).unwrap();
    let with_size = |bytes: u64| {
        archive.as_file().set_len(bytes).unwrap();
        import(archive.path(), root.path(), &Limits::default())
    };
    assert_fails!(with_size(32 << 30), Corrupt, "not a tar");
    assert_fails!(with_size((32 << 30) + 1), Limit, "in an archive");
}

#[test]
fn what_is_unpacked_ends_at_64_gib_and_four_million_entries() {
    let limits = Limits::default();
    let with_header = |bytes: u64| {
        let (entry, _) = item("large", Kind::File(Content::dense(bytes - 512)), &[]);
        Meter::new(&limits).charge(&entry, 512)
    };
    with_header(64 << 30).unwrap();
    assert_fails!(with_header((64 << 30) + 1), Limit, "unpacked");

    let mut meter = Meter::new(&limits);
    (0..4_000_000).try_for_each(|_| meter.count_entry()).unwrap();
    assert_fails!(meter.count_entry(), Limit, "entries");
}

#[test]
fn layers_and_paths_end_at_their_limits() {
    ends_at(256, "layers", |count| oci(&Vec::from_iter((0..count).map(|n| layer(&n.to_string())))));
    ends_at(256, "levels", |levels| layer(&format!("{}file", "d/".repeat(levels - 1))));
    let parents = format!("{}/", "d".repeat(199)).repeat(20);
    ends_at(4095, "longer", |bytes| layer(&format!("{parents}{}", "f".repeat(bytes - 4000))));
}

#[test]
fn a_manifest_and_a_configuration_end_at_their_limits() {
    let saved = |manifest_bytes: usize, config_bytes: usize| {
        let layers = [layer("a=1")];
        // Its settings take 14 bytes as they are, with a NUL after each.
        let variable = format!("A=b{}", "b".repeat(config_bytes - 14));
        let config = String::from_utf8(config(&layers)).unwrap().replace("A=b", &variable);
        let name = format!("{}.json", &Digest::of(config.as_bytes()).to_string()[7..]);
        let manifest = json!([{"Config": name, "Layers": ["0/layer.tar"]}]).to_string();
        let padded = format!("{manifest}{}", " ".repeat(manifest_bytes - manifest.len()));
        tar([file("0/layer.tar", &layers[0]), file(&name, config), file("manifest.json", padded)])
    };
    ends_at(8 << 20, "JSON", |bytes| saved(bytes, 1000));
    ends_at(512 << 10, "environment", |bytes| saved(1000, bytes));
}

#[test]
fn a_window_ends_at_256_mib() {
    // A zstd frame of one raw block. It states its window as a power of two over 1 KiB, and eighths.
    ends_at(18 << 3, "memory", |window| {
        let content = layer("a=1");
        let block = ((content.len() << 3) | 1).to_le_bytes();
        [&[0x28, 0xb5, 0x2f, 0xfd, 0, window as u8][..], &block[..3], &content[..]].concat()
    });
}
