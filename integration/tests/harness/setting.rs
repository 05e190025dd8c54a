//! What the suite runs under. `scripts/test-firecracker` sets these variables.

use std::{env, sync::LazyLock, time::Duration};

use berth_api::common::v1::Runtime;

/// That of every sandbox that names none. Meshes inherit the variable.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    env::var("BERTH_DEFAULT_RUNTIME").map_or(Runtime::Gvisor, |name| name.parse().unwrap())
});

/// The machine is emulated, so all is slow, and it is thrown away afterwards.
pub static EMULATED: LazyLock<bool> =
    LazyLock::new(|| env::var_os("BERTH_TEST_EMULATED").is_some());

pub fn in_microvms() -> bool {
    *RUNTIME == Runtime::Firecracker
}

/// How long anything that should happen is waited for.
pub fn patience() -> Duration {
    Duration::from_secs(if *EMULATED { 240 } else { 60 })
}

/// How long to wait before looking again. In emulation, looking takes much of the one processor.
pub async fn rest() {
    tokio::time::sleep(Duration::from_millis(if *EMULATED { 200 } else { 20 })).await;
}

/// The files of saved memory that have the kernel's state, and the pages.
pub fn image_files() -> [&'static str; 2] {
    if in_microvms() { ["state", "memory"] } else { ["checkpoint.img", "pages.img"] }
}
