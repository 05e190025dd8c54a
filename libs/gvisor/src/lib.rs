//! Runs sandboxes under gVisor. An instance's directory has its bundle and runsc's state.

mod gofer;
mod layout;
mod memory;
mod network;
mod repair;
mod runsc;
mod spec;
mod version;

use std::{
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::Command,
};

use berth_network::Network;
use berth_runtime::{
    Disks, Engine, Error, Instance, Line, OpenFiles, PID, Process, Result, Runtime, Shape, Sources,
    Stage,
};
use berth_sys::{command, mount::detached, namespace};

use self::gofer::Gofer;
pub use self::{
    spec::{FLAGS, resources},
    version::engine,
};

/// The socket that the guest agent dials, in the contract directory.
const HOST_SOCKET: &str = ".host.sock";

pub struct Gvisor {
    runsc: PathBuf,
    engine: Engine,
}

impl Gvisor {
    pub fn open(runsc: &Path) -> Result<Self> {
        let engine = engine(runsc)?;
        // Given a bare name and an environment of its own, `Command` would fork this whole process.
        Ok(Self { engine, runsc: which::which(runsc).map_err(io::Error::other)? })
    }

    fn runsc(&self, instance: &Instance) -> Command {
        let mut command = runsc::command(&self.runsc, &instance.directory);
        if instance.has_network() {
            // The last of two flags counts.
            command.arg("--network=sandbox");
        }
        command
    }
}

impl Runtime for Gvisor {
    fn engine(&self) -> &Engine {
        &self.engine
    }

    fn layout(&self) -> u32 {
        layout::VERSION
    }

    fn disks(&self) -> Option<&dyn Disks> {
        None
    }

    /// A socket that the guest listened on could not be part of its saved memory.
    fn line(&self, instance: &Instance) -> Line {
        Line::Guest(instance.contract().join(HOST_SOCKET))
    }

    fn create(
        &self,
        instance: &Instance,
        sources: &Sources,
        shape: &Shape,
        stage: Stage,
        network: Option<Network>,
    ) -> Result<Process> {
        network.iter().try_for_each(|network| instance.keep_gate(network))?;
        let spec = spec::oci(instance, sources, shape.limits, network.is_some())?;
        fs::write(instance.directory.join("config.json"), spec.to_string())?;
        let mut create = self.runsc(instance);
        match stage {
            Stage::Created => create.arg("create"),
            Stage::Booted => create.args(["run", "--detach"]),
        };
        // Left to itself, it could make a sandbox after the next agent has cleared up.
        command::end_with_this_thread(create.args([&format!("--pid-file={PID}"), instance.name()]));
        namespace::with_private_mounts(|| {
            layout::mount(&sources.agent, &instance.contract())?;
            match &network {
                Some(network) => network::finish_in(network.guest(), &mut create),
                None => Ok(runsc::finish(&mut create)),
            }
        })??;
        instance.process()?.ok_or_else(|| Error::Refused("the sandbox ended as it began".into()))
    }

    fn attach(&self, instance: &Instance, root: &Path, workspace: OwnedFd, _: &Path) -> Result<()> {
        Ok(Gofer::find(instance)?.mount(&[(detached(root)?, "root"), (workspace, "workspace")])?)
    }

    fn attach_data(&self, instance: &Instance, name: &str, mount: OwnedFd) -> Result<()> {
        fs::create_dir_all(instance.contract().join("data").join(name))?;
        let (gofer, at) = (Gofer::find(instance)?, format!("run/berth/data/{name}"));
        gofer.unmount(&at)?;
        Ok(gofer.mount(&[(mount, &at)])?)
    }

    fn save(&self, instance: &Instance, image: &Path) -> Result<()> {
        runsc::finish(self.runsc(instance).args(["pause", instance.name()]))?;
        // Without `--leave-running`, a save that fails ends the sandbox too.
        let mut save = self.runsc(instance);
        save.args(["checkpoint", "--leave-running", "--compression=none", "--image-path"]);
        let saved = runsc::finish(save.arg(image).arg(instance.name()));
        saved.map_err(|failure| memory::explain(failure, image))
    }

    fn finish_image(&self, image: &Path) {
        if let Err(error) = repair::repair(image, &self.engine.version) {
            tracing::warn!(%error, "this runsc may revive closed epoll entries; upgrade it");
        }
    }

    fn measure(&self, image: &Path) -> io::Result<u64> {
        memory::size(image)
    }

    fn resume(&self, instance: &Instance) -> Result<()> {
        match runsc::finish(self.runsc(instance).args(["resume", instance.name()])) {
            Err(runsc::Failure::Said(why)) if why.ends_with("in state running") => Ok(()),
            resumed => Ok(resumed?),
        }
    }

    /// Files of the root and the volume are opened again by path, with no check of their content.
    fn load(&self, instance: &Instance, image: &Path) -> Result<()> {
        let mut load = self.runsc(instance);
        load.args(["restore", "--detach", "--image-path"]).arg(image).arg(instance.name());
        Ok(network::finish_beside(instance, &mut load)?)
    }

    fn open_files(&self, instance: &Instance) -> Result<OpenFiles> {
        Ok(gofer::open_files(instance))
    }

    fn last_words(&self, instance: &Instance) -> Option<String> {
        instance.panic_log().lines().next().map(String::from)
    }
}
