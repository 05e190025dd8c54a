//! `berth dev` and `berth doctor`.

use std::{fs, path::Path, process::Command};

use berth_api::scheduler::v1::{Sandbox, ending::Cause};
use berth_client::{Source, command};
use berth_dev::DevMesh;
use tempfile::TempDir;
use uuid::Uuid;

use crate::harness::{Instance, Mesh, Tenant, all, busybox, eventually, names, programs};

fn mentions(file: impl AsRef<Path>, text: &str) -> bool {
    fs::read(file).is_ok_and(|content| String::from_utf8_lossy(&content).contains(text))
}

#[tokio::test]
async fn a_stopped_mesh_leaves_nothing_running_and_starts_again_with_all_its_data() {
    // Long, private and with a space, as a real one may be.
    let parent = TempDir::with_prefix_in("berth test ", "/var/tmp").unwrap();
    let directory = parent.path().join("deep-".repeat(20));
    let start = || {
        DevMesh::start(&programs(), &directory, |dev| {
            _ = dev.env("BERTH_POOL_SIZE", "4GiB").env("BERTH_WARM_SANDBOXES", "1")
        })
        .unwrap()
    };
    let mut dev = start();
    let (client, env) = (dev.client().unwrap(), fs::read_to_string(directory.join("env")).unwrap());
    let exported: Vec<_> = env.lines().map(|line| line.split('=').next().unwrap()).collect();
    assert_eq!(
        exported,
        ["export BERTH_ENDPOINT", "export BERTH_TOKEN", "export BERTH_ADMIN_TOKEN"]
    );
    assert_eq!(client.get_tenant("").await.unwrap().name, "tenants/dev");
    client.import_image("busybox", Source::bytes(busybox()), <_>::default()).await.unwrap();
    client
        .create_sandbox("box", Sandbox { image: "busybox".into(), ..Default::default() })
        .await
        .unwrap();
    client
        .run("box", command(["sh", "-c", "echo work > file; echo package > /etc/file"]))
        .await
        .unwrap();

    let second =
        Command::new(programs().berth()).arg("dev").arg("--dir").arg(&directory).output().unwrap();
    assert!(String::from_utf8_lossy(&second.stderr).contains("already running"), "{second:?}");

    let instances = || Instance::all(&directory.join("hosts/host-1"));
    eventually("a spare is ready", async || instances().iter().any(|one| one.spare().is_some()))
        .await;
    let instances = instances();
    let unique = parent.path().to_str().unwrap().rsplit(' ').next().unwrap();
    let pids: Vec<_> =
        dev.manifest.processes.keys().map(|name| dev.pid(name).unwrap().as_raw_nonzero()).collect();
    let traces = || {
        let each = |parent: &str, file: &str, text: &str| {
            names(Path::new(parent))
                .iter()
                .any(|name| mentions(format!("{parent}/{name}/{file}"), text))
        };
        [
            mentions("/proc/mounts", unique),
            each("/sys/block", "loop/backing_file", unique),
            instances.iter().any(|instance| !instance.processes().is_empty()),
            instances.iter().any(|instance| !instance.cgroups().is_empty()),
            pids.iter().any(|pid| Path::new(&format!("/proc/{pid}")).exists()),
            directory.join("env").exists(),
        ]
    };
    assert_eq!(traces(), [true; 6]);
    dev.stop().unwrap();
    assert_eq!(traces(), [false; 6]);

    let dev = start();
    let client = dev.client().unwrap();
    assert!(mentions(directory.join("env"), env.lines().nth(1).unwrap()), "the token changed");
    assert_eq!(
        client.run("box", command(["cat", "file", "/etc/file"])).await.unwrap().stdout,
        b"work\npackage\n"
    );
    assert_eq!(
        client.get_sandbox("box").await.unwrap().last_ending.unwrap().cause(),
        Cause::HostRestarted
    );
}

#[tokio::test]
async fn each_host_has_its_own_pool_with_only_the_tenants_that_are_placed_on_it() {
    let mesh = Mesh::private(|dev| _ = dev.args(["--hosts", "2"]));
    assert_eq!(all(mesh.admin().list_hosts(<_>::default())).await.len(), 2);
    for host in ["host-1", "host-2"] {
        mesh.favour(host).await;
        let tenant = Tenant::on(&mesh).await;
        assert_eq!(tenant.sandbox("box").await.host, host);
        tenant.fork_sandbox("sandboxes/box", "child", 0, <_>::default()).await.unwrap();
        assert_eq!(tenant.sh("child", "hostname").await, "child");
        let mut owners = names(&mesh.dev.directory.join(format!("hosts/{host}/pool/tenants")));
        // That of the spares.
        owners.retain(|uid| *uid != Uuid::nil().to_string());
        assert_eq!(owners, [&*tenant.uid]);
    }
}

/// A btrfs filesystem in a file, unmounted when dropped.
struct Btrfs(TempDir);

impl Btrfs {
    fn mount() -> Self {
        let made = Self(TempDir::with_prefix_in("berth-test-", "/var/tmp").unwrap());
        let script =
            "truncate -s 4G disk && mkfs.btrfs -q disk && mkdir mounted && mount disk mounted";
        let output = Command::new("sh").args(["-c", script]).current_dir(&made.0).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        made
    }
}

impl Drop for Btrfs {
    fn drop(&mut self) {
        Command::new("umount").args(["--lazy", "mounted"]).current_dir(&self.0).status().unwrap();
    }
}

#[tokio::test]
async fn a_data_directory_on_btrfs_is_the_pool_itself() {
    let filesystem = Btrfs::mount();
    let directory = filesystem.0.path().join("mounted");
    let mut dev =
        DevMesh::start(&programs(), &directory, |dev| _ = dev.env("BERTH_WARM_SANDBOXES", "1"))
            .unwrap();
    let client = dev.client().unwrap();
    client.import_image("busybox", Source::bytes(busybox()), <_>::default()).await.unwrap();
    client
        .create_sandbox("box", Sandbox { image: "busybox".into(), ..Default::default() })
        .await
        .unwrap();
    client.files("box").write("file", Source::bytes("work"), None).await.unwrap();
    client.fork_sandbox("sandboxes/box", "child", 0, <_>::default()).await.unwrap();
    assert_eq!(client.files("child").read_to_vec("file").await.unwrap(), b"work");

    let pool = directory.join("hosts/host-1/pool");
    let mounted = format!("{} btrfs rw,nosuid,nodev,noatime", pool.display());
    assert!(mentions("/proc/mounts", &mounted) && !pool.with_extension("img").exists());
    dev.stop().unwrap();
    assert!(!mentions("/proc/mounts", &mounted));
}

#[test]
fn the_doctor_names_what_is_missing_and_how_to_mend_it() {
    assert!(Command::new(programs().berth()).arg("doctor").output().unwrap().status.success());
    let directory = TempDir::new().unwrap();
    let dev = ["dev", "--dir", directory.path().to_str().unwrap()];
    for arguments in [&["doctor"][..], &dev] {
        let output = Command::new(programs().berth())
            .args(arguments)
            .envs([("PATH", "/nowhere"), ("BERTH_RUNTIMES", "gvisor")])
            .output()
            .unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(
            said.contains("mkfs.btrfs is not on the PATH") && said.contains("install btrfs-progs"),
            "{said}"
        );
        assert!(said.contains("cannot run runsc"), "{said}");
    }
}
