//! What sockets say about work: a command that listens is a server, and a connection to the outside
//! may be waiting for an answer.

use std::{collections::HashSet, fs, net::Ipv4Addr};

use rustix::{
    net::connect_unspec,
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};

use super::cgroups::Tree;

/// Takes as long as there are sockets. A table that cannot be read counts as empty.
fn table(name: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/net/{name}")).unwrap_or_default()).into()
}

/// Whether any process has a connection to the outside.
pub fn reach_outside() -> bool {
    ["tcp", "tcp6"].into_iter().any(|name| table(name).lines().any(leads_outside))
}

/// Their other ends are gone once a guest has been revived, and a reader would wait for ever.
pub fn reset_outside_connections() {
    let tables = table("tcp") + &table("tcp6");
    let rows = Vec::from_iter(tables.lines().filter(|row| leads_outside(row))).join("\n");
    let mut left: HashSet<_> = inodes(&rows, "01", 9).collect();
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in
        processes.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
    {
        if left.is_empty() {
            return;
        }
        for (number, _) in sockets_of(pid).filter(|(_, inode)| left.remove(inode)) {
            let process = pidfd_open(pid, PidfdFlags::empty());
            let _ = process
                .and_then(|it| pidfd_getfd(it, number, PidfdGetfdFlags::empty()))
                .and_then(connect_unspec);
        }
    }
}

/// Each by its descriptor and its inode.
fn sockets_of(process: Pid) -> impl Iterator<Item = (i32, u64)> {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", process.as_raw_pid()));
    descriptors.into_iter().flatten().map_while(Result::ok).filter_map(|descriptor| {
        let inode = socket_inode(fs::read_link(descriptor.path()).ok()?.to_str()?)?;
        Some((descriptor.file_name().to_str()?.parse().ok()?, inode))
    })
}

fn leads_outside(row: &str) -> bool {
    // Only IPv4 goes out, and that is the last word of an address in either table.
    let address = |column: &str| {
        let digits = column.split_once(':')?.0;
        let word = u32::from_str_radix(digits.get(digits.len().checked_sub(8)?..)?, 16).ok()?;
        Some(Ipv4Addr::from(word.to_ne_bytes()))
    };
    match Vec::from_iter(row.split_ascii_whitespace().take(4))[..] {
        // The state TCP_ESTABLISHED.
        [_, near, far, "01"] => {
            address(far).is_some_and(|far| !far.is_loopback() && Some(far) != address(near))
        }
        _ => false,
    }
}

/// The sockets that listen, by inode.
pub struct Listeners(HashSet<u64>);

impl Listeners {
    pub fn find() -> Self {
        Self::parse(&(table("tcp") + &table("tcp6")), &table("unix"))
    }

    fn parse(tcp: &str, unix: &str) -> Self {
        // The state TCP_LISTEN, and the flag SO_ACCEPTCON. Each is in its table's fourth column.
        Self(inodes(tcp, "0A", 9).chain(inodes(unix, "00010000", 6)).collect())
    }

    pub fn any_in(&self, tree: &Tree) -> bool {
        !self.0.is_empty() && tree.members().into_iter().flatten().any(|pid| self.any_of(pid))
    }

    fn any_of(&self, process: Pid) -> bool {
        sockets_of(process).any(|(_, inode)| self.0.contains(&inode))
    }
}

fn inodes(table: &str, mark: &str, inode_column: usize) -> impl Iterator<Item = u64> {
    let column = |row: &'_ str, index| row.split_ascii_whitespace().nth(index)?.parse().ok();
    table
        .lines()
        .filter(move |row| row.split_ascii_whitespace().nth(3) == Some(mark))
        .filter_map(move |row| column(row, inode_column))
}

fn socket_inode(link: &str) -> Option<u64> {
    link.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::{
        net::{TcpListener, TcpStream},
        os::{fd::AsFd, unix::net},
    };

    use super::*;

    #[test]
    fn only_an_open_connection_to_another_machine_leads_outside() {
        let (own, other, mapped) = ("020012C6", "0A0200C0", "0000000000000000FFFF0000");
        let leads = |near: &str, far: &str, state| {
            leads_outside(&format!("   0: {near}:A001 {far}:01BB {state} 00000000:00000000"))
        };
        assert!(leads(own, other, "01"));
        assert!(leads(&format!("{mapped}{own}"), &format!("{mapped}{other}"), "01"));
        assert!(!leads(own, other, "08"), "the server has closed it");
        assert!(!leads(own, own, "01") && !leads("0100007F", "0200007F", "01"));
        assert!(!leads_outside("  sl  local_address rem_address   st tx_queue"));
    }

    #[test]
    fn only_sockets_that_listen_are_found() {
        let directory = tempfile::tempdir().unwrap();
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let unix = net::UnixListener::bind(directory.path().join("a socket")).unwrap();
        let client = TcpStream::connect(tcp.local_addr().unwrap()).unwrap();
        let (pair, _other) = net::UnixStream::pair().unwrap();

        let listeners = Listeners::find();
        let found = [tcp.as_fd(), unix.as_fd(), client.as_fd(), pair.as_fd()]
            .map(|socket| listeners.0.contains(&rustix::fs::fstat(socket).unwrap().st_ino));
        assert_eq!(found, [true, true, false, false]);
        assert!(listeners.any_of(rustix::process::getpid()));
        assert!(!Listeners::parse("", "").any_of(rustix::process::getpid()));
    }
}
