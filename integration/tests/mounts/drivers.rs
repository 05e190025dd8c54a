//! What every driver must do.

use berth_client::{Command, Mount, MountDriver, command};
use sha2::{Digest, Sha256};

use super::{Owner, PREFIX, for_each_driver};
use crate::harness::{eventually_none, seconds};

/// A mount at /data in `box`, whose prefix has only `x/y/z.txt`, reads as every driver's must.
pub async fn assert_reads_and_refuses_writes(owner: &crate::harness::Tenant) {
    assert_eq!(owner.sh("box", "cat /data/x/y/z.txt").await, "deep");
    assert_eq!(owner.sh("box", "cd /data; find . | sort | xargs").await, ". ./x ./x/y ./x/y/z.txt");
    let as_agent = Command { user: "agent".into(), ..command(["cat", "/data/x/y/z.txt"]) };
    assert_eq!(owner.run("box", as_agent).await.unwrap().stdout, b"deep");
    // The second is the mount as the host gives it, which the guest has not protected.
    for root in ["/data", "/run/berth/data/data"] {
        for change in ["echo a > x/y/z.txt", "touch new", "rm x/y/z.txt", "mkdir d", "mv x w"] {
            let said = owner.sh("box", &format!("cd {root}; ({change}) 2>&1; true")).await;
            assert!(said.contains("Read-only file system"), "{root}: {change}: {said}");
        }
    }
}

for_each_driver!(a_mount_shows_its_prefix_and_follows_the_bucket);
async fn a_mount_shows_its_prefix_and_follows_the_bucket(driver: MountDriver) {
    let owner = Owner::for_driver(driver).await;
    owner.put("x/y/z.txt", "deep").await;
    for outside in ["secret".into(), format!("{PREFIX}-beside/secret")] {
        owner.objects.put(&outside, "outside").await.unwrap();
    }
    let choice = owner.mounted(owner.live(driver)).await.choice.unwrap();
    assert_eq!((choice.driver(), &*choice.reason), (driver, "it was asked for"));
    assert_reads_and_refuses_writes(&owner).await;
    assert!(owner.said("box", "cat /run/berth/data/data/../secret").await.contains("No such file"));

    let (odd, large) =
        ("a b+c%20&d=é?#", Vec::from_iter((0..3_000_000_u32).map(|n| (n % 251) as u8)));
    owner.put(odd, "odd").await;
    owner.put("large", large.clone()).await;
    owner.put("x/y/z.txt", "deeper").await;
    owner.await_output("box", "cat /data/x/y/z.txt", "deeper").await;
    owner.await_output("box", &format!("cat '/data/{odd}'"), "odd").await;
    let sum = String::from_iter(Sha256::digest(large).iter().map(|byte| format!("{byte:02x}")));
    owner.await_output("box", "sha256sum < /data/large", &format!("{sum}  -")).await;
    owner.delete("large").await;
    owner.await_output("box", "cd /data; echo *", &format!("{odd} x")).await;
}

for_each_driver!(a_driver_is_shared_confined_and_has_no_credential:
    rclone = Rclone; slow s3fs = S3fs, gcsfuse = Gcsfuse);
async fn a_driver_is_shared_confined_and_has_no_credential(driver: MountDriver) {
    let owner = Owner::for_driver(driver).await;
    owner.put("a", "one").await;
    owner.mounted(owner.live(driver)).await;
    owner.attach("other", "data", "").await.unwrap();
    assert_eq!(owner.sh("other", "cat /data/a").await, "one");

    let servers = owner.servers();
    let mut names = Vec::from_iter(servers.iter().map(|(name, _)| name.clone()));
    names.sort();
    assert_eq!(names, ["berth-mount".into(), driver.to_string()]);
    let secret = &owner.objects.secret;
    let secret = secret.split("\\n").nth(1).or(secret.split(':').nth(1)).unwrap();
    for (name, pid) in &servers {
        let read = |file| {
            String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{file}")).unwrap())
                .into_owned()
        };
        assert!(!read("cmdline").contains(secret) && !read("environ").contains(secret), "{name}");
        let status = read("status");
        assert!(
            !status.contains("Uid:\t0") && status.contains("CapEff:\t0000000000000000"),
            "{status}"
        );
        for hidden in ["etc/passwd", "var", "proc", "home"] {
            assert!(
                !std::path::Path::new(&format!("/proc/{pid}/root/{hidden}")).exists(),
                "{name} sees {hidden}"
            );
        }
        if name != "berth-mount" {
            assert_eq!(
                read("net/dev").lines().filter(|line| line.contains(':')).count(),
                1,
                "it has only loopback"
            );
            assert_eq!(read("net/route").lines().count(), 1, "it has no route");
        }
    }
    let mut grep = std::process::Command::new("grep");
    grep.args(["-rlF", "--", secret]).arg(owner.mesh.dev.directory.join("logs"));
    let found =
        grep.arg(owner.mesh.host_directory().join("mounts")).arg(owner.pool()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout), "");

    for sandbox in ["box", "other"] {
        owner.delete_sandbox(sandbox, true).await.unwrap();
    }
    eventually_none("its processes end", || owner.servers()).await;
    owner.await_trees(&[("images", 1)]).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn many_objects_take_a_request_for_each_page_and_are_then_cached() {
    const OBJECTS: u64 = 20_000;
    let owner = Owner::new(false).await;
    owner
        .objects
        .put_many((0..OBJECTS).map(|n| (format!("{PREFIX}/{n:05}"), vec![b'x'; 1024])))
        .await
        .unwrap();
    let pinned = owner.pinned(berth_api::mount::v1::mount::Pinning::Versions);
    for settings in
        [Mount { cache_ttl: seconds(3600), ..owner.live(MountDriver::Unspecified) }, pinned]
    {
        owner.mounted(settings).await;
        // A report is sent a round after it was taken, at the latest.
        let requests = async || {
            tokio::time::sleep(std::time::Duration::from_secs(5)).await;
            owner.await_health("it reports", |_| true).await.hosts[0].requests
        };
        assert_eq!(owner.sh("box", "ls -l /data | grep -c ' 1024 '").await, OBJECTS.to_string());
        let listed = requests().await;
        assert!(listed <= OBJECTS / 1000 + 10, "{listed}");
        let mut totals = Vec::new();
        for _ in 0..2 {
            assert_eq!(
                owner.sh("box", "cd /data; ls | xargs -P 8 -n 250 cat | wc -c").await,
                (OBJECTS * 1024).to_string()
            );
            totals.push(requests().await);
        }
        assert!(totals[0] <= listed + OBJECTS && totals[1] == totals[0], "{listed} {totals:?}");
        owner.delete_sandbox("box", true).await.unwrap();
        owner.delete_mount("data").await.unwrap();
    }
}
