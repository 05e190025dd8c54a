//! What a content digest covers.

use std::{
    collections::BTreeSet,
    fs::{self, File, Permissions},
    os::unix::fs::{PermissionsExt, chown, symlink},
    path::Path,
    time::UNIX_EPOCH,
};

use futures::FutureExt;

use super::{World, write};
use crate::Selection;

#[test]
fn a_digest_changes_with_what_a_comparison_counts_and_with_nothing_else() {
    let world = World::new();
    let digest_after = |edit: fn(&Path)| {
        let top = world.tree(&[("a", b"one"), ("d/b", b"two")]);
        edit(&top);
        world.run(world.archive().digest(&world.upload(&top), Selection::default())).unwrap()
    };
    let plain = digest_after(|_| {});
    let unseen: [fn(&Path); 3] = [
        |top| File::open(top.join("a")).unwrap().set_modified(UNIX_EPOCH).unwrap(),
        |top| chown(top.join("a"), Some(7), None).unwrap(),
        |top| fs::create_dir(top.join("empty")).unwrap(),
    ];
    assert_eq!(unseen.map(digest_after), [plain; 3]);

    let seen: [fn(&Path); 7] = [
        |_| {},
        |top| write(top, "a", b"One"),
        |top| write(top, "c", b""),
        |top| fs::rename(top.join("d"), top.join("e")).unwrap(),
        |top| fs::set_permissions(top.join("a"), Permissions::from_mode(0o400)).unwrap(),
        |top| symlink("a", top.join("c")).unwrap(),
        |top| symlink("d", top.join("c")).unwrap(),
    ];
    assert_eq!(BTreeSet::from(seen.map(digest_after)).len(), seen.len());
}

#[test]
fn a_walk_of_a_cached_tree_lets_other_tasks_run() {
    let world = World::new();
    let top = world.directory();
    (0..1000).for_each(|number| write(&top, &format!("{number}/{number}"), b""));
    let (root, archive) = (world.upload(&top), world.archive());
    let digest = || archive.digest(&root, Selection::default());
    let first = world.run(digest()).unwrap();
    world.store.traffic();
    assert_eq!(world.run(digest()).unwrap(), first);
    assert_eq!(world.store.traffic().gets, 0, "it has nothing to wait for");
    assert!(world.run(async { digest().now_or_never() }).is_none());
}
