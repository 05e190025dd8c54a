use std::fs;

use super::{MIB, Rig};
use crate::{Area, Pool};

fn limit(rig: &Rig) -> u64 {
    rig.pool.storage_figure(rig.tenant, "max_referenced").unwrap() / MIB
}

#[test]
fn a_full_tenant_has_headroom_until_its_last_user_is_done() {
    let rig = Rig::new();
    let (pool, tenant) = (&rig.pool, rig.tenant);
    pool.ensure_tenant(tenant, 32 * MIB).unwrap();
    let volume = rig.make(Area::Volumes, None);
    assert!(!pool.is_full(tenant).unwrap() && !pool.open_headroom(tenant).unwrap());

    rig.sh(volume, "! dd if=/dev/zero of=big bs=1M count=64");
    assert!(pool.is_full(tenant).unwrap());
    let write = |name| fs::write(pool.path(volume).join(name), vec![1; 2 << 20]);
    assert!(pool.open_headroom(tenant).unwrap() && pool.open_headroom(tenant).unwrap());
    pool.close_headroom(tenant).unwrap();
    write("first").unwrap();
    rig.sh(volume, "! dd if=/dev/zero of=more bs=1M count=64");

    pool.ensure_tenant(tenant, 40 * MIB).unwrap();
    assert_eq!(limit(&rig), 56);
    pool.close_headroom(tenant).unwrap();
    assert_eq!(limit(&rig), 40);
    write("second").unwrap_err();
}

#[test]
fn a_limit_that_a_crash_left_raised_is_not_raised_again() {
    let mut rig = Rig::new();
    rig.pool.ensure_tenant(rig.tenant, 8 * MIB + 1).unwrap();
    for _ in 0..2 {
        assert!(rig.pool.open_headroom(rig.tenant).unwrap());
        assert_eq!(limit(&rig), 24);
        rig.pool = Pool::open(rig.directory.0.path(), None).unwrap();
    }
    assert!(rig.pool.open_headroom(rig.tenant).unwrap());
    rig.pool.close_headroom(rig.tenant).unwrap();
    assert_eq!(limit(&rig), 8);
}
