//! Process 1 of a sandbox: processes, terminals and files.
//!
//! One thread serves every call and moves all output. Whatever may wait on a filesystem of the
//! sandbox runs on another, so a slow mount holds up only the calls that touch it. The binary is
//! static, and uses no program, library or name service of the image.

mod files;
mod grpc;
mod init;
mod output;
mod page;
mod process;
mod requests;
mod root;
mod sandbox;
mod task;
mod transport;
mod user;

use std::error::Error;

use berth_sys::spawn;

use crate::{grpc::Agent, process::Reaper};

fn main() -> Result<(), Box<dyn Error>> {
    if std::process::id() != 1 {
        return Err("berth-guest-agent runs only as process 1 of a sandbox".into());
    }
    let child_signals = init::become_init()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(task::THREADS)
        // A thread stops once it has been idle for a while, which tells that a burst is over.
        .on_thread_stop(spawn::release_freed_memory)
        .build()?;
    runtime.block_on(async {
        let reaper = Reaper::start(child_signals)?;
        Ok(grpc::serve(Agent::new(reaper), transport::connections()?).await?)
    })
}
