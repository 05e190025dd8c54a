//! What a station's processes are told when they start. It has no secret.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use berth_api::{common::v1::MountDriver, mesh::v1::MountGrant};
use berth_cgroup::Cgroup;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Job;

const FILE: &str = "plan.json";
/// Stations run as users from here on, far above those that a machine gives out.
const FIRST_USER: u32 = 1 << 30;

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub(crate) station: Uuid,
    driver: i32,
    pub(crate) program: PathBuf,
    /// A directory of its own, with room for `job.cache_bytes`.
    pub(crate) cache: PathBuf,
    pub(crate) pin: String,
    pub(crate) job: Job,
}

impl Plan {
    pub(crate) fn new(
        station: Uuid,
        grant: &MountGrant,
        program: PathBuf,
        cache: PathBuf,
        pin: String,
        job: Job,
    ) -> Self {
        let driver = grant.choice.as_ref().map_or(0, |choice| choice.driver);
        Self { station, driver, program, cache, pin, job }
    }

    pub(crate) fn load(directory: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(directory.join(FILE))?)?)
    }

    pub(crate) fn save(&self, directory: &Path) -> io::Result<()> {
        fs::write(directory.join(FILE), serde_json::to_vec(self)?)
    }

    pub fn driver(&self) -> MountDriver {
        self.driver.try_into().unwrap_or_default()
    }

    pub(crate) fn user(&self) -> u32 {
        FIRST_USER + self.station.as_u128() as u32 % FIRST_USER
    }
}

pub(crate) fn cgroup(station: Uuid) -> Cgroup {
    Cgroup::new(format!("berth-mount-{station}"))
}
