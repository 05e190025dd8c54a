//! Data mounts. A tenant's sandboxes on this host share one station for each mount and pin.
//!
//! A station's record is written before it starts, and one without a record is never adopted.
//! Credentials are in its helper's memory and in this agent's, and nowhere else.

mod attach;
mod flush;
mod losses;
mod served;
mod tend;
mod trial;
mod vanished;

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use berth_api::common::v1::{Attachment, MountDriver};
use berth_mounts::{Programs, Station};
use berth_network::Fence;
use berth_service::{Shared, uid::TenantUid};
use bytesize::ByteSize;
use clap::Args;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use uuid::Uuid;

use self::{
    losses::Losses,
    served::{Key, Record, Served},
};
use crate::{config::program, error::Result, host::Host};
const DRIVERS: [MountDriver; 5] = [
    MountDriver::S3files,
    MountDriver::Gcsfuse,
    MountDriver::Rclone,
    MountDriver::S3fs,
    MountDriver::Pin,
];

#[derive(Args)]
pub struct MountOptions {
    /// The drivers for data mounts that may be used, of those that are installed.
    #[arg(long, env = "BERTH_MOUNT_DRIVERS", value_delimiter = ',', value_parser = parse_driver, default_values_t = DRIVERS)]
    mount_drivers: Vec<MountDriver>,
    /// What confines drivers and serves pins. Default: berth-mount, beside this program.
    #[arg(long, env = "BERTH_MOUNT_HELPER")]
    mount_helper: Option<PathBuf>,
    /// Amazon's mount.s3files. Without it, S3 Files is not offered.
    #[arg(long, env = "BERTH_S3FILES_HELPER")]
    s3files_helper: Option<PathBuf>,
    /// The most that one data mount keeps on this host's disk. It counts as its tenant's storage.
    #[arg(long, env = "BERTH_MOUNT_CACHE_SIZE", default_value = "10GiB")]
    mount_cache_size: ByteSize,
    /// How long a driver and its cache stay after the last sandbox that used them.
    #[arg(long, env = "BERTH_MOUNT_LINGER", default_value = "1m", value_parser = humantime::parse_duration)]
    mount_linger: Duration,
}

fn parse_driver(text: &str) -> Result<MountDriver, &'static str> {
    MountDriver::named(text, &DRIVERS)
        .ok_or("the drivers are s3files, gcsfuse, rclone, s3fs and pin")
}

pub struct Mounts {
    pub programs: Programs,
    directory: PathBuf,
    losses: Losses,
    cache_bytes: u64,
    linger: Duration,
    fence: watch::Receiver<Fence>,
    served: Mutex<HashMap<Key, Arc<Served>>>,
    trials: Shared<TenantUid, Semaphore>,
}

impl Mounts {
    pub fn open(
        options: &MountOptions,
        data_dir: &Path,
        fence: watch::Receiver<Fence>,
    ) -> io::Result<Self> {
        let helper = program(&options.mount_helper, "berth-mount")?;
        Ok(Self {
            programs: Programs::find(
                helper,
                &options.mount_drivers,
                options.s3files_helper.clone(),
            ),
            directory: data_dir.join("mounts"),
            losses: Losses::new(data_dir),
            cache_bytes: options.mount_cache_size.as_u64(),
            linger: options.mount_linger,
            fence,
            served: Mutex::default(),
            trials: Shared::default(),
        })
    }

    fn find(&self, key: &Key) -> Option<Arc<Served>> {
        self.served.lock().get(key).cloned()
    }

    fn all(&self) -> Vec<Arc<Served>> {
        self.served.lock().values().cloned().collect()
    }

    fn new_station(&self) -> Station {
        Station::new(&self.directory, Uuid::now_v7())
    }
}

impl Host {
    /// Takes over the stations that an earlier agent left, and returns the uids of their caches.
    pub fn adopt_stations(&self) -> Result<Vec<Uuid>> {
        let mut adopted = Vec::new();
        for station in Station::list(&self.mounts.directory)? {
            match Record::load(&station) {
                Some(record) => {
                    adopted.push(station.uid);
                    let served = self.look_after(Served::new(station, record));
                    self.mounts.served.lock().insert(served.key.clone(), served);
                }
                None => station.remove()?,
            }
        }
        Ok(adopted)
    }

    pub async fn remove_stations(&self, tenant: TenantUid) -> Result<()> {
        for served in self.mounts.all().iter().filter(|served| served.key.tenant == tenant) {
            self.retire(served, &mut *served.state.lock().await).await?;
        }
        Ok(self.mounts.losses.forget(tenant)?)
    }

    /// The station for a mount, which may not have been started.
    fn served(&self, tenant: TenantUid, mount: &Attachment) -> Arc<Served> {
        let new = |key: &Key| {
            self.look_after(Served::new(self.mounts.new_station(), Record::new(key.clone())))
        };
        let mut served = self.mounts.served.lock();
        served.entry(Key::of(tenant, mount)).or_insert_with_key(new).clone()
    }

    fn look_after(&self, served: Served) -> Arc<Served> {
        let served = Arc::new(served);
        self.tasks.spawn(self.clone().tend(served.clone()));
        served
    }
}
