//! What the format of a durable tree takes, and what a scrub says of one. The files are made on the
//! host, far faster than a guest would make them.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
};

use berth_api::snapshot::v1::ScrubResponse;
use berth_client::{Fault, Snapshot, SnapshotOptions, Volume};
use prost::Message;
use rustix::fs::{AtFlags, Mode, OFlags, XattrFlags, fsetxattr, linkat, mkdirat, openat};

use super::Capped;
use crate::harness::{Mesh, NO_TIMER, Tenant, in_time};

/// Where the host has the volume `files`.
pub async fn directory_of(tenant: &Tenant) -> PathBuf {
    tenant.pool().join("volumes").join(tenant.get_volume("files").await.unwrap().uid)
}

/// Takes a durable snapshot of that volume.
pub async fn store(tenant: &Tenant, id: &str) -> Result<Snapshot, Fault> {
    let options = SnapshotOptions { memory: false, durable: true };
    in_time(id, tenant.create_snapshot_with("volumes/files", id, <_>::default(), options)).await
}

/// Makes `depth` directories with the longest name, each in the one before. Returns the last.
fn nest(top: &File, depth: usize) -> File {
    let (name, mut deep) = ("a".repeat(255), top.try_clone().unwrap());
    for _ in 0..depth {
        mkdirat(&deep, &name, Mode::RWXU).unwrap();
        deep = openat(&deep, &name, OFlags::CLOEXEC, Mode::empty()).unwrap().into();
    }
    deep
}

async fn with_volume() -> Capped {
    let tenant = Capped::on(&Mesh::with(&[NO_TIMER])).await;
    tenant.create_volume("files", Volume::default()).await.unwrap();
    tenant
}

#[tokio::test]
#[ignore = "slow: it starts a mesh of its own"]
async fn the_extended_attributes_of_an_inode_end_at_256_kib() {
    let tenant = with_volume().await;
    let file = File::create(directory_of(&tenant).await.join("laden")).unwrap();
    let set = |number: usize, bytes: usize| {
        let name = format!("user.{number:02}");
        fsetxattr(&file, &name, &vec![b'x'; bytes - name.len()], XattrFlags::empty()).unwrap();
    };
    (0..32).for_each(|number| set(number, 8 << 10));
    store(&tenant, "edge").await.unwrap();
    set(0, (8 << 10) + 1);
    let said = store(&tenant, "past").await.unwrap_err().message;
    assert!(said.contains("laden") && said.contains("262144 bytes"), "{said}");
}

#[tokio::test]
#[ignore = "slow: it uploads 256 MiB of paths"]
async fn the_first_paths_of_hard_links_end_at_256_mib() {
    let tenant = with_volume().await;
    let top = File::open(directory_of(&tenant).await).unwrap();
    // Each path below has 256 KiB, less 252 bytes. Its second name is at the top, and comes later.
    let deep = nest(&top, 1023);
    let link = |number: usize| {
        let name = format!("z{number:03x}");
        openat(&deep, &name, OFlags::CREATE | OFlags::CLOEXEC, Mode::RUSR).unwrap();
        linkat(&deep, &name, &top, &name, AtFlags::empty()).unwrap();
    };
    (0..1024).for_each(link);
    store(&tenant, "edge").await.unwrap();
    link(1024);
    let said = store(&tenant, "past").await.unwrap_err().message;
    assert!(said.contains("hard links take over 268435456 bytes"), "{said}");
}

/// Stores the volume, whose files are all alike, as `hurt`, and then loses their content.
async fn scrub_without_their_chunk(tenant: &Tenant) -> ScrubResponse {
    tenant.await_image("busybox").await;
    let earlier = tenant.objects("packs");
    store(tenant, "hurt").await.unwrap();
    // The smallest has their one chunk.
    let added = tenant.objects("packs").into_iter().filter(|(at, _)| !earlier.contains_key(at));
    fs::remove_file(added.min_by_key(|&(_, size)| size).unwrap().0).unwrap();
    tenant.mesh.scrub().await.unwrap()
}

#[tokio::test]
#[ignore = "slow: it uploads ten thousand files"]
async fn a_scrub_counts_ten_thousand_paths_of_a_tree_and_lists_a_hundred() {
    let tenant = with_volume().await;
    let directory = directory_of(&tenant).await;
    for number in 0..=10_000 {
        fs::write(directory.join(number.to_string()), "same").unwrap();
    }
    let found = scrub_without_their_chunk(&tenant).await;
    let of_it = found.damage.iter().filter(|damage| damage.resource == "snapshots/hurt").count();
    // The volume may have the same tree as its durable point, and then counts too.
    let resources = (found.damage.len() / 100) as u64;
    assert_eq!((found.damaged, of_it), (10_000 * resources, 100));
}

#[tokio::test]
#[ignore = "slow: it starts a mesh of its own"]
async fn a_scrub_lists_as_many_paths_as_fit_in_2_mib() {
    let tenant = with_volume().await;
    // A hundred paths of 21 KiB are just too many.
    let deep = nest(&File::open(directory_of(&tenant).await).unwrap(), 84);
    for number in 0..100 {
        let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = openat(&deep, format!("{number:02}"), flags, Mode::RUSR).unwrap();
        File::from(file).write_all(b"same").unwrap();
    }
    let found = scrub_without_their_chunk(&tenant).await;
    let listed: usize = found.damage.iter().map(Message::encoded_len).sum();
    let with_one_more = listed + found.damage[0].encoded_len();
    assert!((listed..with_one_more).contains(&(2 << 20)), "it lists {listed} bytes");
    assert!(found.damage.len() < 100 && found.damaged >= 100, "it counts {}", found.damaged);
}
