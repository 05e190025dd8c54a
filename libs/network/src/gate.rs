//! The namespace at the far end of a guest's interface. No process runs in it, so a mount keeps it
//! while an agent restarts.

use std::{
    fs::{self, File},
    io,
    net::SocketAddrV4,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::Path,
};

use berth_sys::namespace;
use rustix::{
    mount::{UnmountFlags, mount_bind, unmount},
    net::{self, AddressFamily, SocketFlags, SocketType, sockopt},
};

use crate::{Doors, GATEWAY};

/// A running sandbox's rules name this port, so it does not change.
pub(crate) const TCP_DOOR: u16 = 1;
const DNS_DOOR: u16 = 53;
const BACKLOG: i32 = 4096;

pub struct Gate(pub(crate) OwnedFd);

impl Gate {
    /// Keeps it at `path`, which must not exist, until [`Self::remove`].
    pub fn keep_at(&self, path: &Path) -> io::Result<()> {
        File::create_new(path)?;
        Ok(mount_bind(format!("/proc/self/fd/{}", self.0.as_raw_fd()), path)?)
    }

    /// The gate that is kept at `path`, if there is one.
    pub fn find(path: &Path) -> io::Result<Option<Self>> {
        const NSFS_MAGIC: i64 = 0x6e73_6673;
        match File::open(path) {
            Ok(file) if rustix::fs::fstatfs(&file)?.f_type == NSFS_MAGIC => {
                Ok(Some(Self(file.into())))
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(None),
        }
    }

    /// Undoes [`Self::keep_at`], however far that got. The gate goes once its doors are closed.
    pub fn remove(path: &Path) -> io::Result<()> {
        // If it is still mounted after this, the next step says so.
        unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).ok();
        // This also ends the copies of the mount that other mount namespaces have.
        match fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// While none are open, the guest's connections and lookups are refused.
    pub fn open_doors(&self) -> io::Result<Doors> {
        let open = |kind, port| {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = net::socket_with(AddressFamily::INET, kind, flags, None)?;
            // The last agent's proxy may not have ended yet.
            sockopt::set_socket_reuseport(&socket, true)?;
            net::bind(&socket, &SocketAddrV4::new(GATEWAY, port))?;
            io::Result::Ok(socket)
        };
        namespace::in_network(self.0.as_fd(), || {
            let tcp = open(SocketType::STREAM, TCP_DOOR)?;
            net::listen(&tcp, BACKLOG)?;
            Ok(Doors { tcp, dns: open(SocketType::DGRAM, DNS_DOOR)? })
        })
    }
}
