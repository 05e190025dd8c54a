//! The state that process 1 sets once, before it has threads, and that every command inherits.

use std::{io, os::fd::OwnedFd};

use berth_sys::{heap, spawn};
use rustix::{
    fs::Mode,
    process::{self, Resource, Rlimit},
    thread::{self, CapabilitySet as Set, CapabilitySets},
};

const OPEN_FILES: Rlimit = Rlimit { current: Some(1 << 16), maximum: Some(1 << 20) };

/// What Docker gives root by default.
const CAPABILITIES: Set = Set::AUDIT_WRITE
    .union(Set::CHOWN)
    .union(Set::DAC_OVERRIDE)
    .union(Set::FOWNER)
    .union(Set::FSETID)
    .union(Set::KILL)
    .union(Set::MKNOD)
    .union(Set::NET_BIND_SERVICE)
    .union(Set::NET_RAW)
    .union(Set::SETFCAP)
    .union(Set::SETGID)
    .union(Set::SETPCAP)
    .union(Set::SETUID)
    .union(Set::SYS_CHROOT);

/// Returns the descriptor that tells when a child has ended.
pub fn become_init() -> io::Result<OwnedFd> {
    heap::keep_freed_memory();
    process::umask(Mode::WGRP | Mode::WOTH);
    process::setrlimit(Resource::Nofile, OPEN_FILES)?;
    bound_capabilities()?;
    spawn::take_over_signals()
}

/// A program that root runs gets the bounding and inheritable sets, whatever its parent had. This
/// process runs none itself, so it keeps what it needs to mount.
fn bound_capabilities() -> io::Result<()> {
    let held = thread::capabilities(None)?;
    for capability in held.permitted.difference(CAPABILITIES) {
        thread::remove_capability_from_bounding_set(capability)?;
    }
    Ok(thread::set_capabilities(None, CapabilitySets { inheritable: Set::empty(), ..held })?)
}
