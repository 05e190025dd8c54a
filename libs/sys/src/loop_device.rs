//! Loop devices, as `linux/loop.h` defines them.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::ioctl;

const CTL_GET_FREE: libc::Ioctl = 0x4C82;
const CONFIGURE: libc::Ioctl = 0x4C0A;
const AUTOCLEAR: u32 = 4;
const DIRECT_IO: u32 = 16;
const LOOP_MAJOR: u32 = 7;

/// `struct loop_config`, with the fields that stay zero as padding.
#[repr(C, align(8))]
struct Config {
    fd: u32,
    block_size: u32,
    before_flags: [u32; 13],
    flags: u32,
    after_flags: [u64; 30],
}

const _: () = assert!(size_of::<Config>() == 304);

/// A loop device that frees itself once it is neither held here nor mounted.
pub struct LoopDevice {
    path: PathBuf,
    _open: File,
}

impl LoopDevice {
    /// Shows `backing` as a block device, with direct I/O so that nothing is cached twice.
    pub fn attach(backing: &File) -> io::Result<Self> {
        let control = File::open("/dev/loop-control")?;
        loop {
            // SAFETY: this request takes no argument.
            let number = unsafe { ioctl(&control, CTL_GET_FREE, std::ptr::null_mut::<()>()) }?;
            let path = PathBuf::from(format!("/dev/loop{number}"));
            if !path.exists() {
                // A container's /dev does not follow the kernel's devices.
                let device = makedev(LOOP_MAJOR, number);
                mknodat(CWD, &path, FileType::BlockDevice, Mode::RUSR | Mode::WUSR, device)?;
            }
            let device = File::options().read(true).write(true).open(&path)?;
            let mut config = Config {
                fd: backing.as_raw_fd().cast_unsigned(),
                block_size: 4096,
                before_flags: [0; _],
                flags: AUTOCLEAR | DIRECT_IO,
                after_flags: [0; _],
            };
            // SAFETY: `Config` has the layout of `loop_config`, and holds no pointer.
            match unsafe { ioctl(&device, CONFIGURE, &raw mut config) } {
                // Another process took this one first.
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
                result => return result.map(|_| Self { path, _open: device }),
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}
