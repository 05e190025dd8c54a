//! Damage gives an error that says so, and never wrong bytes.

use super::*;
use crate::Error;

fn damaged_paths(world: &World, root: &Root) -> Vec<String> {
    let found = world.run(world.archive().scrubber().check(root)).unwrap();
    found.into_iter().map(|damage| String::from_utf8(damage.path).unwrap()).collect()
}

fn flip(path: &Path, at: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn every_byte_of_a_pack_is_verified() {
    let world = World::new();
    let root = world.upload(&world.tree(&[("file", b"content")]));
    let archive = world.archive();
    let read = || world.read(&Archive { reader: archive.reader.fresh() }, &root, "file", 0..99);
    for pack in [Class::Data, Class::Node].map(|class| world.packs(class).remove(0)) {
        let sound = fs::read(&pack).unwrap();
        for at in 0..sound.len() {
            flip(&pack, at);
            assert!(matches!(read(), Err(Error::Damaged(_))), "byte {at} flipped");
            fs::write(&pack, &sound[..at]).unwrap();
            assert!(matches!(read(), Err(Error::Damaged(_))), "cut at {at}");
            fs::write(&pack, &sound).unwrap();
        }
    }
    assert_eq!(read().unwrap(), b"content");
}

#[test]
fn a_bad_pack_fails_all_that_needs_it_until_it_is_back() {
    let world = World::new();
    let top = world.tree(&[("d/file", &noise(1, 2 << 20))]);
    let root = world.upload(&top);
    // The same blobs under another name.
    world.upload(&top);
    let [pack, twin] = &world.packs(Class::Data)[..] else { panic!("two uploads") };
    let sound = fs::read(pack).unwrap();
    let faults: [(&str, &dyn Fn()); 5] = [
        ("fails verification", &|| flip(pack, 1 << 20)),
        ("is cut short", &|| fs::write(pack, &sound[..1 << 20]).unwrap()),
        ("has no valid header", &|| fs::write(pack, b"").unwrap()),
        ("is missing", &|| fs::remove_file(pack).unwrap()),
        ("index that fails verification", &|| _ = fs::copy(twin, pack).unwrap()),
    ];
    for (problem, fault) in faults {
        fault();
        let archive = world.archive();
        let restored = world.try_restore(&root, &world.directory(), None).map(drop);
        let read = world.read(&archive, &root, "d/file", 0..u64::MAX).map(drop);
        assert!(restored.as_ref().is_err_and(|error| error.to_string().contains("\"d/file\"")));
        for error in [restored.unwrap_err(), read.unwrap_err()] {
            assert!(matches!(&error, Error::Damaged(text) if text.contains(problem)), "{error}");
        }
        assert_eq!(damaged_paths(&world, &root), ["d/file"]);
        fs::write(pack, &sound).unwrap();
        assert!(world.read(&archive, &root, "d/file", 0..u64::MAX).unwrap() == noise(1, 2 << 20));
    }
}

#[test]
fn a_scrub_names_each_damaged_path_of_each_tree() {
    let world = World::new();
    let shared = noise(1, 50_000);
    let top = world.tree(&[("a/bad", &shared), ("b/same", &shared), ("c/file", b"")]);
    let first = world.upload(&top);
    write(&top, "c/file", &noise(2, 50_000));
    let second = world.upload_over(&top, &first, &touching(&["c/file"]));
    let stored = world.store.traffic().put as u64;

    let mut scrubber = world.archive().scrubber();
    for root in [&first, &second, &first] {
        assert_eq!(world.run(scrubber.check(root)).unwrap(), []);
    }
    assert_eq!(scrubber.read_bytes(), stored, "everything, and once");

    let (data, nodes) = (world.packs(Class::Data), world.packs(Class::Node));
    flip(&data[0], 25_000);
    let mut scrubber = world.archive().scrubber();
    for root in [&first, &second] {
        let found = world.run(scrubber.check(root)).unwrap();
        assert_eq!(
            found.iter().map(|d| &d.path[..]).collect::<Vec<_>>(),
            [&b"a/bad"[..], b"b/same"]
        );
    }
    fs::remove_file(&nodes[0]).unwrap();
    assert_eq!(damaged_paths(&world, &first), [""]);
    assert_eq!(damaged_paths(&world, &second), ["a", "b"]);
}

#[test]
fn a_store_that_is_down_is_not_damage() {
    let world = World::new();
    let top = world.tree(&[("file", b"content")]);
    let root = world.upload(&top);
    let (archive, mut scrubber) = (world.archive(), world.archive().scrubber());
    world.store.faults().down = true;
    for result in [
        world.try_upload(&top, Some((&root, &Changes::default())), None).map(drop),
        world.try_restore(&root, &world.directory(), None).map(drop),
        world.read(&archive, &root, "file", 0..9).map(drop),
        world.run(scrubber.check(&root)).map(drop),
        world.run(archive.refresh(&Index::default())),
    ] {
        assert!(matches!(result, Err(Error::Store(_))), "{result:?}");
    }
    world.store.faults().down = false;
    assert_eq!(world.run(scrubber.check(&root)).unwrap(), []);
}

#[test]
fn a_record_is_bound_to_its_uid() {
    let world = World::new();
    let (archive, root) = (world.archive(), world.upload(&world.directory()));
    let records = [keys::record(&root), keys::record(&root)];
    records.iter().for_each(|record| world.run(archive.put_record(record)).unwrap());
    assert_eq!(world.run(archive.records()).unwrap(), records);
    let [one, two] = records.map(|it| world.object(&archive.reader.layout.record(it.uid)));
    fs::copy(one, two).unwrap();
    assert!(matches!(world.run(archive.records()), Err(Error::Damaged(_))));
}
