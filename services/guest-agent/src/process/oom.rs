//! Telling that a command was killed for want of memory, where the guest's own kernel does that.

use std::{fs::File, io, sync::OnceLock};

static STATISTICS: OnceLock<File> = OnceLock::new();

pub fn count_oom_kills() -> io::Result<()> {
    File::open("/proc/vmstat").map(|file| _ = STATISTICS.set(file))
}

/// How many processes the kernel has killed so far. `None` unless they are counted.
pub fn kills() -> Option<u64> {
    let mut bytes = Vec::new();
    berth_sys::read::append_at(STATISTICS.get()?, 0, 16 << 10, &mut bytes).ok()?;
    let mut lines = str::from_utf8(&bytes).ok()?.lines();
    lines.find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}
