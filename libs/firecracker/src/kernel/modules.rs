//! The modules that a guest needs, each after those that it depends on.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use super::unpack;

const NEEDED: [&str; 7] = [
    "virtio_mmio",
    "virtio_blk",
    "virtio_net",
    "vmw_vsock_virtio_transport",
    "ext4",
    "overlay",
    "fuse",
];
/// Some kernels ask for this one by name when ext4 mounts, and others have no such module.
const WANTED: &str = "crc32c_generic";

struct Chooser {
    files: HashMap<String, PathBuf>,
    /// Built in, or chosen.
    present: HashSet<String>,
    chosen: Vec<(String, Vec<u8>)>,
}

/// As the entries of an archive.
pub fn needed(directory: &Path) -> Result<Vec<(String, Vec<u8>)>> {
    let built_in = fs::read_to_string(directory.join("modules.builtin"))
        .context("cannot read modules.builtin")?;
    let paths = WalkDir::new(directory).into_iter().flatten().map(|entry| entry.into_path());
    let mut chooser = Chooser {
        files: paths.filter_map(|path| Some((name_of(path.to_str()?)?, path))).collect(),
        present: built_in.lines().filter_map(name_of).collect(),
        chosen: vec![("modules/".into(), Vec::new())],
    };
    let wanted = chooser.files.contains_key(WANTED).then_some(WANTED);
    wanted.into_iter().chain(NEEDED).try_for_each(|name| chooser.choose(name))?;
    Ok(chooser.chosen)
}

impl Chooser {
    fn choose(&mut self, name: &str) -> Result<()> {
        let name = name.replace('-', "_");
        if !self.present.insert(name.clone()) {
            return Ok(());
        }
        let file = self
            .files
            .get(&name)
            .with_context(|| format!("the kernel has no {name}, which a guest needs"))?;
        let module = unpack::elf(&fs::read(file)?)
            .with_context(|| format!("cannot unpack {}", file.display()))?;
        // Its description is a run of `KEY=VALUE` strings.
        let depends =
            module.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends="));
        let depends = String::from_utf8_lossy(depends.unwrap_or_default()).into_owned();
        depends.split_terminator(',').try_for_each(|other| self.choose(other))?;
        self.chosen.push((format!("modules/{:03}-{name}.ko", self.chosen.len()), module));
        Ok(())
    }
}

fn name_of(path: &str) -> Option<String> {
    Some(path.rsplit('/').next()?.split_once(".ko")?.0.replace('-', "_"))
}
