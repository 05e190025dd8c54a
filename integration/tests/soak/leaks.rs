//! What is left on hosts, in Postgres and in the bucket when nobody has anything.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use super::HOSTS;
use crate::harness::{Instance, Mesh, eventually_none, names, processes_whose};

/// Cgroups of all meshes lie side by side, so it must know this one's instances.
#[derive(Default)]
pub struct Leaks {
    seen: BTreeSet<Instance>,
}

impl Leaks {
    pub fn note_instances(&mut self, mesh: &Mesh) {
        self.seen.extend(HOSTS.iter().flat_map(|host| mesh.instances_on(host)));
    }

    pub async fn await_none(mut self, mesh: &Mesh, store: &Path) {
        eventually_none("left on hosts", || self.find(mesh)).await;
        mesh.await_no_rows().await;
        mesh.await_no_objects(store).await;
    }

    /// A namespace lasts only while a process, a mount or a descriptor holds it.
    fn find(&mut self, mesh: &Mesh) -> Vec<String> {
        self.note_instances(mesh);
        let (spares, ended): (Vec<_>, Vec<_>) =
            self.seen.iter().partition(|it| it.spare().is_some());
        let mut found =
            Vec::from_iter(ended.iter().filter(|it| it.exists()).map(|it| format!("{it:?}")));

        let table = fs::read_to_string("/proc/thread-self/mounts").unwrap();
        for host in HOSTS.map(|host| mesh.directory_of(host)) {
            let (pool, below) = (host.join("pool"), format!("{}/", host.display()));
            let points = table.lines().filter_map(|line| line.split(' ').nth(1));
            let mounts = points.filter(|point| point.starts_with(&below) && pool != **point);
            found.extend(mounts.map(|point| format!("the mount {point}")));
            found
                .extend(names(&host.join("mounts")).iter().map(|uid| format!("the station {uid}")));
            found.extend(subvolumes(&pool));
            found.extend(processes_whose("cmdline", &below).iter().map(|pid| {
                format!("process {pid}: {:?}", fs::read_to_string(format!("/proc/{pid}/cmdline")))
            }));
        }
        found.retain(|text| !spares.iter().any(|spare| text.contains(spare.uid())));
        found
    }
}

/// Also those that are deleted, and keep their bytes because something has them open.
fn subvolumes(pool: &Path) -> Vec<String> {
    let calls: [&[&str]; 3] =
        [&["filesystem", "sync"], &["subvolume", "list"], &["subvolume", "list", "-d"]];
    let said = calls.map(|arguments| {
        let output = Command::new("btrfs").args(arguments).arg(pool).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    });
    said.concat().lines().map(|line| format!("{}: {line}", pool.display())).collect()
}
