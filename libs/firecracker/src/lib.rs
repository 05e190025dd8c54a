//! Runs sandboxes in Firecracker microVMs. An instance is two processes in one cgroup, the VMM in its
//! jail and the file server, and ends with either. Its directory has:
//!
//! ```text
//! jail/, vm         the jailer's tree, and a link to the VMM's root in it
//! work              a link to its files in the pool: its scratch disks, and its memory as last saved
//! writing           a mark, while that memory may lack pages that the VMM no longer counts as changed
//! ```

mod api;
mod disks;
mod files;
mod jail;
mod kernel;
mod memory;
mod options;
mod template;
mod version;

use std::{
    fs::{self, File},
    io,
    os::{fd::OwnedFd, unix::fs::symlink},
    path::{Path, PathBuf},
};

use berth_network::Network;
use berth_runtime::{
    Disks, Engine, Error, Instance, Limits, Line, OpenFiles, PANIC_LOG, Process, Result, Runtime,
    Shape, Sources, Stage,
};
use berth_sys::mount::detached_read_only;
use rustix::fs::{IFlags, ioctl_setflags};

use self::{
    api::Call,
    disks::{DRIVES, Format},
    jail::Jail,
    template::Templates,
};
pub use self::{
    files::round_trips,
    kernel::{ARGUMENTS as KERNEL_ARGUMENTS, GuestKernel, initramfs},
    options::{Options, Programs},
};

/// The version of the guest's devices and mounts.
const LAYOUT: u32 = 1;
const MIB: u64 = 1 << 20;
const MOST_VCPUS: u32 = 32;
/// A file takes more than this of the memory of a guest that knows it.
const BYTES_FOR_A_NAME: u64 = 512;

pub struct Firecracker {
    programs: Programs,
    engine: Engine,
    data_dir: PathBuf,
    templates: Templates,
}

impl Firecracker {
    /// `templates` is a directory in the pool, and is emptied.
    pub fn open(programs: Programs, data_dir: &Path, templates: PathBuf) -> Result<Self> {
        let engine = version::engine(&programs.firecracker, &programs.jailer)?;
        let lacking = |error| Error::Refused(format!("Firecracker needs {error}"));
        programs.kernel.check().and_then(|()| check_devices()).map_err(lacking)?;
        Ok(Self {
            programs,
            engine,
            data_dir: data_dir.into(),
            templates: Templates::open(templates)?,
        })
    }
}

/// Opens neither.
fn check_devices() -> Result<(), String> {
    let missing = ["/dev/kvm", "/dev/net/tun"].into_iter().find(|it| !Path::new(it).exists());
    missing.map_or(Ok(()), |device| Err(format!("{device}, which is missing")))
}

/// The guest's processors, and its memory in MiB.
pub fn machine(limits: Limits) -> (u32, u64) {
    ((limits.cpus.ceil() as u32).clamp(1, MOST_VCPUS), limits.memory_bytes / MIB)
}

/// The guest has all of its memory. The rest is for the VMM, the file server and their caches.
fn on_host(limits: Limits) -> berth_cgroup::Limits {
    let memory_bytes = limits.memory_bytes + limits.memory_bytes / 4 + 128 * MIB;
    berth_cgroup::Limits { cpus: limits.cpus, memory_bytes, tasks: 256 }
}

fn work(instance: &Instance) -> PathBuf {
    instance.directory.join("work")
}

impl Runtime for Firecracker {
    fn engine(&self) -> &Engine {
        &self.engine
    }

    fn layout(&self) -> u32 {
        LAYOUT
    }

    fn disks(&self) -> Option<&dyn Disks> {
        Some(self)
    }

    fn line(&self, instance: &Instance) -> Line {
        Line::Vsock(Jail(instance).vsock())
    }

    fn create(
        &self,
        instance: &Instance,
        sources: &Sources,
        shape: &Shape,
        stage: Stage,
        network: Option<Network>,
    ) -> Result<Process> {
        let (limits, jail, work) = (shape.limits, Jail(instance), sources.scratch.join("vm"));
        let template =
            (stage == Stage::Booted).then(|| self.booted(sources, limits)).transpose()?;
        // Its files are cloned, which those that are overwritten in place cannot be.
        fs::create_dir(&work)?;
        ioctl_setflags(File::open(&work)?, IFlags::empty()).map_err(io::Error::from)?;
        network.iter().try_for_each(|network| instance.keep_gate(network))?;
        let network = berth_network::with_tap(network, jail.user())?;
        instance.cgroup.limit(&on_host(limits))?;
        let (console, serial) = io::pipe()?;
        let most_names = (limits.memory_bytes / BYTES_FOR_A_NAME).try_into().unwrap_or(u32::MAX);
        files::start(instance, &self.programs.file_server, &network, console, most_names)?;
        files::show_contract(instance, detached_read_only(&instance.contract())?)?;
        let process = jail.start(&self.programs, &network, serial.into())?;
        if let Some(template) = template {
            for (name, format) in Format::scratch(limits) {
                self.blank(format, &work.join(name))?;
            }
            memory::start_from(instance, template.path(), &work)?;
        }
        Ok(process)
    }

    fn attach(
        &self,
        instance: &Instance,
        root: &Path,
        workspace: OwnedFd,
        scratch: &Path,
    ) -> Result<()> {
        let jail = Jail(instance);
        symlink(scratch.join("vm"), work(instance))?;
        files::show_workspace(instance, workspace)?;
        disks::show_root(&jail, root)?;
        // One that is to load memory has no guest yet, and gets its other disks with that.
        if jail.vsock().exists() {
            disks::show_scratch(&jail, &work(instance))?;
            DRIVES.iter().try_for_each(|drive| jail.call(Call::Reopen(drive)).map(drop))?;
            files::connect(instance)?;
        }
        Ok(())
    }

    fn attach_data(&self, instance: &Instance, name: &str, mount: OwnedFd) -> Result<()> {
        files::show_data(instance, name, mount)
    }

    fn save(&self, instance: &Instance, image: &Path) -> Result<()> {
        memory::save(instance, image)
    }

    fn measure(&self, image: &Path) -> io::Result<u64> {
        memory::size(image)
    }

    fn resume(&self, instance: &Instance) -> Result<()> {
        memory::resume(instance)
    }

    fn load(&self, instance: &Instance, image: &Path) -> Result<()> {
        memory::load(instance, image)
    }

    fn open_files(&self, instance: &Instance) -> Result<OpenFiles> {
        files::open(instance)
    }

    fn last_words(&self, instance: &Instance) -> Option<String> {
        jail::last_words(instance)
    }
}

fn open_log(instance: &Instance) -> io::Result<File> {
    File::options().create(true).append(true).open(instance.directory.join(PANIC_LOG))
}
