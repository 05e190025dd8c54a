//! Memory and descriptors stay flat. Only a process that lasts can show that, so some are never killed.

use std::{collections::BTreeMap, fs, path::Path};

use berth_api::limits::MIB;

use super::HOSTS;
use crate::harness::{Mesh, names};

/// By the end of these, pools of connections, threads and buffers have reached their sizes.
const WARM_UP_ROUNDS: usize = 5;
const SPARE_MEMORY: u64 = 16 * MIB;
const SPARE_DESCRIPTORS: usize = 24;

/// The last host, and the second replica of each service.
pub fn is_spared(process: &str) -> bool {
    if HOSTS.contains(&process) { HOSTS.ends_with(&[process]) } else { process.ends_with("-2") }
}

#[derive(Default)]
pub struct Footprint {
    rounds: usize,
    /// The most bytes and descriptors of each process while it warmed up.
    usual: BTreeMap<String, (u64, usize)>,
}

impl Footprint {
    /// For the end of a round, when the mesh has nothing. Says what each process holds.
    pub fn check(&mut self, mesh: &Mesh) -> String {
        self.rounds += 1;
        let mut held = Vec::new();
        for (name, _) in mesh.dev.manifest.members().filter(|(name, _)| is_spared(name)) {
            let (bytes, descriptors) = measure(&format!("/proc/{}", mesh.dev.pid(name).unwrap()));
            let usual = self.usual.entry(name.into()).or_default();
            if self.rounds <= WARM_UP_ROUNDS {
                *usual = (usual.0.max(bytes), usual.1.max(descriptors));
            }
            assert!(
                bytes <= usual.0 + SPARE_MEMORY && descriptors <= usual.1 + SPARE_DESCRIPTORS,
                "{name} has grown from {usual:?} to {bytes} bytes and {descriptors} descriptors"
            );
            held.push(format!("{name} {}/{descriptors}", bytes >> 10));
        }
        format!("KiB/descriptors of those never killed: {}", held.join(", "))
    }
}

fn measure(process: &str) -> (u64, usize) {
    let status = fs::read_to_string(format!("{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    let kib: u64 = line.trim().trim_end_matches(" kB").parse().unwrap();
    (kib << 10, names(&Path::new(process).join("fd")).len())
}
