//! What a kernel that was saved has to be told: the time, and new random bytes.

use std::{fs::File, io, ptr, time::Duration};

use crate::ioctl;

const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;
const RNDRESEEDCRNG: libc::Ioctl = 0x5207;

#[repr(C)]
struct Seed {
    bits: i32,
    length: i32,
    bytes: [u8; 32],
}

/// Makes all that `device`, which is /dev/urandom, and `getrandom` give from now on depend on `bytes`.
pub fn reseed(device: &File, bytes: [u8; 32]) -> io::Result<()> {
    let mut seed = Seed { bits: 256, length: 32, bytes };
    // SAFETY: this is a `rand_pool_info` with as many bytes as it says, and the second takes nothing.
    unsafe {
        ioctl(device, RNDADDENTROPY, &raw mut seed)?;
        ioctl(device, RNDRESEEDCRNG, ptr::null_mut::<()>()).map(drop)
    }
}

pub fn set_clock(since_1970: Duration) -> io::Result<()> {
    let time = libc::timespec {
        tv_sec: since_1970.as_secs() as _,
        tv_nsec: since_1970.subsec_nanos().into(),
    };
    // SAFETY: the kernel only reads the time.
    match unsafe { libc::clock_settime(libc::CLOCK_REALTIME, &time) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
