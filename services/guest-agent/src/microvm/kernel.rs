//! From an initramfs to a skeleton, with modules, devices, cgroups and a network.

use std::{
    ffi::CStr,
    fs::{self, File},
    io,
    net::Ipv4Addr,
    os::unix::fs::symlink,
};

use berth_sys::interface::Interfaces;
use rustix::{
    mount::{MountFlags, mount, mount_bind, mount_move, mount_remount},
    process, system,
};

use crate::root::doing;

/// Has every device. It goes out of reach with the skeleton.
pub const DEVICES: &str = "/devices";
/// As in every sandbox's network.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const MASK: Ipv4Addr = Ipv4Addr::new(255, 255, 255, 252);

const SAFE: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
const FILESYSTEMS: [(&str, &str, MountFlags, &CStr); 10] = [
    (DEVICES, "devtmpfs", MountFlags::NOSUID, c""),
    ("/proc", "proc", SAFE, c""),
    ("/sys", "sysfs", SAFE.union(MountFlags::RDONLY), c""),
    ("/sys/fs/cgroup", "tmpfs", SAFE, c"mode=755"),
    ("/sys/fs/cgroup/pids", "cgroup", SAFE, c"pids"),
    ("/sys/fs/cgroup/cpuacct", "cgroup", SAFE, c"cpuacct"),
    ("/sys/fs/cgroup/job", "cgroup", SAFE, c"none,name=job"),
    ("/dev", "tmpfs", SAFE, c"mode=755"),
    ("/dev/pts", "devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=666,mode=620"),
    ("/dev/shm", "tmpfs", SAFE, c"mode=1777,size=256m"),
];
/// Each is bound in, so that one which root makes for itself opens nothing.
const CHARACTER_DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// Root could otherwise have the kernel run a program with every capability, or stop it.
const READ_ONLY: [&str; 2] = ["/proc/sys", "/proc/sysrq-trigger"];
const LINKS: [(&str, &str); 5] = [
    ("ptmx", "pts/ptmx"),
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];
const SETTINGS: [(&str, &str); 7] = [
    // Programs reserve far more than they use, and gVisor lets them.
    ("vm/overcommit_memory", "1"),
    // What a crash can lose of the root, and how soon the host sees that it has changed.
    ("vm/dirty_expire_centisecs", "300"),
    ("vm/dirty_writeback_centisecs", "200"),
    ("net/ipv4/ip_unprivileged_port_start", "0"),
    // Only IPv4 goes out, and asking for routers would keep changing an idle guest's memory.
    ("net/ipv6/conf/eth0/disable_ipv6", "1"),
    ("fs/inotify/max_user_watches", "1048576"),
    // Each of the API's watches takes one of root's, and Linux allows 128.
    ("fs/inotify/max_user_instances", "1024"),
];

pub fn set_up() -> io::Result<()> {
    load_modules()?;
    // The first root cannot be left by `pivot_root`, so another goes on top of it.
    mount_new("/skeleton", "tmpfs", MountFlags::empty(), c"mode=755")?;
    process::chdir("/skeleton")?;
    mount_move(".", "/")?;
    process::chroot(".")?;
    FILESYSTEMS
        .into_iter()
        .try_for_each(|(at, kind, flags, options)| mount_new(at, kind, flags, options))?;
    for name in CHARACTER_DEVICES {
        let point = format!("/dev/{name}");
        File::create(&point)?;
        mount_bind(format!("{DEVICES}/{name}"), point)?;
    }
    LINKS.iter().try_for_each(|(name, target)| symlink(target, format!("/dev/{name}")))?;
    // An operator's kernel may lack what one is about.
    SETTINGS.iter().for_each(|(name, value)| _ = fs::write(format!("/proc/sys/{name}"), value));
    for path in READ_ONLY.into_iter().filter(|path| fs::exists(path).is_ok_and(|it| it)) {
        mount_bind(path, path)?;
        mount_remount(path, SAFE | MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    connect().map_err(doing("set up", "the network"))
}

fn load_modules() -> io::Result<()> {
    let mut modules = Vec::from_iter(
        fs::read_dir("/modules").into_iter().flatten().flatten().map(|it| it.path()),
    );
    modules.sort();
    for module in modules {
        let name = module.to_string_lossy();
        system::finit_module(File::open(&module)?, c"", 0).map_err(doing("load", &name))?;
        fs::remove_file(&module)?;
    }
    Ok(())
}

fn mount_new(at: &str, kind: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
    mount_from(kind, at, kind, flags, options)
}

pub fn mount_from(
    source: &str,
    at: &str,
    kind: &str,
    flags: MountFlags,
    options: &CStr,
) -> io::Result<()> {
    fs::create_dir_all(at)?;
    mount(source, at, kind, flags, options).map_err(doing("mount", at))
}

fn connect() -> io::Result<()> {
    let interfaces = Interfaces::open()?;
    interfaces.bring_up(c"lo")?;
    interfaces.set_address(c"eth0", ADDRESS, MASK)?;
    interfaces.bring_up(c"eth0")?;
    interfaces.set_default_route(GATEWAY)
}
