//! The start of each of a station's processes. It joins the station's cgroup, moves into a root that
//! has only what it needs, and becomes the station's own user.

use std::{
    convert::Infallible,
    env,
    fs::{self, File},
    io,
    os::{
        fd::AsFd,
        unix::{fs::chown, process::CommandExt},
    },
    path::Path,
    process::Command,
};

use berth_cgroup::Limits;
use berth_sys::{
    bare_root::{self, bind, bind_if_there},
    command::inherited,
    namespace, privileges,
    socket::send_with,
};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

use crate::{Plan, driver, helper, plan::cgroup};

pub(crate) const POINT: &str = "/mnt";
pub(crate) const CACHE: &str = "/cache";
pub(crate) const SHARED: &str = "/shared";
const LIMITS: Limits = Limits { cpus: 2.0, memory_bytes: 2 << 30, tasks: 512 };
/// The FUSE device, in a driver and the programs that it starts.
const DEVICE: i32 = 100;
const FOR_DIALLING: [&str; 5] = [
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/resolv.conf",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
];

/// All of `berth-mount`.
pub fn main() -> io::Result<()> {
    // Only a driver that wants to mount sets this.
    if let Ok(socket) = env::var("_FUSE_COMMFD") {
        return hand_over_device(socket.parse().map_err(io::Error::other)?);
    }
    let arguments = Vec::from_iter(env::args().skip(1));
    let (role, directory) = match arguments.as_slice() {
        [role, directory] if ["helper", "driver"].contains(&&**role) => {
            (role, Path::new(directory))
        }
        _ => {
            return Err(io::Error::other(
                "berth-mount serves one data mount. Only a host agent starts it.",
            ));
        }
    };
    let plan = Plan::load(directory)?;
    cgroup(plan.station).enter(&LIMITS)?;
    if role == "driver" {
        return run_driver(directory, &plan).map(drop);
    }
    confine(directory, &plan, |root| {
        bind(root, &directory.join(&SHARED[1..]), SHARED, false)?;
        FOR_DIALLING.iter().try_for_each(|file| bind_if_there(root, file))
    })?;
    helper::run(plan)
}

fn run_driver(directory: &Path, plan: &Plan) -> io::Result<Infallible> {
    let driver = driver(plan.driver()).ok_or_else(|| io::Error::other("no such driver"))?;
    let invocation = driver.invocation(&plan.job);
    if !driver.is_fuse() {
        return Err(Command::new(&plan.program).args(invocation.arguments).exec());
    }
    let device = fcntl_dupfd_cloexec(io::stdin(), DEVICE)?;
    fcntl_setfd(&device, FdFlags::empty())?;
    let (program, own) = (format!("/bin/{}", plan.driver()), env::current_exe()?);
    confine(directory, plan, |root| {
        bind(root, &plan.program, &program, false)?;
        // A driver finds that it cannot mount, and asks one of these for a device that is mounted.
        bind(root, Path::new("/dev/null"), "/dev/fuse", true)?;
        ["/bin/fusermount", "/bin/fusermount3"]
            .iter()
            .try_for_each(|at| bind(root, &own, at, false))
    })?;
    let mut command = Command::new(program);
    command.args(invocation.arguments).env_clear().envs(invocation.environment);
    Err(command
        .envs([("PATH", "/bin"), ("HOME", CACHE), ("TMPDIR", CACHE)])
        .stdin(File::open("/dev/null")?)
        .exec())
}

/// What fusermount does once it has mounted.
fn hand_over_device(socket: i32) -> io::Result<()> {
    send_with(inherited(socket)?, Some(inherited(DEVICE)?.as_fd()))
}

fn confine(
    directory: &Path,
    plan: &Plan,
    furnish: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let root = directory.join("root");
    privileges::raise_descriptor_limit()?;
    namespace::withdraw()?;
    fs::create_dir_all(&root)?;
    bare_root::enter(&root, |root| {
        fs::create_dir(root.join(&POINT[1..]))?;
        chown(root.join(&POINT[1..]), Some(plan.user()), None)?;
        chown(&plan.cache, Some(plan.user()), None)?;
        bind(root, &plan.cache, CACHE, true)?;
        furnish(root)
    })?;
    privileges::give_up(plan.user())
}
