use std::fs;

use super::Rig;
use crate::{Area, Pool, descent::Descent};

#[test]
fn pages_go_with_their_trees_and_tenants_and_a_start_removes_what_a_crash_left() {
    let rig = Rig::new();
    let volume = rig.make(Area::Volumes, None);
    let snapshot = rig.make(Area::SavedVolumes, Some(volume));
    assert_eq!(rig.pages(), 2);
    rig.pool.remove(volume).unwrap();
    rig.pool.record_stored(snapshot, b"root", 0).unwrap();
    assert_eq!(rig.pages(), 1);

    let orphan = |page: &mut Descent| page.ancestors.push((volume.uid, 1));
    rig.pool.amend(rig.tenant, volume.uid, orphan).unwrap();
    assert_eq!(rig.pages(), 2);
    let again = Pool::open(rig.directory.0.path(), None).unwrap();
    assert_eq!((rig.pages(), again.uid()), (1, rig.pool.uid()));
    assert!(again.equals(snapshot, b"root") && !again.equals(snapshot, b"other"));

    again.remove_tenant(rig.tenant).unwrap();
    assert!(!again.ledger_path(rig.tenant).exists() && !again.has_tenant(rig.tenant).unwrap());
}

#[test]
fn pages_that_a_power_cut_has_emptied_only_cost_a_base() {
    let rig = Rig::new();
    let volume = rig.make(Area::Volumes, None);
    rig.upload(volume, "first");
    for page in fs::read_dir(rig.pool.ledger_path(rig.tenant)).unwrap() {
        fs::write(page.unwrap().path(), "").unwrap();
    }
    let point = rig.make(Area::SavedVolumes, Some(volume));
    assert!(rig.pool.difference(point, &[b"first"]).unwrap().is_none());
    assert_eq!(rig.pool.cached().unwrap(), []);
}

#[test]
fn only_what_is_stored_whole_is_cached_and_its_users_show() {
    let rig = Rig::new();
    let volume = rig.make(Area::Volumes, None);
    let [forked, old, half] = ["forked", "old", "half"].map(|root| rig.upload(volume, root));
    rig.make(Area::SavedVolumes, Some(volume));
    rig.pool.create(Area::SavedRoots.tree(rig.tenant, half.uid), Some(volume), None).unwrap();
    let latest = rig.upload(volume, "latest");
    rig.make(Area::Volumes, Some(forked));

    let cached = rig.pool.cached().unwrap();
    let mut found: Vec<_> = cached.iter().map(|it| (it.uid, it.in_use, it.latest)).collect();
    found.sort();
    assert_eq!(
        found,
        [(forked.uid, true, false), (old.uid, false, false), (latest.uid, false, true)]
    );
}
