//! Looks for what a host should have removed.
//!
//! Cgroups and processes of all meshes lie side by side, so this records each instance that its
//! own host makes, however briefly that lives.

use std::{
    collections::BTreeSet, fs, mem::MaybeUninit, os::fd::OwnedFd, process::Command, sync::Arc,
};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::{Instance, Mesh, Tenant, eventually_none, instance::processes_whose};

pub struct Leaks {
    mesh: Arc<Mesh>,
    events: OwnedFd,
    made: BTreeSet<Instance>,
    mounts: Vec<String>,
}

impl Leaks {
    /// For a private mesh, before its first sandbox.
    pub fn watch(mesh: &Arc<Mesh>) -> Self {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).unwrap();
        let parent = Instance::parent(&mesh.host_directory());
        inotify::add_watch(&events, parent, WatchFlags::CREATE).unwrap();
        let made = Instance::all(&mesh.host_directory()).into_iter().collect();
        Self { mesh: mesh.clone(), events, made, mounts: mounts(mesh) }
    }

    /// Waits until the host has only spares and the image of `tenant`, who has deleted the rest.
    pub async fn await_none(mut self, tenant: &Tenant) {
        tenant.await_trees(&[("images", 1)]).await;
        eventually_none("leaked", || self.find(tenant)).await;
    }

    fn find(&mut self, tenant: &Tenant) -> Vec<String> {
        self.catch_up();
        let (spares, ended): (Vec<_>, Vec<_>) =
            self.made.iter().partition(|instance| instance.spare().is_some());
        let of_a_spare = |text: &String| spares.iter().any(|spare| text.contains(spare.uid()));

        let mut found = Vec::new();
        for instance in ended.into_iter().filter(|instance| instance.exists()) {
            let (cgroups, processes) = (instance.cgroups(), instance.processes());
            found.push(format!(
                "{instance:?}, with cgroups {cgroups:?} and processes {processes:?}"
            ));
        }
        let mounts = mounts(&self.mesh).into_iter().filter(|mount| !self.mounts.contains(mount));
        found.extend(mounts.filter(|mount| !of_a_spare(mount)));
        let holders = processes_whose("mountinfo", &tenant.uid).into_iter();
        found.extend(holders.map(|pid| format!("a mount of the tenant's in process {pid}")));

        let subvolumes = self.btrfs(&["subvolume", "list"]).into_iter();
        found.extend(subvolumes.filter(|line| {
            !line.contains("/images/") && !line.contains("/disks/") && !of_a_spare(line)
        }));
        // A deleted subvolume keeps its bytes for as long as anything has it open.
        self.btrfs(&["filesystem", "sync"]);
        found.extend(self.btrfs(&["subvolume", "list", "-d"]));
        found
    }

    fn catch_up(&mut self) {
        let parent = Instance::parent(&self.mesh.host_directory());
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        while let Ok(event) = reader.next() {
            assert!(!event.events().contains(ReadFlags::QUEUE_OVERFLOW));
            let uid = event.file_name().unwrap().to_str().unwrap();
            self.made.insert(Instance { directory: parent.join(uid) });
        }
    }

    fn btrfs(&self, arguments: &[&str]) -> Vec<String> {
        let pool = self.mesh.host_directory().join("pool");
        let output = Command::new("btrfs").args(arguments).arg(pool).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().lines().map(Into::into).collect()
    }
}

/// The machine's mounts that are in the mesh's directory.
fn mounts(mesh: &Mesh) -> Vec<String> {
    let table = fs::read_to_string("/proc/mounts").unwrap();
    let directory = mesh.dev.directory.to_str().unwrap();
    table.lines().filter(|line| line.contains(directory)).map(Into::into).collect()
}
