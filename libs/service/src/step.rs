//! Failpoints between the steps of an operation. Only a debug build has them.
//!
//! `BERTH_FAILPOINTS` names a directory. Each step that is passed adds `SERVICE.STEP` to its file
//! `seen`. A file with that name is obeyed once: `kill` ends the process, and all else fails the step.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    sync::OnceLock,
};

use berth_api::{Fault, Reason};
use rustix::process::{Signal, getpid, kill_process};

static CONTROL: OnceLock<(String, PathBuf)> = OnceLock::new();

pub(crate) fn enable(service: &str) {
    if let Some(directory) = std::env::var_os("BERTH_FAILPOINTS").filter(|_| cfg!(debug_assertions))
    {
        CONTROL.get_or_init(|| (service.into(), directory.into()));
    }
}

/// Marks a place where a crash or an outage must do no harm.
pub fn step(name: impl std::fmt::Display) -> Result<(), Fault> {
    let Some((service, directory)) = CONTROL.get() else { return Ok(()) };
    let name = format!("{service}.{name}");
    let seen = File::options().create(true).append(true).open(directory.join("seen"));
    seen.and_then(|mut seen| seen.write_all(format!("{name}\n").as_bytes())).ok();

    let order = directory.join(&name);
    // Of two that read the order, only one can remove it.
    match fs::read_to_string(&order).and_then(|text| fs::remove_file(&order).map(|()| text)) {
        Ok(text) => {
            if text.trim() == "kill" {
                kill_process(getpid(), Signal::KILL).ok();
            }
            Err(Reason::Unavailable.because(format!("the failpoint {name} was set")))
        }
        Err(_) => Ok(()),
    }
}
