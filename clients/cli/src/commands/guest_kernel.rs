use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;

use crate::context::Context;

#[derive(Args)]
pub struct GuestKernel {
    /// Gets `vmlinux` and `modules.cpio`; give it to hosts as BERTH_GUEST_KERNEL
    dir: PathBuf,
    /// A kernel's .deb, or a directory with its boot/ and lib/modules/ [default: apt's newest cloud kernel]
    #[arg(long, value_name = "PATH")]
    from: Option<PathBuf>,
}

impl GuestKernel {
    pub fn run(self, context: &Context) -> Result<()> {
        let prepared = berth_firecracker::GuestKernel(self.dir).prepare(self.from.as_deref());
        let source = self.from.map_or("apt".into(), |from| from.display().to_string());
        let release = prepared.with_context(|| format!("cannot prepare a kernel from {source}"))?;
        context.out.done("prepared guest kernel", &release)
    }
}
