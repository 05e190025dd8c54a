//! Which driver a mount gets on a host.

use berth_api::{
    common::v1::MountDriver,
    mesh::v1::FileSystem,
    mount::v1::{Choice, mount::Pinning},
};
use berth_bucket::Cloud;

use crate::{Mounts, error::Refusal, store::Mount};

const RCLONE_WRITES: &str = "it was asked for, though it may ignore a truncation, and may rename a \
    directory wrongly while a file in that has yet to be uploaded";

/// What can show a live mount of that cloud's with its own credential, the usual choice first.
pub fn drivers_for(cloud: Cloud) -> &'static [MountDriver] {
    match cloud {
        Cloud::Gcs => &[MountDriver::Gcsfuse],
        Cloud::S3 | Cloud::R2 => &[MountDriver::Rclone, MountDriver::S3fs],
    }
}

/// The drivers that a mount may have, the best first.
pub struct Candidates {
    drivers: Vec<MountDriver>,
    /// Why the first is the best.
    reason: &'static str,
}

impl Candidates {
    pub fn numbers(&self) -> Vec<i32> {
        self.drivers.iter().map(|&driver| driver.into()).collect()
    }

    pub fn choose(&self, on_host: &[i32]) -> Result<Choice, Refusal> {
        let names = |drivers: &[MountDriver]| {
            Vec::from_iter(drivers.iter().map(ToString::to_string)).join(" or ")
        };
        let rank = self.numbers().iter().position(|driver| on_host.contains(driver));
        let rank = rank.ok_or_else(|| Refusal::NoDriver(names(&self.drivers)))?;
        let reason = match rank {
            0 => self.reason.into(),
            _ => format!("the host does not have {}", names(&self.drivers[..rank])),
        };
        Ok(Choice { driver: self.drivers[rank].into(), reason })
    }
}

impl Mounts {
    /// Where S3 Files has a mount's data, if its tenant may mount that as the host.
    pub fn file_system(&self, mount: &Mount) -> Result<Option<FileSystem>, Refusal> {
        let location = mount.location()?;
        Ok(self
            .identities
            .iter()
            .find_map(|identity| identity.permits(&mount.tenant_id, &location)))
    }

    pub fn candidates(&self, mount: &Mount) -> Result<Candidates, Refusal> {
        let (settings, only) =
            (&mount.settings.0, |driver, reason| Candidates { drivers: vec![driver], reason });
        if settings.pinning() != Pinning::Unspecified {
            return Ok(only(MountDriver::Pin, "it is pinned"));
        } else if settings.driver() == MountDriver::Rclone && settings.writable {
            return Ok(only(MountDriver::Rclone, RCLONE_WRITES));
        } else if settings.driver() != MountDriver::Unspecified {
            return Ok(only(settings.driver(), "it was asked for"));
        } else if settings.secret.is_empty() && self.file_system(mount)?.is_some() {
            return Ok(only(
                MountDriver::S3files,
                "it has no secret, and an operator lets it be mounted as the host",
            ));
        }
        let mut drivers = drivers_for(mount.location()?.cloud).to_vec();
        if settings.writable && drivers.contains(&MountDriver::S3fs) {
            return Ok(only(
                MountDriver::S3fs,
                "it is writable, and rclone may ignore a truncation",
            ));
        }
        let probed = mount.last_probe.as_ref().and_then(|probe| probe.0.recommendation.as_ref());
        let reason =
            match probed.and_then(|best| drivers.iter().position(|&it| it == best.driver())) {
                _ if drivers.len() == 1 => "it is the driver for this kind of store",
                Some(best) => {
                    drivers[..=best].rotate_right(1);
                    "it did best in the last probe"
                }
                None => {
                    "it is the usual driver for this kind of store, and no probe has found a better"
                }
            };
        Ok(Candidates { drivers, reason })
    }
}
