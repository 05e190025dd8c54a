//! The files that benchmarks work on. Set-up writes them straight into a volume's subvolume.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use berth_client::Volume;

use crate::rig::Rig;

const FILES_PER_DIRECTORY: usize = 1000;

pub async fn empty_volume(rig: &Rig) -> Result<(Volume, PathBuf)> {
    let volume = rig.client.create_volume(&rig.name(), Volume::default()).await?;
    let tree = rig.tree("volumes", &volume.uid);
    Ok((volume, tree))
}

pub fn write_files(tree: &Path, count: usize) -> Result<()> {
    for number in 0..count {
        if number % FILES_PER_DIRECTORY == 0 {
            fs::create_dir(tree.join((number / FILES_PER_DIRECTORY).to_string()))?;
        }
        fs::write(tree.join(file_path(number)), format!("{number:099}\n"))?;
    }
    Ok(())
}

/// Where [`write_files`] puts one.
pub fn file_path(number: usize) -> String {
    format!("{}/{number}", number / FILES_PER_DIRECTORY)
}

pub fn check_files(tree: &Path, count: usize) -> Result<()> {
    let mut found = 0;
    for directory in fs::read_dir(tree)? {
        found += fs::read_dir(directory?.path())?.count();
    }
    ensure!(found == count, "{} has {found} files, not {count}", tree.display());
    Ok(())
}

/// Writes a file that does not compress, and leaves it unflushed.
pub fn write_noise(path: &Path, mib: u64) -> Result<()> {
    let (mut file, mut block) = (File::create(path)?, vec![0_u8; 1 << 20]);
    rand::fill(&mut block[..]);
    Ok((0..mib).try_for_each(|_| file.write_all(&block))?)
}

pub fn check_size(path: &Path, mib: u64) -> Result<()> {
    let size = fs::metadata(path).with_context(|| path.display().to_string())?.len();
    ensure!(size == mib << 20, "{} has {size} bytes, not {mib} MiB", path.display());
    Ok(())
}
