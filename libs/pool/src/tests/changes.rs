use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
};

use rustix::fs::{XattrFlags, setxattr};

use super::Rig;
use crate::{Area, Tree};

impl Rig {
    /// The base that is picked for `volume` as it is now, and `~touched` and `+renewed` paths.
    fn changes(&self, volume: Tree, offered: &[&str]) -> Option<String> {
        let point = self.make(Area::SavedVolumes, Some(volume));
        let roots: Vec<_> = offered.iter().map(|root| root.as_bytes()).collect();
        let (index, found) = self.pool.difference(point, &roots).unwrap()?;
        let show = |sign, path: &Vec<u8>| format!(" {sign}{}", path.escape_ascii());
        let touched = found.touched.iter().map(|path| show('~', path));
        let mut paths: Vec<_> =
            touched.chain(found.renewed.iter().map(|it| show('+', it))).collect();
        paths.sort();
        paths.dedup();
        Some(format!("{}:{}", offered[index], paths.concat()))
    }

    /// A volume that is stored as "first", of which the pool keeps no snapshot.
    fn stored_volume(&self) -> Tree {
        let volume = self.make(Area::Volumes, None);
        self.sh(
            volume,
            "mkdir -p a/deep b; echo 1 >a/deep/f; echo 2 >a/g; ln a/g b/link; echo 3 >top",
        );
        self.sh(volume, "head -c 65536 /dev/urandom >big; mkdir empty");
        self.pool.remove(self.upload(volume, "first")).unwrap();
        volume
    }
}

#[test]
fn each_kind_of_change_is_found_and_nothing_else() {
    let rig = Rig::new();
    let source = rig.stored_volume();
    for (script, expected) in [
        ("cat a/g top; ls -R", ""),
        ("echo more >>a/deep/f", " ~a/deep/f"),
        ("touch -r big a/deep/f; chmod 600 top", " ~a/deep/f ~top"),
        ("echo more >>b/link", " ~a/g ~b/link"),
        ("ln top a/third", " +a/third ~a ~a/third ~top"),
        ("rm a/g", " ~a ~b/link"),
        ("rm -r a/deep", " ~a"),
        ("mv -T a/deep empty", " +empty ~ ~a ~empty"),
        ("mv a c; mv b a; mv c b", " +a +b ~ ~a ~b"),
        ("rm top; mkdir -p top/x/y; echo >top/x/y/z", " +top ~"),
        ("ln -s g \"a/$(printf '\\377')\"", " +a/\\xff ~a"),
        ("fallocate -p -l 4096 big", " ~big"),
    ] {
        let fork = rig.make(Area::Volumes, Some(source));
        rig.sh(fork, script);
        assert_eq!(rig.changes(fork, &["first"]).unwrap(), format!("first:{expected}"), "{script}");
    }
}

#[test]
fn a_change_that_leaves_size_and_time_as_they_were_is_found() {
    let rig = Rig::new();
    let volume = rig.stored_volume();
    let path = rig.pool.path(volume);
    setxattr(path.join("top"), "user.note", b"x", XattrFlags::empty()).unwrap();
    let file = File::options().write(true).open(path.join("a/deep/f")).unwrap();
    let time = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(b"9", 0).unwrap();
    file.set_modified(time).unwrap();
    assert_eq!(rig.changes(volume, &["first"]).unwrap(), "first: ~a/deep/f ~top");
}

#[test]
fn a_write_through_a_mapping_that_is_older_than_the_base_is_found() {
    use std::{
        io::{Read, Write},
        process::{Command, Stdio},
    };
    const WRITER: &str = "import mmap, os
m = mmap.mmap(os.open('big', os.O_RDWR), 0)
while os.read(0, 1): m[9] ^= 1; os.write(1, b'.')";
    let rig = Rig::new();
    let volume = rig.stored_volume();
    let mut python = Command::new("python3");
    python.args(["-c", WRITER]).current_dir(rig.pool.path(volume));
    let mut child = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut write = || {
        child.stdin.as_mut().unwrap().write_all(b".").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    };
    write();
    rig.upload(volume, "second");
    assert_eq!(rig.changes(volume, &["second"]).unwrap(), "second:");
    write();
    assert_eq!(rig.changes(volume, &["second"]).unwrap(), "second: ~big");
    child.wait().unwrap();
}

#[test]
fn an_inode_with_more_names_than_one_item_holds_has_them_all_found() {
    let rig = Rig::new();
    let volume = rig.stored_volume();
    let path = rig.pool.path(volume);
    (0..400)
        .for_each(|n| fs::hard_link(path.join("top"), path.join(format!("b/{n:0200}"))).unwrap());
    rig.upload(volume, "second");
    rig.sh(volume, "echo more >>top");
    assert_eq!(rig.changes(volume, &["second"]).unwrap().matches('~').count(), 401);
}

#[test]
fn the_nearest_base_is_picked_and_never_a_strangers() {
    let rig = Rig::new();
    let (volume, stranger) = (rig.stored_volume(), rig.make(Area::Volumes, None));
    rig.sh(volume, "echo more >>top");
    rig.upload(volume, "second");
    rig.upload(stranger, "strange");
    rig.sh(volume, "echo more >>big");
    assert_eq!(rig.changes(volume, &["strange", "first", "second"]).unwrap(), "second: ~big");
    assert_eq!(rig.changes(volume, &["first"]).unwrap(), "first: ~big ~top");
    assert_eq!(rig.changes(volume, &["strange", ""]), None);
}

#[test]
fn a_fork_finds_a_base_that_was_uploaded_after_it_was_made_and_never_a_siblings() {
    let rig = Rig::new();
    let volume = rig.stored_volume();
    let snapshot = rig.make(Area::SavedVolumes, Some(volume));
    let [fork, sibling] = [(); 2].map(|()| rig.make(Area::Volumes, Some(snapshot)));
    rig.pool.record_stored(snapshot, b"second", 0).unwrap();
    rig.pool.remove(snapshot).unwrap();
    rig.sh(sibling, "rm big");
    rig.upload(sibling, "sibling");
    rig.sh(fork, "echo more >>top");
    assert_eq!(rig.changes(fork, &["sibling", "second"]).unwrap(), "second: ~top");
    assert_eq!(rig.changes(fork, &["sibling"]), None);
}

#[test]
fn a_fork_can_use_what_its_source_has_become() {
    let rig = Rig::new();
    let volume = rig.stored_volume();
    let snapshot = rig.make(Area::SavedVolumes, Some(volume));
    let fork = rig.make(Area::Volumes, Some(snapshot));
    rig.pool.remove(snapshot).unwrap();
    rig.sh(volume, "echo more >>a/deep/f; echo more >>top; echo >b/new");
    rig.pool.remove(rig.upload(volume, "later")).unwrap();
    // The stored tree has a change to this file that no subvolume shows any more.
    rig.sh(volume, "rm a/deep/f");
    rig.sh(fork, "echo more >>big");
    let expected = "later: +a/deep/f ~a/deep ~b ~big ~top";
    assert_eq!(rig.changes(fork, &["later"]).unwrap(), expected);
    assert_eq!(rig.pool.list(Area::Staging).unwrap(), []);
    rig.pool.remove(volume).unwrap();
    assert_eq!(rig.changes(fork, &["later"]), None);
}

#[test]
fn a_restored_tree_is_its_own_base_under_any_name() {
    let rig = Rig::new();
    let (staged, volume) = (rig.make(Area::Staging, None), rig.stored_volume());
    rig.sh(staged, "echo 1 >one; echo 2 >two");
    rig.pool.sync().unwrap();
    rig.pool.record_base(staged, b"moved").unwrap();
    rig.sh(staged, "echo more >>two");
    rig.pool.install(&[(staged, volume)]).unwrap();
    assert_eq!(rig.changes(volume, &["first", "moved"]).unwrap(), "moved: ~two");
    assert_eq!(rig.changes(volume, &["first"]), None);
}
