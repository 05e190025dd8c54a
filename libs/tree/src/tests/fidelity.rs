//! What goes in comes out, and at what cost.

use std::os::unix::fs::{FileExt, symlink};

use super::*;
use crate::{Error, Kind, cursor::Cursor, inode::DEPTH, restore};

#[test]
fn everything_survives_and_goes_again() {
    let world = World::new();
    let (top, empty) = (world.directory(), world.directory());
    sample::build(&top);
    let (root, nothing) = (world.upload(&top), world.upload(&empty));
    let restored = world.directory();
    // What is made here must not inherit this.
    set_xattr(&restored, "system.posix_acl_default", &acl());
    world.try_restore(&root, &restored, None).unwrap();
    assert_same(&restored, &top);
    world.try_restore(&nothing, &restored, Some(&root)).unwrap();
    assert_same(&restored, &empty);
}

#[test]
fn holes_and_zeros_cost_nothing() {
    let world = World::new();
    let top = world.tree(&[("zeros", &vec![0; 8 << 20])]);
    let file = fs::File::create(top.join("sparse")).unwrap();
    file.write_all_at(b"middle", 1 << 39).unwrap();
    file.set_len(1 << 40).unwrap();
    let root = world.upload(&top);
    assert!(world.store.traffic().put < 2000);

    let restored = world.restore(&root);
    for (name, size) in [("zeros", 8 << 20), ("sparse", 1 << 40)] {
        let found = fs::metadata(restored.join(name)).unwrap();
        assert!(found.len() == size && found.blocks() <= 16, "{name}: {found:?}");
    }
    let around = (1 << 39) - 2..(1 << 39) + 8;
    assert_eq!(world.read(&world.archive(), &root, "sparse", around).unwrap(), b"\0\0middle\0\0");
}

#[test]
fn any_range_of_a_file_can_be_read() {
    let world = World::new();
    let content = [noise(1, 9 << 20), vec![0; 300_000], noise(2, 70_001)].concat();
    let root = world.upload(&world.tree(&[("file", &content)]));
    let (archive, size) = (world.archive(), content.len());
    for (start, end) in
        [(0, size), (5, 5), (1, 2), (777, 3 << 20), (size - 80_000, size + 9), (size + 1, size + 2)]
    {
        let read = world.read(&archive, &root, "file", start as u64..end as u64).unwrap();
        assert!(read == content[start.min(size)..end.min(size)], "{start}..{end}");
    }
}

#[test]
fn lookups_follow_no_link_and_lists_go_in_pages() {
    let world = World::new();
    let top = world.tree(&[("d/file", b"x")]);
    let names: Vec<_> = (0..700).map(|number| format!("{number:0>120}")).collect();
    names.iter().for_each(|name| write(&top, &format!("many/{name}"), b""));
    symlink("d", top.join("link")).unwrap();
    symlink(world.tree(&[("secret", b"x")]), top.join("out")).unwrap();
    let (root, archive) = (world.upload(&top), world.archive());
    let lookup = |path: &str| world.run(archive.lookup(&root, path.as_bytes()));
    assert_eq!(lookup("/d//./file").unwrap().name, b"file");
    assert_eq!(lookup("out").unwrap().kind, Kind::Symlink);
    assert!(matches!(lookup("link/file"), Err(Error::NotADirectory(path)) if path == b"link"));
    for missing in ["d/../d", "d/fil", "d/filf", "many/0", "many/z"] {
        assert!(matches!(lookup(missing), Err(Error::NotFound(_))), "{missing}");
    }
    assert!(world.read(&archive, &root, "d", 0..1).is_err());

    let (many, mut listed) = (lookup("many").unwrap(), Vec::<String>::new());
    loop {
        let after = listed.last().map_or("", |last| last).as_bytes();
        let page = world.run(archive.list(&many, after, 33)).unwrap();
        if page.is_empty() {
            break;
        }
        listed.extend(page.into_iter().map(|entry| String::from_utf8(entry.name).unwrap()));
    }
    assert_eq!(listed, names);
    names.iter().for_each(|name| _ = lookup(&format!("many/{name}")).unwrap());
}

#[test]
fn one_file_takes_few_bytes_and_all_files_take_few_requests() {
    let world = World::new();
    let top = world.directory();
    (0..2000).for_each(|n| write(&top, &format!("{}/{n}", n % 200), &noise(n, 6000)));
    let root = world.upload(&top);
    let stored = world.store.traffic();
    assert_eq!(stored.puts, 3, "two of data and one of nodes");

    let read = world.read(&world.archive(), &root, "77/1277", 0..u64::MAX).unwrap();
    assert_eq!(read, noise(1277, 6000));
    let one = world.store.traffic();
    assert!(one.gets <= 7 && one.got < 128 << 10, "{one:?}");

    assert_same(&world.restore(&root), &top);
    let all = world.store.traffic();
    assert!(all.gets <= 30 && all.got < stored.put * 5 / 4, "{all:?}");
}

#[test]
fn the_deepest_tree_survives_and_a_deeper_one_is_refused() {
    let world = World::new();
    let top = world.directory();
    let descend = |cursor: &mut Cursor| {
        rustix::fs::mkdirat(&cursor.here.file, "dir", 0o755.into()).unwrap();
        cursor.enter(b"dir")
    };
    let mut cursor = Cursor::open(&top).unwrap();
    (0..DEPTH).for_each(|_| descend(&mut cursor).unwrap());
    let bottom = cursor.here.clone();
    rustix::fs::symlinkat("target", &bottom.file, "link").unwrap();
    rustix::fs::linkat(
        &bottom.file,
        "link",
        rustix::fs::CWD,
        top.join("z"),
        rustix::fs::AtFlags::empty(),
    )
    .unwrap();
    let root = world.upload(&top);
    let mut changes = touching(&["z"]);
    changes.touch(&bottom.path_of(b"link"));
    assert_eq!(world.upload_over(&top, &root, &changes), root);
    let restored = world.restore(&root);
    assert_eq!(fs::symlink_metadata(restored.join("z")).unwrap().nlink(), 2);
    assert_eq!(world.run(world.archive().scrubber().check(&root)).unwrap(), []);

    descend(&mut cursor).unwrap_err();
    let refused = world.try_upload(&top, None, None).unwrap_err();
    assert!(matches!(&refused, Error::Limit(text) if text.len() < 400), "{refused}");
    // The standard library would need a descriptor and a stack frame for each level.
    rustix::fs::unlinkat(&bottom.file, "dir", rustix::fs::AtFlags::REMOVEDIR).unwrap();
    for top in [top, restored] {
        restore::remove(&mut Cursor::open(&top).unwrap(), b"dir", &Progress::default()).unwrap();
        assert_eq!(paths(&top).len(), 2);
    }
}

#[test]
fn work_that_waits_for_the_store_can_be_cancelled() {
    let world = World::new();
    let top = world.tree(&[("file", &noise(1, 100_000))]);
    let (root, archive, runtime) = (world.upload(&top), world.archive(), world.runtime.handle());
    world.store.faults().stuck = true;
    let progress = Progress::default();
    std::thread::scope(|scope| {
        let restore =
            scope.spawn(|| archive.restore(runtime, &root, &world.directory(), None, &progress));
        let upload = scope.spawn(|| archive.upload(runtime, &top, None, None, &progress));
        while progress.done_bytes() < 100_000 && !upload.is_finished() {
            std::thread::yield_now();
        }
        progress.cancel();
        assert!(matches!(upload.join().unwrap(), Err(Error::Cancelled)));
        assert!(matches!(restore.join().unwrap(), Err(Error::Cancelled)));
    });
}
