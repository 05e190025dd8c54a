//! Naming the object that keeps saved memory from loading. runsc says only that some file is missing,
//! so a save notes which were open.

use std::{io, path::Path};

use berth_api::limits::quote;
use berth_gvisor::Instance;

use super::served::Key;
use crate::{disk, host::Host, sandbox::Launch};

const FILE: &str = "open-data.v1.json";

/// Blocks. For an instance that has just been saved in `image`.
pub fn note_open_files(instance: &Instance, image: &Path) -> io::Result<()> {
    let open = Vec::from_iter(
        instance.open_data().iter().filter_map(|path| path.to_str().map(String::from)),
    );
    if open.is_empty() { Ok(()) } else { disk::save(&image.join(FILE), open) }
}

impl Host {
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
