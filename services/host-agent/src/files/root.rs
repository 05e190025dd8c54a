//! Making a sandbox's root, from an image or from a snapshot's root. A crash may leave a root of disks
//! with no room yet, which a repeat gives it.

use berth_pool::{Area, Tree};
use berth_runtime::Disks;

use crate::{error::Result, host::Host, sandbox::Launch};

impl Host {
    /// Blocks. One that exists is left as it is.
    pub fn make_root(&self, launch: &Launch, source: Tree) -> Result<()> {
        let (root, limit) = (launch.identity.root(), Some(launch.machine.root_limit()));
        let Some(disks) =
            self.runtimes.get(launch.runtime())?.disks().filter(|_| source.area == Area::Images)
        else {
            return self.create(root, Some(source), limit);
        };
        if !self.pool.exists(root)? {
            self.create(root, Some(self.disk_of(source, disks)?), limit)?;
        }
        let bytes = launch.machine.resources.unwrap_or_default().disk_bytes;
        Ok(disks.make_writable(&self.pool.path(root), bytes)?)
    }

    /// Made for an image's first sandbox on this host, and discarded with the image.
    fn disk_of(&self, image: Tree, disks: &dyn Disks) -> Result<Tree> {
        let (disk, turn) =
            (Tree { area: Area::Disks, ..image }, self.conversions.get(image, Default::default));
        let _turn = turn.lock();
        if !self.pool.exists(disk)? {
            let staged = self.stage(image.tenant, None, None)?;
            let converted =
                disks.convert(&self.pool.path(self.require(image)?), &self.pool.path(staged.tree));
            // One that is removed meanwhile may look empty, and not fail.
            self.require(image)?;
            converted?;
            self.create(disk, Some(staged.tree), None)?;
        }
        Ok(disk)
    }
}
