//! Setting up network interfaces where there is no `ip` to run.

use std::{ffi::CStr, io, mem, net::Ipv4Addr, os::fd::OwnedFd};

use rustix::net::{AddressFamily, SocketType, socket};

use crate::ioctl;

pub struct Interfaces(OwnedFd);

impl Interfaces {
    pub fn open() -> io::Result<Self> {
        Ok(Self(socket(AddressFamily::INET, SocketType::DGRAM, None)?))
    }

    pub fn bring_up(&self, name: &CStr) -> io::Result<()> {
        self.set(name, libc::SIOCSIFFLAGS, |it| it.ifr_ifru.ifru_flags = libc::IFF_UP as _)
    }

    pub fn set_address(&self, name: &CStr, address: Ipv4Addr, mask: Ipv4Addr) -> io::Result<()> {
        self.set(name, libc::SIOCSIFADDR, |it| it.ifr_ifru.ifru_addr = raw(address))?;
        self.set(name, libc::SIOCSIFNETMASK, |it| it.ifr_ifru.ifru_netmask = raw(mask))
    }

    pub fn set_default_route(&self, gateway: Ipv4Addr) -> io::Result<()> {
        // SAFETY: it has only numbers and a pointer that may be null.
        let mut route: libc::rtentry = unsafe { mem::zeroed() };
        [route.rt_dst, route.rt_genmask] = [raw(Ipv4Addr::UNSPECIFIED); 2];
        (route.rt_gateway, route.rt_flags) = (raw(gateway), libc::RTF_UP | libc::RTF_GATEWAY);
        // SAFETY: this request takes an `rtentry`.
        unsafe { ioctl(&self.0, libc::SIOCADDRT as _, &raw mut route) }.map(drop)
    }

    fn set(&self, name: &CStr, what: u64, fill: impl FnOnce(&mut libc::ifreq)) -> io::Result<()> {
        // SAFETY: it has only numbers and pointers that may be null.
        let mut request: libc::ifreq = unsafe { mem::zeroed() };
        for (to, &from) in request.ifr_name.iter_mut().zip(name.to_bytes()) {
            *to = from as _;
        }
        fill(&mut request);
        // SAFETY: each of this module's requests takes an `ifreq` with no pointer in it.
        unsafe { ioctl(&self.0, what as _, &raw mut request) }.map(drop)
    }
}

/// A `sockaddr_in`, whose first two bytes are the port.
fn raw(address: Ipv4Addr) -> libc::sockaddr {
    let mut raw = libc::sockaddr { sa_family: libc::AF_INET as _, sa_data: [0; 14] };
    raw.sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as _));
    raw
}
