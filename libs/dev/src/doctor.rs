//! Checks that this machine can run a mesh, and says how to mend what it lacks. It changes nothing.

use std::{env, fs, path::Path, process::Command};

use berth_api::common::v1::{Engine, MountDriver, Runtime};
use berth_firecracker::GuestKernel;
use serde::Serialize;

use crate::programs::{self, CONTROL_SERVICES, Programs};

/// The first with btrfs's simple quotas.
const OLDEST_KERNEL: (u32, u32) = (6, 7);
const BUILD: &str = "build them with `cargo build --release`";
const SETUP: &str = "run `make setup`";

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub found: String,
    /// What to do, if the check failed.
    pub remedy: Option<String>,
    /// No mesh runs without it. The rest is needed only by sandboxes that have a policy or a mount.
    pub essential: bool,
}

/// What was found, whether or not it will do.
type Outcome = Result<String, String>;

pub fn examine(programs: &Programs) -> Vec<Finding> {
    let package = |name| format!("{SETUP}, or `apt-get install {name}`");
    let checks: [(_, Outcome, String); 10] = [
        ("root", root(), "run it as root, or with sudo".into()),
        ("kernel", kernel(), "boot Linux 6.7 or later; on Debian 12, `apt-get install -t bookworm-backports linux-image-amd64`".into()),
        ("btrfs", btrfs(), "boot a kernel that has btrfs, and `modprobe btrfs`".into()),
        ("loop devices", exists(Path::new("/dev/loop-control")), "`modprobe loop`; in a container, run it privileged".into()),
        ("cgroups", cgroups(), "mount cgroups at /sys/fs/cgroup, with those controllers on".into()),
        ("mkfs.btrfs", installed("mkfs.btrfs"), package("btrfs-progs")),
        ("postgres", postgres(), package("postgresql")),
        ("redis", installed("redis-server"), package("redis-server")),
        ("services", services(programs), BUILD.into()),
        ("guest agent", exists(&programs.guest_agent()), SETUP.into()),
    ];
    let optional = [
        ("nft", installed("nft"), package("nftables")),
        ("ip", installed("ip"), package("iproute2")),
        (
            "fuse",
            exists(Path::new("/dev/fuse")),
            "`modprobe fuse`; in a container, give it that device".into(),
        ),
        ("egress proxy", exists(&programs.egress_proxy()), BUILD.into()),
        ("scope filter", exists(&programs.scope_filter()), BUILD.into()),
        ("mount helper", exists(&programs.mount_helper()), BUILD.into()),
        (
            "mount drivers",
            drivers(programs),
            format!("{SETUP}, and put target/tools/bin on the PATH"),
        ),
    ];
    let finding = |(check, outcome, remedy): (_, Outcome, _), essential| match outcome {
        Ok(found) => Finding { check, found, remedy: None, essential },
        Err(found) => Finding { check, found, remedy: Some(remedy), essential },
    };
    let essential = checks.into_iter().chain(runtimes(programs)).map(|check| finding(check, true));
    essential.chain(optional.map(|check| finding(check, false))).collect()
}

/// What each runtime needs that a host would be started with.
fn runtimes(programs: &Programs) -> Vec<(&'static str, Outcome, String)> {
    let describe = |engine: berth_runtime::Result<Engine>| {
        engine.map(|it| it.to_string()).map_err(|it| it.to_string())
    };
    let checks = |name: &str| match name.parse() {
        Ok(Runtime::Firecracker) => {
            let options = berth_firecracker::Options::from_environment();
            let kernel = GuestKernel(options.guest_kernel.clone());
            let supply = "get a release of Firecracker, and set BERTH_FIRECRACKER and BERTH_JAILER";
            vec![
                ("firecracker", describe(options.engine()), supply.into()),
                (
                    "kvm",
                    exists(Path::new("/dev/kvm")),
                    "use bare metal, with virtualization on".into(),
                ),
                ("tun", exists(Path::new("/dev/net/tun")), "`modprobe tun`".into()),
                (
                    "guest kernel",
                    kernel
                        .check()
                        .map(|()| kernel.image().display().to_string())
                        .map_err(|it| format!("it needs {it}")),
                    "run `berth guest-kernel DIR`, and set BERTH_GUEST_KERNEL".into(),
                ),
                ("mke2fs", installed("mke2fs"), format!("{SETUP}, or `apt-get install e2fsprogs`")),
                ("file server", exists(&programs.file_server()), BUILD.into()),
            ]
        }
        Ok(_) => {
            let remedy = format!("{SETUP}, or `apt-get install -t bookworm-backports runsc`");
            vec![("runsc", describe(berth_gvisor::engine(&Programs::runsc())), remedy)]
        }
        Err(problem) => {
            vec![("runtimes", Err(format!("BERTH_RUNTIMES has {name:?}")), problem.into())]
        }
    };
    env::var("BERTH_RUNTIMES").unwrap_or("gvisor".into()).split(',').flat_map(checks).collect()
}

fn judge(good: bool, found: String) -> Outcome {
    if good { Ok(found) } else { Err(found) }
}

fn root() -> Outcome {
    let user = rustix::process::geteuid();
    judge(user.is_root(), format!("running as uid {}", user.as_raw()))
}

fn kernel() -> Outcome {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    judge(kernel_version(&release) >= Some(OLDEST_KERNEL), format!("Linux {release}"))
}

fn kernel_version(release: &str) -> Option<(u32, u32)> {
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|digits| digits.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

fn btrfs() -> Outcome {
    let known = fs::read_to_string("/proc/filesystems").unwrap_or_default();
    if known.split_whitespace().any(|name| name == "btrfs") {
        return Ok("in the kernel".into());
    }
    // The first mount loads the module.
    match Command::new("modprobe").args(["--dry-run", "--quiet", "btrfs"]).status() {
        Ok(status) if status.success() => Ok("as a module".into()),
        _ => Err("not in the kernel".into()),
    }
}

fn cgroups() -> Outcome {
    match berth_cgroup::missing_controllers().as_slice() {
        [] => Ok("every controller is on".into()),
        missing => Err(format!("no controller for {}", missing.join(", "))),
    }
}

fn exists(path: &Path) -> Outcome {
    let shown = path.display();
    if path.exists() { Ok(shown.to_string()) } else { Err(format!("{shown} is missing")) }
}

fn installed(program: &str) -> Outcome {
    exists(&which::which(program).map_err(|_| format!("{program} is not on the PATH"))?)
}

fn drivers(programs: &Programs) -> Outcome {
    let live = [MountDriver::Gcsfuse, MountDriver::Rclone, MountDriver::S3fs];
    let found = berth_mounts::Programs::find(programs.mount_helper(), &live, None);
    let names =
        Vec::from_iter(live.iter().filter(|&&it| found.of(it).is_some()).map(ToString::to_string));
    if names.is_empty() {
        Err("none that is recent enough is on the PATH".into())
    } else {
        Ok(names.join(", "))
    }
}

fn postgres() -> Outcome {
    installed("setpriv")?;
    exists(&programs::postgres_directory(None).ok_or("no server is installed")?)
}

fn services(programs: &Programs) -> Outcome {
    for name in CONTROL_SERVICES.into_iter().chain(["host-agent"]) {
        exists(&programs.service(name))?;
    }
    Ok("beside this program".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_compare_by_number() {
        assert!(kernel_version("6.1.0-28-amd64") < Some(OLDEST_KERNEL));
        assert!(kernel_version("6.12.38+deb12-amd64") > Some(OLDEST_KERNEL));
        assert!(kernel_version("unknown") < Some(OLDEST_KERNEL));
    }
}
