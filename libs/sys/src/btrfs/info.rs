//! What btrfs records of a subvolume.

use std::{fs::File, io};

use libc::{_IOR, Ioctl};

use super::MAGIC;
use crate::ioctl;

const SUBVOL_INFO: Ioctl = _IOR::<Arguments>(MAGIC, 60);

/// `btrfs_ioctl_get_subvol_info_args`.
#[repr(C)]
struct Arguments {
    head: [u64; 37],
    uuid: [u8; 16],
    parent_uuid: [u8; 16],
    received_uuid: [u8; 16],
    ctransid: u64,
    otransid: u64,
    rest: [u64; 18],
}

const _: () = assert!(size_of::<Arguments>() == 504);

#[derive(Clone, Copy, Debug)]
pub struct Info {
    pub uuid: [u8; 16],
    /// What it is a snapshot of.
    pub parent: Option<[u8; 16]>,
    /// The transaction that made it. A snapshot has all that this one and earlier ones did.
    pub created: u64,
    /// The last committed transaction to change it, or its parent before it.
    pub changed: u64,
}

/// Of the subvolume that holds `file`.
pub fn subvolume_info(file: &File) -> io::Result<Info> {
    let mut info = Arguments {
        head: [0; _],
        uuid: [0; _],
        parent_uuid: [0; _],
        received_uuid: [0; _],
        ctransid: 0,
        otransid: 0,
        rest: [0; _],
    };
    // SAFETY: the request takes `Arguments`.
    unsafe { ioctl(file, SUBVOL_INFO, &raw mut info) }?;
    let parent = Some(info.parent_uuid).filter(|uuid| *uuid != [0; 16]);
    Ok(Info { uuid: info.uuid, parent, created: info.otransid, changed: info.ctransid })
}
