//! The stored bucket in `samples/v1`, which every release must open. Never change it, nor what
//! `build` makes: a new version of the format gets a sample of its own.

use std::{
    ffi::OsStr,
    fs::Permissions,
    os::unix::fs::{FileExt, PermissionsExt, lchown, symlink},
    time::{Duration, SystemTime},
};

use berth_objects::Directory;
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, makedev, mknodat, utimensat};

use super::*;
use crate::{Error, Kind};

const SNAPSHOT: Uuid = Uuid::from_u128(0x22222222_2222_4222_8222_222222222222);
const DELETED: Uuid = Uuid::from_u128(0x33333333_3333_4333_8333_333333333333);
const DESTROYED: Uuid = Uuid::from_u128(0x44444444_4444_4444_8444_444444444444);
/// `cap_net_raw=ep`.
const CAPABILITY: [u8; 20] = [1, 0, 0, 2, 0, 0x20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// Makes a tree with everything that the format can say.
pub fn build(top: &Path) {
    let at = |path: &str| top.join(path);
    write(top, "hello.txt", b"Hello from the first version.\n");
    write(top, "empty", b"");
    write(top, "text/long.txt", "A line that compresses well.\n".repeat(50_000).as_bytes());
    write(top, "text/noise", &noise(1, 3000));
    write(top, "bin/ping", b"not really");
    fs::write(top.join(OsStr::from_bytes(b"caf\xe9 \n\xff")), b"not UTF-8").unwrap();
    fs::create_dir(at("vacant")).unwrap();
    for number in 0..400 {
        write(top, &format!("many/{number:0>200}"), b"");
    }
    // Their chunks are listed in the entry, in one node, and in pages.
    for (name, blocks) in [("holes-few", 3), ("holes-some", 20), ("holes-many", 1100)] {
        let file = fs::File::create(at(name)).unwrap();
        (0..blocks).for_each(|n| file.write_all_at(&[7; 4096], 4096 + n * 16_384).unwrap());
        file.set_len(blocks * 16_384 + 5).unwrap();
    }
    symlink("../hello.txt", at("bin/symlink")).unwrap();
    symlink(OsStr::from_bytes(b"/nowhere/\xff"), at("dangling")).unwrap();
    fs::hard_link(at("hello.txt"), at("bin/hello")).unwrap();
    fs::hard_link(at("hello.txt"), at("text/hello")).unwrap();
    fs::hard_link(at("dangling"), at("text/dangling")).unwrap();
    for (name, kind, device) in [
        ("fifo", FileType::Fifo, 0),
        ("socket", FileType::Socket, 0),
        ("character", FileType::CharacterDevice, makedev(1, 3)),
        ("block", FileType::BlockDevice, makedev(240, 300)),
    ] {
        mknodat(CWD, at(name), kind, Mode::empty(), device).unwrap();
    }
    for (number, path) in (0..).zip(paths(top)) {
        let it = fs::symlink_metadata(&path).unwrap();
        lchown(&path, Some(1000), Some(4_000_000_000)).unwrap();
        if !it.is_symlink() {
            let mode = if it.is_dir() { 0o755 } else { 0o640 };
            fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        }
        let seconds = if path == at("empty") { -86_400 } else { 1_700_000_000 + number };
        let time = Timespec { tv_sec: seconds, tv_nsec: 123_456_789 };
        let times = Timestamps { last_access: time, last_modification: time };
        utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
    }
    for (path, mode) in [("", 0o1770), ("bin/ping", 0o6755), ("text", 0o2555), ("empty", 0)] {
        fs::set_permissions(at(path), Permissions::from_mode(mode)).unwrap();
    }
    set_xattr(top, "user.top", b"");
    set_xattr(&at("hello.txt"), "user.binary", &[0, 255, 10]);
    set_xattr(&at("bin/ping"), "security.capability", &CAPABILITY);
    set_xattr(&at("bin"), "system.posix_acl_default", &acl());
    set_xattr(&at("text/noise"), "system.posix_acl_access", &acl());
    set_xattr(&at("fifo"), "system.posix_acl_access", &acl());
    set_xattr(&at("dangling"), "trusted.note", b"on a symlink");
}

#[test]
fn the_sample_of_version_1_opens() {
    let world = World::new();
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/v1");
    let masters = MasterKeys::parse(&fs::read_to_string(sample.join("master-key")).unwrap(), &[]);
    let bucket = Bucket::new(Arc::new(Directory::new(sample.join("bucket"))), masters.unwrap());
    assert_eq!(world.run(bucket.tenants()).unwrap(), [TENANT]);
    assert!(matches!(world.run(bucket.existing(DESTROYED)), Err(Error::Key(_))));
    let archive = world.run(bucket.existing(TENANT)).unwrap().unwrap();

    let [record] = &world.run(archive.records()).unwrap()[..] else { panic!("one is not deleted") };
    assert_eq!((record.uid, &*record.kind, &*record.name), (SNAPSHOT, "snapshot", "sample"));
    assert_eq!(record.time, SystemTime::UNIX_EPOCH + Duration::new(1_700_000_000, 5));
    assert_eq!(record.details, b"details");
    assert_eq!(record.trees.keys().collect::<Vec<_>>(), ["root", "volume"]);
    assert_eq!(world.run(archive.record(DELETED)).unwrap().unwrap().kind, "point");

    let root = &record.trees["volume"];
    let name = fs::read_to_string(sample.join("root")).unwrap();
    assert_eq!(Root::from_bytes(&hex::decode(name.trim()).unwrap()).unwrap(), *root);
    let (expected, restored) = (world.directory(), world.directory());
    build(&expected);
    archive.restore(world.runtime.handle(), root, &restored, None, &Progress::default()).unwrap();
    assert_same(&restored, &expected);
    let sparse = fs::metadata(restored.join("holes-many")).unwrap();
    assert!(sparse.blocks() * 512 < sparse.len() / 3);

    let lookup = |root, path: &[u8]| world.run(archive.lookup(root, path)).unwrap();
    let ping = lookup(root, b"bin/ping");
    assert_eq!((ping.kind, ping.size, ping.mode), (Kind::File, 10, 0o6755));
    assert_eq!((ping.uid, ping.gid), (1000, 4_000_000_000));
    assert_eq!(ping.xattrs, [(b"security.capability".to_vec(), CAPABILITY.to_vec())]);
    assert_eq!(lookup(root, b"text/hello").link, b"bin/hello");
    assert_eq!(lookup(root, b"dangling").target, b"/nowhere/\xff");
    let before = SystemTime::UNIX_EPOCH - Duration::new(86_399, 876_543_211);
    assert_eq!(lookup(root, b"empty").modified, before);
    assert_eq!(world.run(archive.list(&lookup(root, b"many"), b"", 999)).unwrap().len(), 400);
    let read = world.read(&archive, root, "holes-many", 0..u64::MAX).unwrap();
    assert!(read == fs::read(expected.join("holes-many")).unwrap());
    let empty = lookup(&record.trees["root"], b"");
    assert!(world.run(archive.list(&empty, b"", 9)).unwrap().is_empty());
    assert_eq!(world.run(archive.scrubber().check(root)).unwrap(), []);
}
