//! What the host's kernel says of a microVM's processes.

use std::{collections::BTreeSet, fs, os::unix::fs::MetadataExt, path::Path};

use super::{SERVER, with_microvm};
use crate::harness::names;

#[tokio::test]
async fn each_process_has_its_own_user_root_and_filter_and_each_microvm_its_own_cgroup_and_network()
{
    let tenant = with_microvm().await;
    tenant.fork_live("sandboxes/box", "child").await.unwrap();
    let network = |process: &Path| fs::read_link(process.join("ns/net")).unwrap();
    let (mut users, mut networks) =
        (BTreeSet::from(["0".to_owned()]), BTreeSet::from([network("/proc/self".as_ref())]));

    for sandbox in ["box", "child"] {
        let instance = tenant.instance_of(sandbox).await;
        let [vmm, server] =
            ["pid", SERVER].map(|file| Path::new("/proc").join(instance.pid(file).to_string()));
        assert!(networks.insert(network(&vmm)) && network(&server) == network(&vmm));
        for (process, capabilities) in [(&vmm, "0000000000000000"), (&server, "000000000000001b")] {
            let field = |thread: &Path, name| {
                let status = fs::read_to_string(thread.join("status")).unwrap();
                status
                    .lines()
                    .find_map(|line| {
                        Some(line.strip_prefix(name)?.split_whitespace().next()?.to_owned())
                    })
                    .unwrap()
            };
            assert!(users.insert(field(process, "Uid:")), "{users:?}");
            for thread in names(&process.join("task")) {
                let thread = process.join("task").join(thread);
                assert_eq!(
                    [field(&thread, "Seccomp:"), field(&thread, "CapEff:")],
                    ["2", capabilities]
                );
            }
            assert!(!process.join("root/etc").exists());
            let cgroups = fs::read_to_string(process.join("cgroup")).unwrap();
            assert!(cgroups.contains(&instance.uid().replace('-', "")), "{cgroups}");
        }
        let jail = fs::metadata(vmm.join("root")).unwrap();
        assert_eq!((jail.uid(), jail.mode() & 0o022), (0, 0), "the VMM can make files");
        let mounts = fs::read_to_string(vmm.join("mountinfo")).unwrap();
        assert!(!mounts.contains("/volumes/"), "{mounts}");
    }
}

#[tokio::test]
async fn root_in_a_guest_reaches_neither_its_disks_nor_its_kernel() {
    let tenant = with_microvm().await;
    assert_eq!(tenant.sh("box", "find /dev -type b; cat /proc/1/comm").await, "init");
    for attempt in [
        "mknod /dev/disk b 254 16 && head -c 1 /dev/disk",
        "reboot -f",
        "mount -t devtmpfs none /tmp",
        "echo b > /proc/sysrq-trigger",
        "echo '|/bin/sh' > /proc/sys/kernel/core_pattern",
        "date -s 2001-01-01 && date | grep 2001",
    ] {
        assert_ne!(tenant.try_sh("box", attempt).await.unwrap().exit.code, 0, "{attempt}");
    }
}
