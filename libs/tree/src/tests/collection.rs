use super::*;
use crate::{Collected, Error};

fn collect(world: &World, roots: &[&Root], dry_run: bool) -> Result<Collected> {
    let (archive, roots) = (world.archive(), roots.iter().copied().cloned().collect::<Vec<_>>());
    // Spawned, as the service does it.
    let work =
        async move { archive.collect(archive.packs().await?, &roots, dry_run, || true).await };
    world.run(world.runtime.spawn(work)).unwrap()
}

fn stored(world: &World) -> u64 {
    world.run(world.archive().packs()).unwrap().bytes()
}

/// Two trees. The second needs a third of the first one's pack of data, which has a long index.
fn thinned(world: &World) -> (PathBuf, Root, Root) {
    let top = world.tree(&[("a-dropped", &noise(1, 2 << 20)), ("z-kept", &noise(2, 1 << 20))]);
    (0..1000).for_each(|n| write(&top, &format!("small/{n}"), &noise(n, 8)));
    let first = world.upload(&top);
    fs::remove_file(top.join("a-dropped")).unwrap();
    let second = world.upload_over(&top, &first, &touching(&[""]));
    (top, first, second)
}

#[test]
fn collection_frees_what_no_root_needs() {
    let world = World::new();
    let (top, first, second) = thinned(&world);
    assert_eq!(collect(&world, &[&first, &second], false).unwrap().freed_bytes, 0);
    world.upload(&world.tree(&[("orphan", b"of an upload that never committed")]));
    let before = stored(&world);

    let planned = collect(&world, &[&second], true).unwrap();
    assert_eq!(stored(&world), before);
    assert_eq!(collect(&world, &[&second], false).unwrap(), planned);
    assert_eq!((planned.deleted_packs, planned.repacked_packs), (2, 1));
    assert!(planned.freed_bytes > 2 << 20);
    assert_eq!(
        (stored(&world), before),
        (planned.kept_bytes, planned.kept_bytes + planned.freed_bytes)
    );
    assert_same(&world.restore(&second), &top);
    assert!(matches!(world.try_restore(&first, &world.directory(), None), Err(Error::Damaged(_))));

    assert_eq!(collect(&world, &[&second], false).unwrap().freed_bytes, 0);
    collect(&world, &[], false).unwrap();
    assert_eq!(stored(&world), 0);
}

#[test]
fn collection_keeps_every_kind_of_node() {
    let world = World::new();
    let top = world.tree(&[("a-dropped", &noise(1, 1 << 20))]);
    (0..2000).for_each(|n| write(&top, &format!("dropped/{n}"), &noise(n, 8)));
    fs::create_dir(top.join("kept")).unwrap();
    sample::build(&top.join("kept"));
    let first = world.upload(&top);
    fs::remove_file(top.join("a-dropped")).unwrap();
    fs::remove_dir_all(top.join("dropped")).unwrap();
    let second = world.upload_over(&top, &first, &touching(&[""]));
    assert_eq!(collect(&world, &[&second], false).unwrap().repacked_packs, 2);
    assert_same(&world.restore(&second), &top);
}

#[test]
fn collection_spares_what_is_newer_than_its_listing() {
    let world = World::new();
    let archive = world.archive();
    let packs = world.run(archive.packs()).unwrap();
    let top = world.tree(&[("file", b"new")]);
    let root = world.upload(&top);
    world.run(archive.collect(packs, &[], false, || true)).unwrap();
    assert_same(&world.restore(&root), &top);
}

#[test]
fn collection_frees_nothing_when_in_doubt() {
    let world = World::new();
    let (_, _, second) = thinned(&world);
    let (archive, before) = (world.archive(), stored(&world));
    for roots in [&[][..], std::slice::from_ref(&second)] {
        let packs = world.run(archive.packs()).unwrap();
        let ousted = world.run(archive.collect(packs, roots, false, || false));
        assert!(matches!(ousted, Err(Error::Cancelled)));
        assert_eq!(stored(&world), before);
    }
    // The directory `small` is in this pack.
    fs::remove_file(&world.packs(Class::Node)[0]).unwrap();
    let before = stored(&world);
    assert!(matches!(collect(&world, &[&second], false), Err(Error::Damaged(_))));
    assert_eq!(stored(&world), before);
}

#[test]
fn a_damaged_pack_is_not_rewritten() {
    let world = World::new();
    let (_, _, second) = thinned(&world);
    let pack = &world.packs(Class::Data)[0];
    let mut bytes = fs::read(pack).unwrap();
    bytes.truncate(bytes.len() - 1_100_000);
    bytes.resize(bytes.len() + 1_100_000, 0);
    fs::write(pack, &bytes).unwrap();
    assert_eq!(collect(&world, &[&second], false).unwrap().repacked_packs, 0);
    assert!(fs::read(pack).unwrap() == bytes);
}

#[test]
fn collection_removes_marked_records() {
    let world = World::new();
    let (archive, root) = (world.archive(), world.upload(&world.directory()));
    let [kept, marked] = [keys::record(&root), keys::record(&root)];
    [&kept, &marked].iter().for_each(|record| world.run(archive.put_record(record)).unwrap());
    world.run(archive.mark_deleted(marked.uid)).unwrap();
    assert_eq!(world.run(archive.records()).unwrap(), std::slice::from_ref(&kept));
    collect(&world, &[&root], true).unwrap();
    assert!(world.run(archive.record(marked.uid)).unwrap().is_some());
    collect(&world, &[&root], false).unwrap();
    assert_eq!(world.run(archive.record(marked.uid)).unwrap(), None);
    assert!(!world.object(&archive.reader.layout.marker(marked.uid)).exists());
    assert_eq!(world.run(archive.records()).unwrap(), [kept]);
}

#[test]
fn a_repack_between_any_two_requests_goes_unnoticed() {
    let world = World::new();
    let (top, _, second) = thinned(&world);
    let pack = &world.packs(Class::Data)[0];
    let before = fs::read(pack).unwrap();
    collect(&world, &[&second], false).unwrap();
    let after = fs::read(pack).unwrap();
    assert!(after.len() < before.len() && after[8..40] != before[8..40], "a new salt");
    let key = pack.strip_prefix(world.object("")).unwrap().to_str().unwrap();

    let read = || {
        let read = world.read(&world.archive(), &second, "z-kept", 0..u64::MAX).unwrap();
        assert!(read == noise(2, 1 << 20));
    };
    let restore = || assert_same(&world.restore(&second), &top);
    for work in [&read as &dyn Fn(), &restore] {
        for requests in 0.. {
            fs::write(pack, &before).unwrap();
            world.store.faults().replace = Some((requests, key.into(), after.clone().into()));
            work();
            if world.store.faults().replace.take().is_some() {
                assert!(requests >= 4);
                break;
            }
        }
    }
}
