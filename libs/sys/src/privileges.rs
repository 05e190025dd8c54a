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
    thread::set_no_new_privs(true)?;
    if process::geteuid().is_root() {
        for bit in 0..u64::BITS {
            let capability = CapabilitySet::from_bits_retain(1 << bit);
            match thread::remove_capability_from_bounding_set(capability) {
                // The kernel knows of no more.
                Err(Errno::INVAL) => break,
                result => result?,
            }
        }
        let (user, group) = (Uid::from_raw(id), Gid::from_raw(id));
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(group, group, group)?;
        thread::set_thread_res_uid(user, user, user)?;
    }
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    thread::set_capabilities(None, sets)?;
    // Last, since a change of user resets it. Others who run as that user now cannot read our memory.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(process::chdir("/")?)
}
