//! What is durable outlives its host.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use berth_api::scheduler::v1::host;
use berth_client::{Resources, Sandbox};
use rustix::fs::{XattrFlags, lgetxattr, setxattr};
use sha2::{Digest, Sha256};

use super::OnMinio;
use crate::{
    harness::{Mesh, NO_TIMER, SHORT_LEASE, Tenant, all, objects_in, went_back},
    memory::keep,
};

const FURNISH: &str = r#"set -e
    mkdir -p deep/er empty; chmod 1777 empty; echo text > deep/er/text; : > nothing
    head -c 3000000 /dev/urandom > random; ln random deep/twin
    ln -s ../nowhere deep/dangling; ln -s /etc/passwd absolute
    echo owned > owned; chown 1000:1001 owned; chmod 4750 owned
    echo middle | dd of=sparse bs=1024 seek=20000 2> /dev/null; truncate -s 41000000 sparse
    echo odd > "$(printf 'caf\351\377')"
    touch -d '2001-02-03 04:05:06' owned deep
    echo package > /etc/installed; rm /bin/vi"#;

const ATTRIBUTE: &str = "user.note";

/// All that is to be kept of each entry in a tree of a host's pool.
fn survey(top: &Path) -> BTreeMap<PathBuf, String> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(path) = pending.pop() {
        let about = fs::symlink_metadata(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        let content = if about.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            String::new()
        } else if about.is_symlink() {
            format!("{:?}", path.read_link().unwrap())
        } else {
            format!("{:?}", Sha256::digest(fs::read(&path).unwrap()).as_slice())
        };
        let mut note = [0; 64];
        let note = lgetxattr(&path, ATTRIBUTE, &mut note[..]).map(|length| note[..length].to_vec());
        let facts = (about.uid(), about.gid(), about.nlink(), about.modified().unwrap(), note.ok());
        let name = path.strip_prefix(top).unwrap().to_owned();
        found.insert(name, format!("{:o} {facts:?} {content}", about.mode()));
    }
    found
}

async fn all_of_it_comes_back_on_the_second_host(mesh: &Arc<Mesh>) {
    let tenant = Tenant::on_first_of(mesh).await;
    // The survey reads all of a microVM's disk.
    let resources = Some(Resources { disk_bytes: 16 << 20, ..Default::default() });
    let sandbox = tenant.try_sandbox("box", Sandbox { resources, ..Default::default() }).await;
    let volume = sandbox.unwrap().volume_uid;
    tenant.sh("box", FURNISH).await;
    // busybox has no program for this.
    let noted = tenant.pool().join("volumes").join(volume).join("nothing");
    setxattr(noted, ATTRIBUTE, b"noted", XattrFlags::empty()).unwrap();
    let shell = keep(&tenant).await;
    shell.ask("echo scratch > /scratch/file").await;
    let saved = tenant.try_store("box", "saved", true).await.unwrap();
    tenant.await_image("busybox").await;
    let point = tenant.point_of("box").await.unwrap();
    assert_eq!((&point.uid, &*point.snapshot_id, point.memory), (&saved.uid, "saved", true));

    let image = tenant.get_image("busybox").await.unwrap().uid;
    let trees = [("saved-volumes", &saved.uid), ("saved-roots", &saved.uid), ("images", &image)]
        .map(|(area, uid)| Path::new(area).join(uid));
    let surveys = |host| trees.each_ref().map(|tree| survey(&tenant.pool_on(host).join(tree)));
    let before = surveys("host-1");
    assert_eq!(before[0].len(), 14, "{:?}", before[0].keys());
    shell.ask("value=lost; echo lost > file").await;

    mesh.destroy("host-1");
    assert!(!tenant.pool().exists());
    // These need no host at all.
    assert_eq!(tenant.read_back("saved", "deep/er/text").await.unwrap(), b"text\n");
    assert_eq!(all(tenant.list_snapshot_directory("saved", "deep")).await.len(), 3);
    mesh.uncordon("host-2").await;
    mesh.await_host("host-1", host::State::Lost).await;

    went_back(tenant.await_running_on("box", "host-2").await.last_recovery, "host-1", &point);
    tenant.fork_sandbox("snapshots/saved", "child", 0, <_>::default()).await.unwrap();
    for shell in [shell.of("child"), shell] {
        let found = shell.ask("echo $value $(cat file /scratch/file /etc/installed caf*)").await;
        assert_eq!(found, "kept kept scratch package odd");
    }
    assert_eq!(tenant.sandbox("fresh").await.host, "host-2");
    tenant.sh("fresh", "test -e /bin/vi && ! test -e /etc/installed").await;
    assert_eq!(surveys("host-2"), before);
    let sparse = tenant.pool_on("host-2").join(&trees[0]).join("sparse").metadata().unwrap();
    assert!(sparse.blocks() * 512 < sparse.len() / 4, "its holes were filled: {sparse:?}");
    mesh.assert_undamaged().await;
}

#[tokio::test]
async fn a_durable_snapshot_outlives_its_host_with_its_files_root_memory_and_image() {
    all_of_it_comes_back_on_the_second_host(&Mesh::pair(&[NO_TIMER, SHORT_LEASE])).await;
}

#[tokio::test]
async fn a_durable_snapshot_in_s3_outlives_its_host_too() {
    let rig = OnMinio::start(&[NO_TIMER, SHORT_LEASE]);
    all_of_it_comes_back_on_the_second_host(&rig.mesh).await;
    assert_eq!(objects_in(rig.mesh.dev.directory.join("objects")), <_>::default());
}
