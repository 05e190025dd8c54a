//! A virtual machine's sockets to its host.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

const BACKLOG: i32 = 8;

pub fn listen(port: u32) -> io::Result<OwnedFd> {
    let socket =
        net::socket_with(AddressFamily::VSOCK, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let address = libc::sockaddr_vm {
        svm_family: libc::AF_VSOCK as _,
        svm_reserved1: 0,
        svm_port: port,
        svm_cid: libc::VMADDR_CID_ANY,
        svm_zero: [0; 4],
    };
    let length = size_of_val(&address) as _;
    // SAFETY: the address is as long as is said, and the kernel copies it.
    if unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), length) } != 0 {
        return Err(io::Error::last_os_error());
    }
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}
