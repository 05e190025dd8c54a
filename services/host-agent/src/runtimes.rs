//! The runtimes that this host has. One that it lacks is an error, and never stands for another.

use std::{fs, path::Path};

use berth_firecracker::Firecracker;
use berth_gvisor::Gvisor;
use berth_pool::Pool;
use berth_runtime::{Engine, Instance, Kind, Limits, Runtime, Shape};

use crate::{
    config::{Arguments, program},
    error::{Error, Result},
    host::Host,
};

/// In the operator's order.
pub struct Runtimes(Vec<Box<dyn Runtime>>);

impl Runtimes {
    pub fn open(arguments: &Arguments, data_dir: &Path, pool: &Pool) -> anyhow::Result<Self> {
        let mut all = Self(Vec::new());
        for &kind in &arguments.runtimes {
            anyhow::ensure!(all.get(kind).is_err(), "--runtimes names {kind} twice");
            fs::create_dir_all(Instance::parent(data_dir, kind))?;
            all.0.push(match kind {
                Kind::Firecracker => {
                    let programs = arguments
                        .firecracker
                        .programs(program(&arguments.file_server, "berth-share")?)?;
                    Box::new(Firecracker::open(programs, data_dir, pool.templates())?)
                }
                _ => Box::new(Gvisor::open(&arguments.runsc)?),
            });
        }
        Ok(all)
    }

    pub fn get(&self, kind: Kind) -> Result<&dyn Runtime> {
        let found = self.0.iter().find(|runtime| runtime.engine().runtime() == kind);
        found.map(AsRef::as_ref).ok_or(Error::NoRuntime(kind))
    }

    pub fn engines(&self) -> Vec<Engine> {
        self.0.iter().map(|runtime| runtime.engine().clone()).collect()
    }
}

impl Host {
    pub fn runtime_of(&self, instance: &Instance) -> &dyn Runtime {
        self.runtimes
            .get(instance.kind)
            .expect("no instance is made or adopted without its runtime")
    }

    /// Whether its root is block devices, whose writes its guest caches.
    pub fn has_disks(&self, instance: &Instance) -> bool {
        self.runtime_of(instance).disks().is_some()
    }

    /// The shape of a sandbox that starts afresh.
    pub fn shape(&self, kind: Kind, limits: Limits) -> Result<Shape> {
        let runtime = self.runtimes.get(kind)?;
        let (guest_agent, runtime_version) =
            (self.agents.current.clone(), runtime.engine().version.clone());
        Ok(Shape { limits, guest_agent, runtime_version, layout: runtime.layout() })
    }
}
