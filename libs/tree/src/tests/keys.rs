use std::time::SystemTime;

use super::*;
use crate::{Error, Record};

const NEXT: &str = "ffeeddccbbaa99887766554433221100ffeeddccbbaa99887766554433221100";

pub fn record(root: &Root) -> Record {
    Record {
        uid: Uuid::now_v7(),
        kind: "snapshot".into(),
        name: "private-snapshot".into(),
        time: SystemTime::now(),
        trees: [("volume".into(), root.clone())].into(),
        details: b"private-details".to_vec(),
    }
}

fn bucket(world: &World, current: &str, old: &[&str]) -> Bucket {
    Bucket::new(world.store.clone(), MasterKeys::parse(current, old).unwrap())
}

#[test]
fn a_master_key_is_read_as_people_paste_it() {
    let world = World::new();
    let key = world.run(world.bucket.key(TENANT)).unwrap();
    for text in [
        MASTER.to_uppercase(),
        format!("{MASTER}\n"),
        format!("{MASTER}\r\n"),
        format!(" \t{MASTER}\u{a0} "),
        format!("\u{feff}{MASTER}\r\n\r\n"),
    ] {
        for bucket in [bucket(&world, &text, &[]), bucket(&world, NEXT, &["", &text, " \r\n"])] {
            assert_eq!(world.run(bucket.key(TENANT)).unwrap().expose(), key.expose(), "{text:?}");
        }
    }
    for (text, problem) in [
        (String::new(), "it has 0"),
        (MASTER[1..].into(), "it has 63"),
        (format!("{MASTER}00"), "it has 66"),
        (format!("0x{MASTER}"), "character 2 is not one"),
        (format!("\"{MASTER}\""), "character 1 is not one"),
        (format!("{}é", &MASTER[2..]), "character 63 is not one"),
    ] {
        let error = MasterKeys::parse(&text, &[]).unwrap_err().to_string();
        assert!(error.ends_with(problem) && !error.contains("0a0b"), "{error}");
    }
    let error = MasterKeys::parse(MASTER, &[NEXT, "short"]).unwrap_err().to_string();
    assert!(error.starts_with("old master key 2 "), "{error}");
}

#[test]
fn the_bucket_shows_nothing_in_the_clear() {
    let world = World::new();
    // This does not compress, so only encryption can hide it.
    let content = noise(1, 5000);
    let top = world.tree(&[("private-name", &content)]);
    set_xattr(&top, "user.note", b"private-value");
    let root = world.upload(&top);
    world.run(world.archive().put_record(&record(&root))).unwrap();
    let key = world.run(world.bucket.key(TENANT)).unwrap();
    let (master, hash) = (hex::decode(MASTER).unwrap(), blake3::hash(&content));
    let secrets =
        [b"private", &content[99..115], key.expose(), &master, hash.as_bytes(), &root.0.id.0];
    let objects: Vec<_> = paths(&world.object("v1")).into_iter().filter(|p| p.is_file()).collect();
    assert_eq!(objects.len(), 4);
    for (object, secret) in objects.iter().flat_map(|object| secrets.map(|s| (object, s))) {
        let found = fs::read(object).unwrap().windows(secret.len()).any(|bytes| bytes == secret);
        assert!(!found, "{object:?} has {secret:?}");
    }
    assert_eq!(format!("{key:?}"), "TenantKey(redacted)");
}

#[test]
fn rotation_rewraps_keys_and_leaves_data_alone() {
    let world = World::new();
    let root = world.upload(&world.tree(&[("file", b"kept")]));
    let (both, next) = (bucket(&world, NEXT, &[MASTER]), bucket(&world, NEXT, &[]));
    assert!(matches!(world.run(next.key(TENANT)), Err(Error::Key(_))));
    assert!(matches!(world.run(next.rewrap(TENANT)), Err(Error::Key(_))));
    world.store.traffic();
    assert_eq!(world.run(both.tenants()).unwrap(), [TENANT]);
    assert!(world.run(both.rewrap(TENANT)).unwrap());
    assert!(!world.run(both.rewrap(TENANT)).unwrap());
    assert!(!world.run(both.rewrap(Uuid::new_v4())).unwrap());
    assert_eq!(world.store.traffic().puts, 0);
    let archive = world.run(next.archive(TENANT)).unwrap();
    assert_eq!(world.read(&archive, &root, "file", 0..9).unwrap(), b"kept");
    assert!(matches!(world.run(world.bucket.key(TENANT)), Err(Error::Key(_))));
}

#[test]
fn callers_that_race_get_one_key() {
    let world = World::new();
    let keys = futures::future::try_join_all((0..8).map(|_| world.bucket.key(TENANT)));
    let keys = world.run(keys).unwrap();
    assert!(keys.iter().all(|key| key.expose() == keys[0].expose()));
}

#[test]
fn a_destroyed_key_stays_destroyed() {
    let world = World::new();
    let other = Uuid::new_v4();
    world.run(world.bucket.key(other)).unwrap();
    let root = world.upload(&world.tree(&[("file", b"gone")]));
    world.run(world.archive().put_record(&record(&root))).unwrap();
    let key = format!("v1/tenants/{TENANT}/key");
    let wrapped = fs::read(world.object(&key)).unwrap();
    for _ in 0..2 {
        world.run(world.bucket.destroy(TENANT)).unwrap();
        assert!(matches!(world.run(world.bucket.key(TENANT)), Err(Error::Key(_))));
    }
    assert_eq!(world.run(world.bucket.tenants()).unwrap(), [other]);
    assert_eq!(world.run(world.bucket.destroyed()).unwrap(), [TENANT]);
    let left = paths(&world.object("v1/tenants")).into_iter().filter(|path| path.is_file());
    assert_eq!(left.count(), 1);

    // As a crash right after the marker leaves it.
    write(&world.object(""), &key, &wrapped);
    assert!(matches!(world.run(world.bucket.key(TENANT)), Err(Error::Key(_))));
    assert!(!world.run(bucket(&world, NEXT, &[MASTER]).rewrap(TENANT)).unwrap());
    assert!(!world.object(&key).exists());
}

#[test]
fn a_key_that_is_lost_or_swapped_is_damage() {
    let world = World::new();
    let other = Uuid::new_v4();
    world.run(world.bucket.key(other)).unwrap();
    world.upload(&world.tree(&[("file", b"x")]));
    let key = |tenant| world.object(&format!("v1/tenants/{tenant}/key"));
    fs::copy(key(other), key(TENANT)).unwrap();
    assert!(matches!(world.run(world.bucket.key(TENANT)), Err(Error::Damaged(_))));
    fs::remove_file(key(TENANT)).unwrap();
    assert!(matches!(world.run(world.bucket.key(TENANT)), Err(Error::Damaged(_))));
    assert!(!key(TENANT).exists());
}
