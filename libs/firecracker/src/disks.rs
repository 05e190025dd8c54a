//! A guest's block devices, each an ext4 filesystem in a sparse file. The host makes them and copies
//! them, and never mounts or reads one.
//!
//! A root is two: its image, which never changes, and its changes, which the guest lays over that. So
//! later uploads read only what the sandbox has written, and a disk's size is what it may write.

use std::{
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::Path,
    process::{Command, Stdio},
};

use berth_runtime::{Disks, Error, Instance, Limits, Result};
use berth_sys::{bare_root, namespace, privileges};
use rustix::{
    fs::ioctl_ficlone,
    thread::{CapabilitySet, set_no_new_privs},
};
use walkdir::WalkDir;

use crate::{
    Firecracker, MIB, files,
    jail::{Jail, create_for_vmm},
    options,
};

const BLOCK: u64 = 4096;
const INODE_BYTES: u64 = 256;
/// Holds the output of commands.
const SPOOL_BYTES: u64 = 1 << 30;
const MKE2FS: &str = "mke2fs";

#[derive(Debug)]
pub struct Drive {
    pub id: &'static str,
    pub file: &'static str,
    pub writable: bool,
    /// The guest's `fsync` reaches the host's disk.
    pub lasting: bool,
}

/// In the guest's order, from /dev/vda on.
pub static DRIVES: [Drive; 5] = [
    Drive { id: "image", file: "image.v1.ext4", writable: false, lasting: false },
    Drive { id: "changes", file: "changes.v1.ext4", writable: true, lasting: true },
    Drive { id: "scratch", file: "scratch.ext4", writable: true, lasting: false },
    Drive { id: "tmp", file: "tmp.ext4", writable: true, lasting: false },
    Drive { id: "spool", file: "spool.ext4", writable: true, lasting: false },
];

/// Those that are part of saved memory.
pub fn scratch_files() -> [&'static str; 3] {
    [2, 3, 4].map(|place| DRIVES[place].file)
}

/// An empty filesystem with room for some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    pub bytes: u64,
    /// It outlasts its guest, so it has a journal, and keeps room for the guest agent to mount it.
    pub lasting: bool,
}

impl Format {
    pub fn scratch(limits: Limits) -> impl Iterator<Item = (&'static str, Self)> {
        let sizes = [limits.scratch_bytes, limits.scratch_bytes, SPOOL_BYTES];
        scratch_files().into_iter().zip(sizes.map(|bytes| Self { bytes, lasting: false }))
    }

    pub fn make(self, file: &Path) -> Result<()> {
        let inodes = (self.bytes / (16 << 10)).clamp(1024, 1 << 26);
        let journal_mib = if self.lasting { (self.bytes / MIB / 128).clamp(4, 64) } else { 0 };
        // mke2fs gives no journal to a disk of under 8 MiB.
        let usable = self.bytes.max(journal_mib * MIB) + inodes * INODE_BYTES + journal_mib * MIB;
        // ext4 keeps 2% for itself, up to 16 MiB.
        create_for_vmm(file)?
            .set_len(usable + (usable / 50).min(16 * MIB) + usable / 4096 + MIB / 4)?;
        let mut mke2fs = mke2fs(&options::find(MKE2FS.as_ref())?, inodes);
        match self.lasting {
            true => mke2fs.args([
                "-O",
                "has_journal",
                "-J",
                &format!("size={journal_mib}"),
                "-m",
                "0.5",
            ]),
            false => mke2fs.args(["-m", "0"]),
        };
        finish(mke2fs.arg(file))
    }
}

impl Disks for Firecracker {
    fn convert(&self, image: &Path, disk: &Path) -> Result<()> {
        convert(image, disk)
    }

    fn doubt_workspace(&self, instance: &Instance) -> Result<()> {
        files::doubt(instance)
    }

    fn make_writable(&self, root: &Path, bytes: u64) -> Result<()> {
        let (changes, partial) = (root.join(DRIVES[1].file), root.join("partial"));
        if !changes.try_exists()? {
            self.blank(Format { bytes, lasting: true }, &partial)?;
            fs::rename(partial, &changes)?;
            File::open(changes)?.sync_all()?;
        }
        Ok(())
    }
}

/// The tree is a tenant's, so mke2fs gets nothing but it, its own libraries and the file to fill.
fn convert(image: &Path, disk: &Path) -> Result<()> {
    let (mut entries, mut blocks) = (0, 0);
    for entry in WalkDir::new(image) {
        let found = fs::symlink_metadata(entry.map_err(io::Error::from)?.path())?;
        (entries, blocks) = (entries + 1, blocks + 2 + found.size() / BLOCK);
    }
    let (file, program) = (disk.join(DRIVES[0].file), options::find(MKE2FS.as_ref())?);
    // What is left over is never written, and takes no room.
    create_for_vmm(&file)?.set_len(blocks * BLOCK * 5 / 4 + 16 * MIB)?;
    let mut mke2fs = mke2fs(Path::new("/mke2fs"), entries + 1024);
    mke2fs.args(["-m", "0", "-d", "/image", "/disk"]);
    let (root, network) = (tempfile::tempdir()?, namespace::new_network()?);
    let confined = || {
        bare_root::enter(root.path(), |root| {
            bare_root::bind(root, &program, "/mke2fs", false)?;
            bare_root::bind(root, image, "/image", false)?;
            bare_root::bind(root, &file, "/disk", true)
        })?;
        privileges::bound(CapabilitySet::DAC_OVERRIDE)?;
        set_no_new_privs(true)?;
        Ok(finish(&mut mke2fs))
    };
    namespace::in_network(network.as_fd(), || namespace::with_private_mounts(confined))?
}

/// Every feature is named, so that no host's defaults give a disk that some guest cannot mount.
fn mke2fs(program: &Path, inodes: u64) -> Command {
    const FEATURES: &str = "none,64bit,dir_index,dir_nlink,ext_attr,extent,extra_isize,filetype,flex_bg,\
                            huge_file,large_file,metadata_csum,sparse_super2";
    let mut command = Command::new(program);
    command.env_clear().envs([("MKE2FS_CONFIG", "/dev/null"), ("EXT2FS_NO_MTAB_OK", "1")]);
    command.args(["-q", "-F", "-b", &BLOCK.to_string(), "-I", &INODE_BYTES.to_string()]);
    command.args(["-N", &inodes.to_string(), "-O", FEATURES]);
    command
        .args(["-E", "assume_storage_prezeroed=1,nodiscard,num_backup_sb=0,packed_meta_blocks=1"]);
    command
}

fn finish(mke2fs: &mut Command) -> Result<()> {
    let output = mke2fs.stdin(Stdio::null()).stdout(Stdio::null()).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    let full = [
        (io::ErrorKind::QuotaExceeded, "Disk quota exceeded"),
        (io::ErrorKind::StorageFull, "No space left"),
    ];
    match full.into_iter().find(|(_, words)| said.contains(words)) {
        _ if output.status.success() => Ok(()),
        Some((kind, _)) => Err(Error::Io(kind.into())),
        None => {
            Err(Error::Refused(format!("cannot make a disk ({}): {}", output.status, said.trim())))
        }
    }
}

/// Makes `to` a copy that shares all of its blocks, and none of its pages, with `from`.
pub fn clone_file(from: &Path, to: &Path) -> io::Result<()> {
    Ok(ioctl_ficlone(create_for_vmm(to)?, File::open(from)?)?)
}

pub fn show_root(jail: &Jail, root: &Path) -> io::Result<()> {
    DRIVES[..2]
        .iter()
        .try_for_each(|drive| jail.show(&[(drive.file, root.join(drive.file))], drive.writable))
}

pub fn show_scratch(jail: &Jail, work: &Path) -> io::Result<()> {
    jail.show(&scratch_files().map(|file| (file, work.join(file))), true)
}

#[cfg(test)]
mod tests;
