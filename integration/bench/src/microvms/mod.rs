//! The benchmarks of `--runtime firecracker`.

mod bare;
pub mod counts;
pub mod times;

/// /dev is a tmpfs with no size of its own, so this is in the guest's memory and nowhere else.
const BALLAST: &str = "/dev/ballast";
const BALLAST_MIB: u64 = 512;

/// A script that fills that much memory with random bytes.
fn fill(mib: u64) -> String {
    format!("dd if=/dev/urandom of={BALLAST} bs=1M count={mib} iflag=fullblock status=none")
}
