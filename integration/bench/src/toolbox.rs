//! Images with some of this machine's own programs in them.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use berth_client::{Labels, Sandbox};

use crate::{
    program::output,
    rig::{Rig, UPLOAD_PATIENCE, busybox},
};

/// The root of an image to be, which has busybox.
pub struct Toolbox<'a> {
    rig: &'a Rig,
    pub root: PathBuf,
}

impl<'a> Toolbox<'a> {
    pub fn new(rig: &'a Rig) -> Result<Self> {
        let root = rig.directory.path().join(rig.name());
        for name in ["lib", "lib64"] {
            fs::create_dir_all(root.join("usr").join(name))?;
            symlink(format!("usr/{name}"), root.join(name))?;
        }
        Ok(Self { rig, root })
    }

    /// Adds a program, with the libraries that it loads.
    pub fn program(&self, path: &str) -> Result<()> {
        self.file(path).context("`make setup` installs it")?;
        let libraries = output(Command::new("ldd").arg(path))?;
        let mut paths = libraries.split_whitespace().filter(|word| word.starts_with('/'));
        paths.try_for_each(|library| self.file(library))
    }

    pub fn file(&self, path: &str) -> Result<()> {
        copy(path, &self.root.join(path.trim_start_matches('/')))
    }

    /// Returns the settings of a sandbox that has the image.
    pub async fn import(self) -> Result<Sandbox> {
        let (client, image) = (&self.rig.client, self.rig.name());
        client.import_image(&image, busybox(&self.root)?, Labels::new()).await?;
        client.wait_image_with(&image, Some(UPLOAD_PATIENCE)).await?;
        Ok(Sandbox { image, ..Default::default() })
    }
}

pub fn copy(from: &str, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("no directory")?)?;
    fs::copy(from, to).with_context(|| format!("cannot copy {from}")).map(drop)
}
