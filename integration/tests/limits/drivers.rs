//! What a mount's processes may use of their host.

use std::{fs, path::Path};

use berth_api::limits::GIB;
use berth_client::MountDriver;

use super::Capped;
use crate::{harness::names, mounts::Owner};

/// From whichever of the two versions' files this machine has.
fn limit(cgroup: &str, [version_2, version_1]: [&str; 2]) -> u64 {
    let (controller, root) = (version_1.split_once('.').unwrap().0, Path::new("/sys/fs/cgroup"));
    let files =
        [root.join(cgroup).join(version_2), root.join(controller).join(cgroup).join(version_1)];
    let text = files.iter().find_map(|file| fs::read_to_string(file).ok()).unwrap();
    text.split_whitespace().next().unwrap().parse().unwrap()
}

#[tokio::test]
#[ignore = "slow: it starts a mesh of its own"]
async fn a_driver_has_2_gib_2_cores_512_threads_and_a_cache_that_a_file_must_fit() {
    // It stands in for the default of 10 GiB.
    let owner = Owner::alone_with(&[("BERTH_MOUNT_CACHE_SIZE", "32MiB")]).await;
    let _cap = Capped::on(&owner.mesh).await;
    owner.mounted(owner.writable(MountDriver::S3fs)).await;

    // The kernel enforces these. To reach them would take that much of this machine.
    let [station] = &names(&owner.mesh.host_directory().join("mounts"))[..] else { panic!() };
    let cgroup = format!("berth-mount-{station}");
    assert_eq!(limit(&cgroup, ["memory.max", "memory.limit_in_bytes"]), 2 * GIB);
    assert_eq!(limit(&cgroup, ["cpu.max", "cpu.cfs_quota_us"]), 200_000);
    assert_eq!(limit(&cgroup, ["pids.max", "pids.max"]), 512);

    let write =
        |mib| format!("dd if=/dev/urandom iflag=fullblock of=/data/{mib} bs=1M count={mib}");
    owner.sh("box", &write(30)).await;
    assert_eq!(owner.sh("box", "stat -c %s /data/30").await, (30 << 20).to_string());
    let past = owner.try_sh("box", &write(34)).await.unwrap();
    let said = String::from_utf8_lossy(&past.stderr);
    assert!(past.exit.code != 0 && said.contains("error writing"), "{said}");
}
