use std::{
    fs::{self, File},
    io::ErrorKind,
};

use rustix::fs::{FallocateFlags, fallocate};
use uuid::Uuid;

use super::{MIB, Rig};
use crate::{Area, Tree};

impl Rig {
    /// Adds a file, `step` bytes at a time until that fails, and says how many MiB fitted.
    fn fill(&self, tree: Tree, name: &str, step: u64) -> u64 {
        let file = File::create(self.pool.path(tree).join(name)).unwrap();
        let fits = |n: &u64| fallocate(&file, FallocateFlags::empty(), n * step, step).is_ok();
        (0..).take_while(fits).count() as u64 * step / MIB
    }

    fn used_mib(&self, tree: Tree) -> u64 {
        self.pool.sync().unwrap();
        (self.pool.used(tree).unwrap() + MIB / 2) / MIB
    }

    /// A volume of 64 MiB that has moved here, with `script` for its restore.
    fn adopt(&self, base: Option<Tree>, script: &str, used_mib: u64) -> Tree {
        let staged = self.make(Area::Staging, base);
        let volume = Area::Volumes.tree(self.tenant, Uuid::now_v7());
        self.sh(staged, script);
        self.pool.sync().unwrap();
        let loan = base.map(|base| (base, volume));
        self.pool.leave_room(staged, 64 * MIB, Some(used_mib * MIB), loan).unwrap();
        self.pool.install(&[(staged, volume)]).unwrap();
        volume
    }
}

#[test]
fn a_moved_fork_has_the_room_that_it_had_though_all_its_bytes_are_now_its_own() {
    let rig = Rig::new();
    let volume = rig.adopt(None, "fallocate -l 100M inherited; fallocate -l 16M own", 16);
    assert_eq!((rig.used_mib(volume), rig.pool.limit(volume).unwrap()), (16, 64 * MIB));
    rig.sh(volume, "rm own");
    assert_eq!(rig.used_mib(volume), 0);
    rig.pool.set_limit(volume, 80 * MIB).unwrap();
    assert_eq!(rig.pool.limit(volume).unwrap(), 80 * MIB);
    assert!((78..=80).contains(&rig.fill(volume, "more", MIB)));
}

#[test]
fn what_a_moved_volume_shares_with_a_snapshot_counts_until_that_goes() {
    let rig = Rig::new();
    let source = rig.make(Area::Volumes, None);
    rig.sh(source, "fallocate -l 48M big");
    let base = rig.upload(source, "base");
    let volume = rig.adopt(Some(base), "true", 48);
    assert_eq!((rig.used_mib(volume), rig.pool.limit(volume).unwrap()), (48, 64 * MIB));
    assert!((14..=16).contains(&rig.fill(volume, "more", MIB)));
    rig.pool.remove(base).unwrap();
    assert_eq!(rig.pool.limit(volume).unwrap(), 64 * MIB);
    assert!(rig.used_mib(volume) <= 16);
}

#[test]
fn a_full_tenant_can_still_be_captured() {
    let rig = Rig::new();
    rig.pool.ensure_tenant(rig.tenant, 64 * MIB).unwrap();
    let volume = rig.make(Area::Volumes, None);
    rig.fill(volume, "big", 4096);
    let refused = fs::write(rig.pool.path(volume).join("more"), [1; 1 << 20]).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::QuotaExceeded);
    (0..4).for_each(|_| _ = rig.upload(volume, "full"));
}

#[test]
fn others_can_make_trees_when_one_tenants_data_chunks_take_all_unallocated_space() {
    let rig = Rig::new();
    let (volume, scratch) = (rig.make(Area::Volumes, None), rig.make(Area::Scratch, None));
    // A chunk serves one size of extent, and stays for as long as it has one.
    for (name, step) in [("large", 16 * MIB), ("medium", MIB)] {
        let written = rig.fill(volume, name, step);
        for at in (0..written).step_by(64) {
            rig.sh(volume, &format!("fallocate -p -o {}M -l 48M {name}", at + 16));
        }
        rig.pool.sync().unwrap();
    }
    rig.fill(scratch, "small", 128 << 10);
    rig.pool.sync().unwrap();
    let allocation = rig.pool.qgroups.with_file_name("allocation");
    let allocated = ["data", "metadata", "system"].map(|kind| {
        let bytes = fs::read_to_string(allocation.join(kind).join("total_bytes")).unwrap();
        bytes.trim().parse::<u64>().unwrap() / MIB
    });
    assert!(allocated.iter().sum::<u64>() >= 2040, "{allocated:?}");

    let other = Uuid::now_v7();
    rig.pool.ensure_tenant(other, u64::MAX).unwrap();
    let [first, second] = [(); 2].map(|()| Area::Volumes.tree(other, Uuid::now_v7()));
    rig.pool.create(first, None, None).unwrap();
    rig.sh(first, "head -c 32M /dev/zero >big; seq 8000 | split -l 1 -a 4 --additional-suffix=$(printf %0200d 0)");
    rig.pool.create(second, Some(first), None).unwrap();
}
