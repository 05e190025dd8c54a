//! Process 1 of a sandbox: processes, terminals, files and ports.
//!
//! One thread serves every call and moves all output. Whatever may wait on a filesystem of the
//! sandbox runs on another, so a slow mount holds up only the calls that touch it. The binary is
//! static, and uses no program, library or name service of the image.

mod errand;
mod files;
mod grpc;
mod hostname;
mod init;
mod microvm;
mod mounts;
mod output;
mod page;
mod port;
mod process;
mod requests;
mod resolver;
mod root;
mod sandbox;
mod source;
mod task;
mod transport;
mod trust;
mod user;

use std::error::Error;

use berth_sys::heap;

use crate::{
    grpc::Agent,
    microvm::MicroVm,
    process::Reaper,
    sandbox::{Spare, Unbooted},
    transport::{Line, Tether},
};

fn main() -> Result<(), Box<dyn Error>> {
    if errand::is_command() {
        std::process::exit(errand::command());
    } else if std::process::id() != 1 {
        return Err("berth-guest-agent runs only as process 1 of a sandbox".into());
    }
    let (microvm, listener) = MicroVm::start()?.unzip();
    let child_signals = init::become_init()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(task::THREADS)
        // A thread stops once it has been idle for a while, which tells that a burst is over.
        .on_thread_stop(heap::release_freed_memory)
        .build()?;
    source::find_runtime()?;
    runtime.block_on(async {
        let tether = Tether::default();
        let reaper = Reaper::start(child_signals)?;
        let (unbooted, line) = match microvm.zip(listener) {
            Some((microvm, listener)) => {
                (Unbooted::MicroVm(microvm, reaper, tether.clone()), Line::listening(listener)?)
            }
            None => {
                let spare = root::mount_own_proc()
                    .and_then(|()| Spare::prepare(reaper, tether.clone(), None));
                std::env::set_current_dir(transport::HOST_DIRECTORY)?;
                (Unbooted::Spare(spare), Line::Dialled(transport::SOCKET.into()))
            }
        };
        Ok(grpc::serve(Agent::new(unbooted), transport::connections(line, tether)).await?)
    })
}
