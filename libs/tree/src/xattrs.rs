//! Extended attributes on disk.

use std::{fs::File, path::PathBuf};

use rustix::{
    fs::{self, XattrFlags},
    io::Errno,
};

use crate::{Error, Result, inode::Xattrs};

/// The most for one inode, names and values together.
const XATTR_BYTES: usize = 256 << 10;
/// The most that Linux gives for one value, or for the list of names.
const CALL_BYTES: usize = 64 << 10;

pub enum Holder<'a> {
    Open(&'a File),
    /// A symlink, FIFO, socket or device, which cannot or must not be opened. The directories on
    /// the way were each just opened as such, and the last name is not followed.
    Path(PathBuf),
}

/// Properties of the host's filesystem, and the host's labels, are not a guest's to set.
fn is_kept(name: &[u8]) -> bool {
    !name.starts_with(b"btrfs.") && name != b"security.selinux"
}

impl Holder<'_> {
    pub fn read(&self) -> Result<Xattrs> {
        let (mut xattrs, mut bytes) = (Vec::new(), 0);
        for name in self.names()? {
            let value = filled(|buffer| match self {
                Self::Open(file) => fs::fgetxattr(file, &name[..], buffer),
                Self::Path(path) => fs::lgetxattr(path, &name[..], buffer),
            })?;
            bytes += name.len() + value.len();
            if bytes > XATTR_BYTES {
                let problem = format!("it has over {XATTR_BYTES} bytes of extended attributes");
                return Err(Error::Limit(problem));
            }
            xattrs.push((name, value));
        }
        xattrs.sort_unstable();
        Ok(xattrs)
    }

    pub fn write(&self, xattrs: &Xattrs) -> Result<()> {
        for (name, value) in xattrs.iter().filter(|(name, _)| is_kept(name)) {
            match self {
                Self::Open(file) => fs::fsetxattr(file, &name[..], value, XattrFlags::empty()),
                Self::Path(path) => fs::lsetxattr(path, &name[..], value, XattrFlags::empty()),
            }?;
        }
        Ok(())
    }

    pub fn clear(&self) -> Result<()> {
        for name in self.names()? {
            match self {
                Self::Open(file) => fs::fremovexattr(file, &name[..]),
                Self::Path(path) => fs::lremovexattr(path, &name[..]),
            }?;
        }
        Ok(())
    }

    fn names(&self) -> Result<Vec<Vec<u8>>> {
        let list = match filled(|buffer| match self {
            Self::Open(file) => fs::flistxattr(file, buffer),
            Self::Path(path) => fs::llistxattr(path, buffer),
        }) {
            Err(Errno::NOTSUP | Errno::NAMETOOLONG) => return Ok(Vec::new()),
            Err(Errno::TOOBIG) => {
                return Err(Error::Limit("it has too many extended attributes to list".into()));
            }
            list => list?,
        };
        let names = list.split(|byte| *byte == 0).filter(|name| !name.is_empty() && is_kept(name));
        Ok(names.map(<[u8]>::to_vec).collect())
    }
}

/// The kernel allocates as much as it is offered, so the first offer is small.
fn filled(call: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    let attempt = |buffer: &mut [u8]| call(buffer).map(|length| buffer[..length].to_vec());
    match attempt(&mut [0; 256]) {
        Err(Errno::RANGE) => attempt(&mut vec![0; CALL_BYTES]),
        result => result,
    }
}
