//! Naming the object that keeps saved memory from loading. A runtime says only that some file is missing,
//! so a save notes which were open.

use std::path::Path;

use berth_api::limits::quote;
use berth_runtime::Instance;

use super::served::Key;
use crate::{disk, error::Result, host::Host, sandbox::Launch};

const FILE: &str = "open-data.v1.json";

impl Host {
    /// Blocks. For an instance that has just been saved in `image`.
    pub fn note_open_files(&self, instance: &Instance, image: &Path) -> Result<()> {
        let open = self.runtime_of(instance).open_files(instance)?.data;
        let open = Vec::from_iter(open.iter().filter_map(|path| path.to_str()));
        if open.is_empty() { Ok(()) } else { Ok(disk::save(&image.join(FILE), open)?) }
    }

    /// Says which of the files that `image` had open has gone, if one has.
    pub async fn vanished(&self, launch: &Launch, image: &Path) -> Option<String> {
        let open: Vec<String> = disk::load(&image.join(FILE))?;
        for mount in &launch.machine.mounts {
            let served = self.mounts.find(&Key::of(launch.identity.tenant, mount))?;
            let below = |path: &String| {
                Some(path.strip_prefix(&mount.mount_id)?.strip_prefix('/')?.to_owned())
            };
            // A file comes after its directory, and says more.
            if let Some(gone) =
                served.station.first_missing(open.iter().rev().filter_map(below).collect()).await
            {
                let path = quote(&format!("{}/{gone}", mount.path));
                return Some(format!(
                    "{path} was open, and is no longer in mount \"{}\"",
                    mount.mount_id
                ));
            }
        }
        None
    }
}
