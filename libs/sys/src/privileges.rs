//! Gives up root. The calls act on one thread, so they come before there is a second.

use std::io;

use rustix::{
    io::Errno,
    process::{self, DumpableBehavior, Gid, Resource, Rlimit, Uid},
    thread::{self, CapabilitySet, CapabilitySets},
};

pub const NOBODY: u32 = 65534;
const DESCRIPTORS: u64 = 1 << 18;

/// Asks for as many descriptors as there is use for, and says how many may be open.
pub fn raise_descriptor_limit() -> io::Result<u64> {
    let set = |limit| {
        let both = Rlimit { current: Some(limit), maximum: Some(limit) };
        process::setrlimit(Resource::Nofile, both).map(|()| limit)
    };
    let hard = process::getrlimit(Resource::Nofile).maximum;
    Ok(set(DESCRIPTORS).or_else(|_| set(hard.unwrap_or(DESCRIPTORS)))?)
}

/// Becomes the user and group `id`, with no capabilities and no way back.
pub fn give_up(id: u32) -> io::Result<()> {
    give_up_all_but(id, CapabilitySet::empty())
}

/// The same, but filesystems still take it for root. Capabilities alone would not do: a FUSE driver is
/// told a caller's user and nothing else.
pub fn give_up_all_but_files(id: u32) -> io::Result<()> {
    let over_files = CapabilitySet::CHOWN
        | CapabilitySet::DAC_OVERRIDE
        | CapabilitySet::FOWNER
        | CapabilitySet::FSETID;
    give_up_all_but(id, over_files)
}

fn give_up_all_but(id: u32, kept: CapabilitySet) -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    if process::geteuid().is_root() {
        bound(CapabilitySet::empty())?;
        thread::set_keep_capabilities(!kept.is_empty())?;
        let (user, group) = (Uid::from_raw(id), Gid::from_raw(id));
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(group, group, group)?;
        thread::set_thread_res_uid(user, user, user)?;
        if !kept.is_empty() {
            keep(kept | CapabilitySet::SETUID)?;
            // SAFETY: it takes no pointer. With that capability it cannot fail.
            unsafe { libc::setfsuid(0) };
        }
    }
    keep(kept)?;
    // Last, since a change of user resets it. Others who run as that user now cannot read our memory.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(process::chdir("/")?)
}

fn keep(kept: CapabilitySet) -> io::Result<()> {
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    Ok(thread::set_capabilities(None, sets)?)
}

/// No program that this thread starts gets any capability but those that are `kept`.
pub fn bound(kept: CapabilitySet) -> io::Result<()> {
    let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in all.filter(|&capability| !kept.contains(capability)) {
        match thread::remove_capability_from_bounding_set(capability) {
            // The kernel knows of no more.
            Err(Errno::INVAL) => break,
            result => result?,
        }
    }
    Ok(())
}
