//! A host's part in sessions. The volume service decides everything; here its gate is put in force, and
//! words are carried between it and the guest.

mod command;
mod errands;
mod gate;
mod mirror;

use std::sync::Arc;

use tokio::sync::Notify;

pub use self::{gate::Gates, mirror::EVENTS};
use crate::{host::Host, sandbox::Run};

impl Host {
    /// Serves a run's `berth` command. From its first use, or the volume's first session, the run also
    /// has its log as a file.
    pub fn attend(&self, run: &Arc<Run>) {
        let (host, run) = (self.clone(), run.clone());
        self.tasks.spawn(async move {
            let used = Notify::new();
            let mirror = async {
                tokio::select! {
                    () = used.notified() => {}
                    () = run.bounds.gated() => {}
                }
                host.mirror_log(&run).await;
            };
            tokio::select! {
                () = run.gone() => {}
                _ = async { tokio::join!(host.run_errands(&run, &used), mirror) } => {}
            }
        });
    }
}
