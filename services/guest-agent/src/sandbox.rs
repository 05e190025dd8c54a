//! All that exists once the guest knows which sandbox it is.

use std::{io, path::Path, sync::Arc};

use berth_api::common::v1::Machine;

use crate::{
    files::Files,
    output::Spool,
    process::{Cgroups, Environment, Launcher, Processes, Reaper},
    requests::Requests,
    root::{self, doing},
    transport::HOST_DIRECTORY,
};

const SPOOL: &str = "/spool";
const DEFAULT_MAX_PROCESSES: u32 = 1024;

pub struct Sandbox {
    pub processes: Processes,
    pub files: Files,
    pub requests: Requests,
}

impl Sandbox {
    /// Enters the sandbox's root. This cannot be undone, or tried a second time.
    pub fn boot(hostname: &str, machine: Machine, reaper: Arc<Reaper>) -> io::Result<Self> {
        let image = machine.image_config.unwrap_or_default();
        let limit = machine.resources.map(|resources| resources.max_processes);
        let limit = limit.filter(|&limit| limit > 0).unwrap_or(DEFAULT_MAX_PROCESSES);

        let spool = Spool::open(Path::new(SPOOL)).map_err(doing("open", SPOOL))?;
        let cgroups = Cgroups::create(limit).map_err(doing("make", "the cgroups"))?;
        root::enter()?;
        std::env::set_current_dir(HOST_DIRECTORY)?;
        root::furnish(hostname, &image.user)?;

        let environment = Environment::new(hostname, &image.env, machine.env);
        let launcher = Launcher::new(image.user.clone(), environment, cgroups, reaper)?;
        Ok(Self {
            processes: Processes::new(launcher, spool),
            files: Files::new(image.user),
            requests: Requests::default(),
        })
    }
}
