//! Uploads and restores that start from a base, and deduplication.

use std::os::unix::fs::FileExt;

use super::*;
use crate::Error;

#[test]
fn a_few_changes_in_a_large_directory_cost_little() {
    let world = World::new();
    let top = world.directory();
    (0..8000).for_each(|n| write(&top, &format!("{n:04}"), &noise(n, 20)));
    let base = world.upload(&top);
    let nodes = fs::metadata(&world.packs(Class::Node)[0]).unwrap().len() as usize;
    let copy = world.restore(&base);
    world.store.traffic();
    assert_eq!(world.upload_over(&top, &base, &touching(&["", "0100"])), base);
    assert_eq!(world.store.traffic().puts, 0);

    write(&top, "4000", b"changed");
    write(&top, "4000-new", b"new");
    fs::remove_file(top.join("4002")).unwrap();
    let mut changes = touching(&["", "4000"]);
    changes.renew(b"4000-new");
    let root = world.upload_over(&top, &base, &changes);
    let traffic = world.store.traffic();
    assert!(traffic.put < nodes / 3 && traffic.got < nodes / 2, "{traffic:?} of {nodes}");
    assert_eq!(world.try_restore(&root, &copy, Some(&base)).unwrap().done_bytes(), 10);
    assert!(world.store.traffic().gets < 15);
    assert_same(&copy, &top);
}

#[test]
fn only_what_the_changes_name_is_read() {
    let world = World::new();
    let top = world.tree(&[("a/told", b"1"), ("a/untold", b"1"), ("b/below", b"1")]);
    let base = world.upload(&top);
    ["a/told", "a/untold", "b/below"].iter().for_each(|path| write(&top, path, b"2"));
    let contents = |changes: &Changes| {
        let restored = world.restore(&world.upload_over(&top, &base, changes));
        ["a/told", "a/untold", "b/below"].map(|path| fs::read(restored.join(path)).unwrap()[0])
    };
    let mut changes = touching(&["a", "a/told", "b", "never/there"]);
    assert_eq!(&contents(&changes), b"211");
    changes.renew(b"b");
    assert_eq!(&contents(&changes), b"212");
    assert_eq!(&contents(&touching(&["a/../b"])), b"222");
}

#[test]
fn a_large_file_is_stored_and_patched_by_chunk() {
    let world = World::new();
    let top = world.tree(&[("file", &noise(1, 20 << 20))]);
    let base = world.upload(&top);
    let copy = world.restore(&base);
    let file = fs::File::options().write(true).open(top.join("file")).unwrap();
    file.write_all_at(b"changed", 3 << 20).unwrap();
    file.write_all_at(&vec![0; 4 << 20], 10 << 20).unwrap();
    world.store.traffic();
    let root = world.upload_over(&top, &base, &touching(&["file"]));
    assert!(world.store.traffic().put < 6 << 20);
    assert!(world.try_restore(&root, &copy, Some(&base)).unwrap().done_bytes() < 6 << 20);
    assert_same(&copy, &top);
    assert!(fs::metadata(copy.join("file")).unwrap().blocks() * 512 < 17 << 20);

    write(&top, "file", &[b"inserted", &noise(1, 20 << 20)[..]].concat());
    world.upload_over(&top, &base, &touching(&["file"]));
    assert!(world.store.traffic().put < 4 << 20);
}

#[test]
fn a_link_into_a_renamed_directory_stays_a_link() {
    for (from, to) in [("a", "b"), ("a", "z"), ("z", "a")] {
        let world = World::new();
        let made = world.tree(&[("m/small", b"x"), ("m/large", &noise(1, 200_000))]);
        fs::create_dir(made.join(from)).unwrap();
        for name in ["small", "large"] {
            fs::hard_link(made.join("m").join(name), made.join(from).join(name)).unwrap();
        }
        let base = world.upload(&made);
        // Here the inodes have other numbers.
        let top = world.restore(&base);
        fs::rename(top.join(from), top.join(to)).unwrap();
        let mut changes = touching(&[""]);
        changes.renew(to.as_bytes());
        world.store.traffic();
        let root = world.upload_over(&top, &base, &changes);
        assert_same(&world.restore(&root), &top);
        world.try_restore(&root, &made, Some(&base)).unwrap();
        assert_same(&made, &top);
    }
}

#[test]
fn a_restore_never_writes_through_a_link() {
    let world = World::new();
    let top = world.tree(&[("a", b"shared")]);
    fs::hard_link(top.join("a"), top.join("b")).unwrap();
    let base = world.upload(&top);
    let copy = world.restore(&base);
    let mut witness = fs::File::open(copy.join("a")).unwrap();
    fs::remove_file(top.join("b")).unwrap();
    write(&top, "b", b"its own");
    world.try_restore(&world.upload(&top), &copy, Some(&base)).unwrap();
    assert_same(&copy, &top);
    assert_eq!(std::io::read_to_string(&mut witness).unwrap(), "shared");
}

#[test]
fn blobs_are_shared_within_a_tenant_and_never_across() {
    let world = World::new();
    let content = noise(1, 500_000);
    let top = world.tree(&[("one", &content), ("two", &content)]);
    let (warm, refreshed) = (Index::default(), Index::default());
    let root = world.try_upload(&top, None, Some(&warm)).unwrap();
    assert!(world.store.traffic().put < 510_000);
    world.run(world.archive().refresh(&refreshed)).unwrap();
    world.store.traffic();
    for index in [&warm, &refreshed] {
        world.run(world.archive().refresh(index)).unwrap();
        assert_eq!(world.try_upload(&top, None, Some(index)).unwrap(), root);
        let traffic = world.store.traffic();
        assert_eq!((traffic.gets, traffic.puts), (0, 0));
    }

    // Not even with the wrong tenant's index.
    let other = world.run(world.bucket.archive(Uuid::new_v4())).unwrap();
    let theirs =
        other.upload(world.runtime.handle(), &top, None, Some(&warm), &Progress::default());
    assert!(world.store.traffic().put > 500_000);
    assert!(world.read(&other, &theirs.unwrap(), "two", 0..u64::MAX).unwrap() == content);
    assert!(matches!(world.read(&other, &root, "two", 0..1), Err(Error::Damaged(_))));
}

#[test]
fn an_index_names_no_pack_that_was_not_stored_whole() {
    let world = World::new();
    let top = world.tree(&[("file", &noise(1, 500_000))]);
    let index = Index::default();
    world.store.faults().room = Some(100_000);
    assert!(matches!(world.try_upload(&top, None, Some(&index)), Err(Error::Store(_))));
    world.store.faults().room = None;
    let check = |index: &Index| {
        world.run(world.archive().refresh(index)).unwrap();
        assert_same(&world.restore(&world.try_upload(&top, None, Some(index)).unwrap()), &top);
    };
    assert_same(&world.restore(&world.try_upload(&top, None, Some(&index)).unwrap()), &top);

    fs::remove_file(&world.packs(Class::Data)[0]).unwrap();
    check(&index);
    let pack = fs::File::options().write(true).open(&world.packs(Class::Data)[0]).unwrap();
    pack.set_len(400_000).unwrap();
    check(&Index::default());
}

#[test]
fn an_upload_does_without_a_base_that_is_damaged() {
    let world = World::new();
    let top = world.tree(&[("a/file", b"1"), ("b/file", b"1")]);
    let index = Index::default();
    let base = world.try_upload(&top, None, Some(&index)).unwrap();
    fs::remove_file(&world.packs(Class::Node)[0]).unwrap();
    write(&top, "a/file", b"2");
    let root = world.try_upload(&top, Some((&base, &touching(&["a/file"]))), Some(&index));
    assert_same(&world.restore(&root.unwrap()), &top);
}
