//! What differs between two trees, and what it costs to find.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, Permissions},
    os::unix::fs::{FileExt, PermissionsExt, chown, symlink},
    path::Path,
};

use futures::TryStreamExt;

use super::{World, noise, paths, set_xattr, touching, write};
use crate::{Difference, Root, Selection};

impl World {
    /// `m` is a change of permissions alone.
    fn compare(&self, roots: [&Root; 2], selection: Selection) -> Vec<String> {
        let line = |Difference { path, old, new, same_content }| {
            let letter = match (old, new) {
                (None, _) => 'A',
                (_, None) => 'D',
                _ if same_content => 'm',
                _ => 'M',
            };
            format!("{letter} {}", path.escape_ascii())
        };
        self.run(self.archive().compare(roots, selection).map_ok(line).try_collect()).unwrap()
    }

    fn differences(&self, old: &Path, new: &Path) -> Vec<String> {
        self.compare([&self.upload(old), &self.upload(new)], Selection::default())
    }
}

#[test]
fn content_kind_and_permissions_count_and_nothing_else_does() {
    let world = World::new();
    let both: [(_, &[u8]); 5] =
        [("kind", b"to"), ("mode", b"1"), ("owner", b"1"), ("same/file", b"1"), ("text", b"1")];
    let (old, new) = (world.tree(&both), world.tree(&both[1..]));
    for (path, top) in [("gone/a/b", &old), ("swap", &old), ("swap/in", &new)] {
        write(top, path, b"");
    }
    write(&new, "text", b"2");
    symlink("to", new.join("kind")).unwrap();
    fs::set_permissions(new.join("mode"), Permissions::from_mode(0o600)).unwrap();
    fs::set_permissions(new.join("same"), Permissions::from_mode(0o700)).unwrap();
    chown(new.join("owner"), Some(7), None).unwrap();
    set_xattr(&new.join("owner"), "user.note", b"1");
    fs::create_dir(new.join("empty")).unwrap();

    let forward = ["D gone/a/b", "M kind", "m mode", "D swap", "A swap/in", "M text"];
    assert_eq!(world.differences(&old, &new), forward);
    let back = ["A gone/a/b", "M kind", "m mode", "D swap/in", "A swap", "M text"];
    assert_eq!(world.differences(&new, &old), back);
}

#[test]
fn a_hole_is_the_same_as_zeros() {
    let (world, data) = (World::new(), noise(1, 3 << 20));
    let tree = |sparse: bool, last: u8| {
        let top = world.directory();
        let file = File::create(top.join("file")).unwrap();
        file.write_all_at(&data, 0).unwrap();
        file.write_all_at(&vec![0; if sparse { 0 } else { 8192 }], 3 << 20).unwrap();
        file.write_all_at(&data, (3 << 20) + 8192).unwrap();
        file.write_all_at(&[last], 1 << 40).unwrap();
        world.upload(&top)
    };
    let (sparse, dense, other) = (tree(true, 1), tree(false, 1), tree(false, 2));
    let body = |root| world.run(world.archive().lookup(root, b"file")).unwrap().body;
    assert!(!body(&sparse).same(&body(&dense)));
    assert_eq!(world.compare([&sparse, &dense], Selection::default()), [""; 0]);
    assert_eq!(world.compare([&sparse, &other], Selection::default()), ["M file"]);
}

#[test]
fn a_selection_goes_by_whole_names() {
    let world = World::new();
    let files = ["a/b/c", "a/b/d", "a/bc", "ab", "e"].map(|path| (path, &b""[..]));
    let roots = [world.upload(&world.tree(&[("a", b"")])), world.upload(&world.tree(&files))];
    let selected = |only: &[&str], except: &[&str]| {
        let [only, except] = [only, except].map(|it| it.iter().map(|&path| path.into()).collect());
        world.compare(roots.each_ref(), Selection { only, except }).join(", ")
    };
    assert_eq!(selected(&["a/b", "e"], &["a/b/d"]), "A a/b/c, A e");
    assert_eq!(selected(&[""], &["a/b"]), "D a, A a/bc, A ab, A e");
    assert_eq!(selected(&[], &["a"]), "A ab, A e");
    assert_eq!(selected(&["missing"], &[]), "");
}

#[test]
fn what_both_trees_have_is_not_fetched() {
    let (world, name) = (World::new(), |number: u64| format!("{}/{number:0200}", number % 2));
    let top = world.tree(&[("large", &noise(0, 16 << 20))]);
    (0..6000).for_each(|number| write(&top, &name(number), &noise(number, 8)));
    let old = world.upload(&top);
    write(&top, &name(3001), b"changed!");
    let large = File::options().write(true).open(top.join("large")).unwrap();
    large.write_all_at(b"changed", 8 << 20).unwrap();
    let new = world.upload_over(&top, &old, &touching(&[&name(3001), "large"]));

    world.store.traffic();
    let found = world.compare([&old, &new], Selection::default());
    assert_eq!(found, [format!("M {}", name(3001)), "M large".into()]);
    let traffic = world.store.traffic();
    assert!(traffic.gets <= 16 && traffic.got < 3 << 20, "{traffic:?}");
}

#[test]
fn random_trees_differ_as_their_files_on_disk_do() {
    let world = World::new();
    let tree = |seed: u64| {
        let top = world.directory();
        // The long names fill several pages.
        for dice in noise(seed, 3 * 400).chunks(3) {
            let path = match dice[0] % 8 {
                0 => top.join((dice[1] % 16).to_string()),
                1 => top.join(format!("{}/{}", dice[1] % 16, dice[2] % 3)),
                _ => top.join(format!(
                    "wide/{:0250}",
                    u16::from(dice[1]) * 2 + u16::from(dice[2] / 128)
                )),
            };
            // It fails where a file and a directory want one name.
            let made = fs::create_dir_all(path.parent().unwrap());
            made.and_then(|()| fs::write(path, [dice[2] % 2])).ok();
        }
        top
    };
    let files = |top: &Path| -> BTreeMap<String, Vec<u8>> {
        let read = |path: &Path| {
            let name = path.strip_prefix(top).unwrap().to_str().unwrap().to_owned();
            (name, fs::read(path).unwrap())
        };
        let is_file = |path: &&Path| path.is_file();
        paths(top).iter().map(AsRef::as_ref).filter(is_file).map(read).collect()
    };
    for seed in 0..4 {
        let (old, new) = (tree(seed), tree(seed + 100));
        let (was, is) = (files(&old), files(&new));
        let line = |path: &String| match (was.get(path), is.get(path)) {
            (None, _) => Some(format!("A {path}")),
            (_, None) => Some(format!("D {path}")),
            (was, is) => (was != is).then(|| format!("M {path}")),
        };
        let expected: BTreeSet<_> = was.keys().chain(is.keys()).filter_map(line).collect();
        let mut found = world.differences(&old, &new);
        found.sort();
        assert_eq!(found, Vec::from_iter(expected));
    }
}
