//! Making the two namespaces. They have no name, so until they are used a crash leaves nothing.

use std::{
    fs,
    io::{self, Write},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::OnceLock,
};

use berth_sys::namespace;

use crate::{GATEWAY, GUEST, Gate, gate::TCP_DOOR};

/// The most that gVisor reads at once. Its cost is by the packet, and these go no further.
pub const MTU: u32 = 65_520;
const GATEWAY_MAC: &str = "02:00:c6:12:00:01";
pub const GUEST_MAC: &str = "02:00:c6:12:00:02";
/// The guest's end of the veth, once a virtual machine has taken its address.
const RELAY_MAC: &str = "02:00:c6:12:00:03";
/// The device that a virtual machine is given.
pub const TAP: &str = "tap0";
/// For how many seconds a gate remembers flows that are over, or that never began. The kernel's
/// own times are minutes, in which a busy sandbox would fill its table.
const MEMORIES: [(&str, &str); 7] = [
    ("tcp_timeout_syn_sent", "10"),
    ("tcp_timeout_syn_recv", "10"),
    ("tcp_timeout_last_ack", "10"),
    ("tcp_timeout_time_wait", "5"),
    ("tcp_timeout_close", "1"),
    ("udp_timeout", "10"),
    ("udp_timeout_stream", "10"),
];

static IP: Program = Program { name: "ip", read_from: "-batch", path: OnceLock::new() };
static NFT: Program = Program { name: "nft", read_from: "--file", path: OnceLock::new() };

/// Serves one instance: its runtime takes the guest's address away.
pub struct Network {
    guest: OwnedFd,
    pub gate: Gate,
}

impl Network {
    /// Needs `ip` and `nft` on the PATH.
    pub fn create() -> io::Result<Self> {
        let (guest, gate) = (namespace::new_network()?, namespace::new_network()?);
        let peer = format!("/proc/{}/fd/{}", std::process::id(), guest.as_raw_fd());
        namespace::in_network(gate.as_fd(), || {
            let veth = format!(
                "link add eth0 address {GATEWAY_MAC} mtu {MTU} type veth \
                 peer name eth0 address {GUEST_MAC} mtu {MTU} netns {peer}"
            );
            disable_ipv6("default")?;
            let script = format!(
                "{veth}
                 address add {GATEWAY}/30 dev eth0
                 link set eth0 up
                 neighbor add {GUEST} lladdr {GUEST_MAC} dev eth0 nud permanent"
            );
            IP.run(&script)?;
            let names = format!("define guest = {GUEST}\ndefine tcp_door = {TCP_DOOR}");
            NFT.run(&format!("{names}\n{}", include_str!("gate.nft")))?;
            MEMORIES.iter().try_for_each(|(name, seconds)| {
                fs::write(format!("/proc/sys/net/netfilter/nf_conntrack_{name}"), seconds)
            })
        })?;
        namespace::in_network(guest.as_fd(), || {
            let script = format!(
                "link set lo up
                 address add {GUEST}/30 dev eth0
                 link set eth0 up
                 neighbor add {GATEWAY} lladdr {GATEWAY_MAC} dev eth0 nud permanent
                 route add default via {GATEWAY}"
            );
            disable_ipv6("eth0")?;
            IP.run(&script)
        })?;
        Ok(Self { guest, gate: Gate(gate) })
    }

    /// The namespace that the runtime is to run in.
    pub fn guest(&self) -> BorrowedFd<'_> {
        self.guest.as_fd()
    }
}

/// A namespace in which `user` may open [`TAP`]. What is at the other end of that takes the guest's
/// place in `network`, or with none reaches nothing.
pub fn with_tap(network: Option<Network>, user: u32) -> io::Result<OwnedFd> {
    let mut script = format!("tuntap add {TAP} mode tap user {user}\nlink set {TAP} mtu {MTU} up");
    if network.is_some() {
        script += &format!(
            "
            address flush dev eth0
            link set eth0 address {RELAY_MAC}
            link add bridge0 up type bridge mcast_snooping 0
            link set eth0 master bridge0
            link set {TAP} master bridge0"
        );
    }
    let inside = network.map_or_else(namespace::new_network, |network| Ok(network.guest))?;
    namespace::in_network(inside.as_fd(), || {
        disable_ipv6("default")?;
        IP.run(&script)
    })?;
    Ok(inside)
}

/// A namespace with loopback, and no way out.
pub fn loopback_only() -> io::Result<OwnedFd> {
    let network = namespace::new_network()?;
    namespace::in_network(network.as_fd(), || IP.run("link set lo up"))?;
    Ok(network)
}

fn disable_ipv6(interface: &str) -> io::Result<()> {
    match fs::write(format!("/proc/sys/net/ipv6/conf/{interface}/disable_ipv6"), "1") {
        // This kernel has none.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        written => written,
    }
}

struct Program {
    name: &'static str,
    /// The flag that names its script.
    read_from: &'static str,
    path: OnceLock<PathBuf>,
}

impl Program {
    /// Searches the PATH only until it has been found.
    fn find(&self) -> io::Result<&Path> {
        if let Some(path) = self.path.get() {
            return Ok(path);
        }
        let found = which::which(self.name).map_err(io::Error::other)?;
        Ok(self.path.get_or_init(|| found).as_path())
    }

    fn run(&self, script: &str) -> io::Result<()> {
        let program = self.name;
        let cannot = |error| io::Error::other(format!("cannot run {program}: {error}"));
        // Given a bare name and an environment of its own, `Command` would fork this whole process.
        let mut command = Command::new(self.find().map_err(cannot)?);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.args([self.read_from, "-"]).stdin(Stdio::piped()).stdout(Stdio::null());
        let mut child = command.stderr(Stdio::piped()).spawn().map_err(cannot)?;
        let written = writeln!(child.stdin.take().expect("it is piped"), "{script}");
        let output = child.wait_with_output()?;
        if output.status.success() {
            return written;
        }
        let said = String::from_utf8_lossy(&output.stderr);
        Err(io::Error::other(format!("{program} failed ({}): {}", output.status, said.trim())))
    }
}
