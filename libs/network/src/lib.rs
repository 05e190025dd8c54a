//! A sandbox's network namespaces, and which addresses a host may dial for a tenant.
//!
//! ```text
//! the guest's namespace            its gate
//!   eth0 198.18.0.2  ── veth ──  eth0 198.18.0.1  ── nftables ──  two doors
//! ```
//!
//! A gate has no other interface, and nothing is put in the host's own namespace. So a packet can
//! reach nothing but the [`Doors`], whatever the rules say. Functions block.

mod fence;
mod gate;
mod guard;
mod network;

use std::{net::Ipv4Addr, os::fd::OwnedFd};

pub use self::{
    fence::Fence,
    gate::Gate,
    guard::AddressGuard,
    network::{GUEST_MAC, MTU, Network, TAP, loopback_only, with_tap},
};

/// Every sandbox has this address, so that saved memory loads anywhere.
pub const GUEST: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
/// Every sandbox's router and resolver.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

/// The only ways out of one sandbox. Both sockets are non-blocking.
#[derive(Debug)]
pub struct Doors {
    /// Listens for all its TCP connections. `SO_ORIGINAL_DST` says where each was going.
    pub tcp: OwnedFd,
    /// Receives all its UDP datagrams for port 53.
    pub dns: OwnedFd,
}
