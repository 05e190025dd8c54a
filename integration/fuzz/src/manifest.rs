//! A pin's manifest. The input is what is inside its zstd frame.

use std::io;

use berth_pin::{Entry, Manifest, Writer};

pub fn check(data: &[u8]) -> bool {
    let stored = zstd::bulk::compress(data, 1).unwrap();
    let Ok(mut manifest) = Manifest::open(&*stored, "") else { return false };
    let mut entries = Vec::from_iter(manifest.by_ref().map_while(Result::ok));
    entries.sort_by(|one, other| one.key.cmp(&other.key));

    let (stored, digest) = write(&entries);
    let again: io::Result<Vec<_>> = Manifest::open(&*stored, &digest).unwrap().collect();
    assert_eq!(again.unwrap(), entries);
    for entry in entries.iter().filter(|entry| entry.is_path()) {
        assert!(!entry.key.starts_with('/') && !entry.key.split('/').any(|name| name == ".."));
    }
    !entries.is_empty()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let entry =
        |key: &str| Entry { key: key.into(), size: 1, version: "v".into(), ..Entry::default() };
    vec![zstd::decode_all(&*write(&["a", "a/b", "c/"].map(entry)).0).unwrap()]
}

fn write(entries: &[Entry]) -> (Vec<u8>, String) {
    let mut writer = Writer::new(Vec::new()).unwrap();
    entries.iter().try_for_each(|entry| writer.push(entry)).unwrap();
    writer.finish().map(|(stored, summary)| (stored, summary.digest)).unwrap()
}
