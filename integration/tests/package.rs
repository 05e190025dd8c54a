//! What `make dist` packs, unpacked outside the checkout.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use berth_cgroup::Cgroup;
use berth_dev::{DevMesh, Programs};
use berth_sys::namespace;
use rustix::mount::{MountFlags, mount, mount_remount};
use tempfile::TempDir;

use crate::harness::{busybox, programs};

/// What a command that must succeed prints.
fn output(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn read(path: PathBuf) -> String {
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Packs the programs beside this test. Returns the package's root and the tarball's top.
fn pack_and_unpack(home: &Path) -> (PathBuf, PathBuf) {
    let mut dist = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/dist"));
    dist.arg(programs().berth().parent().unwrap()).arg(home.join("dist"));
    let made = output(dist.env("BERTH_DIST_COMPRESS", "false"));
    let (package, tarball) = made.trim().split_once('\n').unwrap();

    let needs = output(Command::new("dpkg-deb").args(["-f", package, "Depends", "Recommends"]));
    assert!(needs.contains("libc6 (>= ") && needs.contains("btrfs-progs"), "{needs}");
    assert!(!needs.contains("postgres") && !needs.contains("redis"), "{needs}");
    let conffiles = output(Command::new("dpkg-deb").args(["--info", package, "conffiles"]));
    assert_eq!(conffiles, "/etc/berth/host-agent.env\n");

    output(Command::new("dpkg-deb").args(["-x", package, "root"]).current_dir(home));
    output(Command::new("tar").args(["-xf", tarball]).current_dir(home));
    fs::remove_dir_all(home.join("dist")).unwrap();
    (home.join("root"), home.join(Path::new(tarball).file_stem().unwrap()))
}

fn check_manual(prefix: &Path, zsh: &str) {
    for file in ["bash-completion/completions/berth", "fish/vendor_completions.d/berth.fish", zsh] {
        assert!(read(prefix.join("share").join(file)).contains("files-only"), "{file}");
    }
    for (page, text) in [("berth", "sandbox"), ("berth-sandbox-create", "image")] {
        let file = prefix.join(format!("share/man/man1/{page}.1.gz"));
        let source = output(Command::new("zcat").arg(file));
        assert!(source.contains(".TH ") && source.contains(text), "{source}");
    }
}

fn check_unit(root: &Path) {
    let unit = read(root.join("usr/lib/systemd/system/berth-host-agent.service"));
    let value = |key: &str| unit.lines().find_map(|it| it.strip_prefix(key)?.strip_prefix('='));
    assert_eq!(value("KillMode"), Some("process"));
    let file = |key: &str| root.join(value(key).unwrap().trim_start_matches('/'));
    let settings = file("EnvironmentFile");
    assert_eq!(fs::metadata(&settings).unwrap().permissions().mode() & 0o777, 0o600);

    let help = output(Command::new(file("ExecStart")).arg("--help"));
    let settings = read(settings);
    let named = settings.lines().filter_map(|it| it.trim_start_matches('#').split_once('='));
    let ours = Vec::from_iter(named.map(|(name, _)| name).filter(|it| it.starts_with("BERTH_")));
    assert!(ours.contains(&"BERTH_HOST_NAME"), "{ours:?}");
    for name in ours {
        let mut known = help.split([' ', '\n', '=', ']']);
        assert!(known.any(|word| word == name), "the agent does not take {name}");
    }
}

fn run_main_job(prefix: &Path, home: &Path) {
    let (bin, directory) = (prefix.join("bin"), home.join("mesh"));
    let started = DevMesh::start(&Programs::in_directory(&bin), &directory, |dev| {
        dev.current_dir(home).env("BERTH_POOL_SIZE", "4GiB").env("BERTH_WARM_SANDBOXES", "0");
        dev.env_remove("BERTH_GUEST_AGENT");
    });
    let mut dev = started.unwrap();
    let job = "source mesh/env
        berth image import busybox root.tar >&2
        berth sandbox create work --image busybox >&2
        berth exec work -- sh -c 'echo first >file'
        berth fork work try >&2
        berth exec try -- sh -c 'echo second >>file; cat file'
        berth exec work -- cat file";
    let mut bash = Command::new("bash");
    bash.args(["-euc", job]).current_dir(home).env_clear().env("HOME", home);
    bash.env("PATH", format!("{}:{}", bin.display(), env::var("PATH").unwrap()));
    assert_eq!(output(&mut bash), "first\nsecond\nfirst\n");
    dev.stop().unwrap();
    fs::remove_dir_all(directory).unwrap();
}

#[test]
fn the_package_and_the_tarball_are_whole_and_run_the_main_job() {
    // Not /tmp, which may be in memory.
    let home = TempDir::with_prefix_in("berth-test-", "/var/tmp").unwrap();
    fs::write(home.path().join("root.tar"), busybox()).unwrap();
    let (root, tarball) = pack_and_unpack(home.path());
    check_unit(&root);
    for (prefix, zsh) in [(root.join("usr"), "vendor-completions"), (tarball, "site-functions")] {
        check_manual(&prefix, &format!("zsh/{zsh}/_berth"));
        assert!(!prefix.join("bin/berth-guest-agent").exists());
        run_main_job(&prefix, home.path());
    }
}

#[test]
fn a_cgroup_is_removed_beside_the_read_only_directories_that_systemd_leaves() {
    let (root, own) = ("/sys/fs/cgroup", Path::new("/sys/fs/cgroup/cpu/berth-test"));
    let removed = namespace::with_private_mounts(|| {
        mount("tmpfs", root, "tmpfs", MountFlags::empty(), None)?;
        ["cpu", "perf_event"].iter().try_for_each(|it| fs::create_dir(Path::new(root).join(it)))?;
        mount("tmpfs", own.parent().unwrap(), "tmpfs", MountFlags::empty(), None)?;
        fs::create_dir(own)?;
        mount_remount(root, MountFlags::RDONLY, "")?;
        Cgroup::new("berth-test".into()).remove().map(|()| !own.exists())
    });
    assert!(removed.unwrap());
}
