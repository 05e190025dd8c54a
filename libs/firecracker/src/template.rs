//! What is slow to make and has nothing of any tenant's: a guest that has just booted, for each size of
//! machine, and an empty disk of each size. They are made when first needed, and cloned.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use berth_runtime::{AGENT, Error, Instance, Kind, Limits, Result, Sources};
use berth_vsock::AGENT_PORT;
use moka::{policy::EvictionPolicy, sync::Cache};
use tempfile::TempDir;

use crate::{
    Firecracker,
    api::{Call, INITRAMFS, KERNEL},
    disks::{DRIVES, Format, clone_file},
    jail::Jail,
    kernel, machine, memory, on_host,
};

const KEPT: u64 = 32;
const DISK: &str = "disk";

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Booted((u32, u64)),
    Blank(Format),
}

pub struct Templates {
    directory: PathBuf,
    made: Cache<Key, Arc<TempDir>>,
}

impl Templates {
    /// Those of an earlier agent may be of another kernel, VMM or guest agent.
    pub fn open(directory: PathBuf) -> io::Result<Self> {
        if directory.try_exists()? {
            fs::remove_dir_all(&directory)?;
        }
        fs::create_dir(&directory)?;
        let made =
            Cache::builder().max_capacity(KEPT).eviction_policy(EvictionPolicy::lru()).build();
        Ok(Self { directory, made })
    }

    fn get(&self, key: Key, fill: impl FnOnce(&Path) -> Result<()>) -> Result<Arc<TempDir>> {
        let make = || {
            let template = TempDir::new_in(&self.directory)?;
            fill(template.path()).map(|()| Arc::new(template))
        };
        // All who waited share the error, so each gets a copy.
        self.made.try_get_with(key, make).map_err(|error| match &*error {
            Error::Io(cause) if cause.kind() == io::ErrorKind::StorageFull => {
                Error::Io(cause.kind().into())
            }
            _ => Error::Refused(error.to_string()),
        })
    }
}

impl Firecracker {
    /// Makes `file` an empty disk.
    pub(crate) fn blank(&self, format: Format, file: &Path) -> Result<()> {
        let template =
            self.templates.get(Key::Blank(format), |into| format.make(&into.join(DISK)))?;
        Ok(clone_file(&template.path().join(DISK), file)?)
    }

    /// A saved guest whose agent waits to be told which sandbox it is.
    pub(crate) fn booted(&self, sources: &Sources, limits: Limits) -> Result<Arc<TempDir>> {
        self.templates.get(Key::Booted(machine(limits)), |into| {
            let instance = Instance::new(&self.data_dir, Kind::Firecracker);
            let booted = self.boot(&instance, &sources.agent.join(AGENT), limits, into);
            booted.and(instance.destroy().map_err(Into::into))
        })
    }

    fn boot(&self, instance: &Instance, agent: &Path, limits: Limits, into: &Path) -> Result<()> {
        let (jail, (vcpus, memory_mib), guest) =
            (Jail(instance), machine(limits), &self.programs.kernel);
        let initramfs = instance.directory.join(INITRAMFS);
        fs::create_dir_all(&instance.directory)?;
        fs::write(
            &initramfs,
            [guest.modules()?, kernel::initramfs([("init".into(), fs::read(agent)?)])?].concat(),
        )?;
        instance.cgroup.limit(&on_host(Limits { cpus: vcpus.into(), ..limits }))?;
        jail.start_trusted(&self.programs, &berth_network::with_tap(None, jail.user())?)?;
        jail.show(&[(KERNEL, guest.image()), (INITRAMFS, initramfs)], false)?;
        let first = [Call::Machine { vcpus, memory_mib }, Call::BootSource];
        let drives = DRIVES.iter().map(Call::AddDrive);
        for call in
            first.into_iter().chain(drives).chain([Call::AddNetwork, Call::AddVsock, Call::Start])
        {
            jail.call(call)?;
        }
        jail.dial(AGENT_PORT)?;
        memory::save_template(instance, into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_that_finds_no_room_says_so() {
        let pool = tempfile::tempdir().unwrap();
        let templates = Templates::open(pool.path().join("templates")).unwrap();
        let full = io::ErrorKind::StorageFull;
        let made = templates.get(Key::Booted((1, 128)), |_| Err(Error::Io(full.into())));
        assert!(matches!(made, Err(Error::Io(error)) if error.kind() == full));
    }
}
