//! A real tree of dependencies, copied from what this machine has.

use std::{
    collections::HashSet,
    env,
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

pub const ENOUGH: usize = 50_000;
const VARIABLE: &str = "BERTH_BENCH_TREE";
const IN_HOME: [&str; 4] =
    [".cargo/registry/src", "go/pkg/mod", ".pyenv/versions", ".nvm/versions"];
const IN_SYSTEM: [&str; 4] =
    ["/usr/lib/node_modules", "/usr/lib/python3", "/usr/include", "/usr/share"];

pub struct Dependencies {
    pub files: usize,
    bytes: u64,
    /// The path of one file in the copy.
    pub example: PathBuf,
}

impl Dependencies {
    /// Copies all of the directories in `BERTH_BENCH_TREE`, or else just enough of the usual ones.
    /// A file with the content of an earlier one is left out, as it would cost either side nothing.
    pub fn copy_to(target: &Path) -> Result<Self> {
        if let Some(given) = env::var_os(VARIABLE).filter(|given| !given.is_empty()) {
            return Self::copy(env::split_paths(&given), usize::MAX, target);
        }
        let at_home = env::home_dir().into_iter().flat_map(|home| IN_HOME.map(|it| home.join(it)));
        let usual = at_home.chain(IN_SYSTEM.map(PathBuf::from)).filter(|root| root.is_dir());
        let copied = Self::copy(usual, ENOUGH, target)?;
        ensure!(
            copied.files == ENOUGH,
            "found only {} files: name more in {VARIABLE}",
            copied.files
        );
        Ok(copied)
    }

    fn copy(roots: impl Iterator<Item = PathBuf>, most: usize, target: &Path) -> Result<Self> {
        let (mut seen, mut bytes, mut example) = (HashSet::new(), 0, None);
        'roots: for (number, root) in roots.enumerate() {
            for entry in WalkDir::new(&root).sort_by_file_name() {
                let entry = entry?;
                if seen.len() == most {
                    break 'roots;
                }
                if !entry.file_type().is_file() || !seen.insert(hash(entry.path())?) {
                    continue;
                }
                let path = Path::new(&number.to_string()).join(entry.path().strip_prefix(&root)?);
                fs::create_dir_all(target.join(&path).parent().context("no directory")?)?;
                bytes += fs::copy(entry.path(), target.join(&path))?;
                example = Some(path);
            }
        }
        Ok(Self { files: seen.len(), bytes, example: example.context("the tree has no files")? })
    }

    pub fn describe(&self) -> String {
        format!("{} files of {} MiB", self.files, self.bytes >> 20)
    }
}

/// Of every file's path and content.
pub fn digest(tree: &Path) -> Result<blake3::Hash> {
    let mut all = blake3::Hasher::new();
    for entry in WalkDir::new(tree).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            all.update(entry.path().strip_prefix(tree)?.as_os_str().as_bytes());
            all.update(hash(entry.path())?.as_bytes());
        }
    }
    Ok(all.finalize())
}

pub fn hash(path: &Path) -> Result<blake3::Hash> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(blake3::Hasher::new().update_reader(file)?.finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_distinct_files_count_and_a_digest_sees_names_and_content() {
        let [source, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        for (name, text) in [("a", "one"), ("b", "one"), ("c", "two"), ("d", "three")] {
            fs::write(source.path().join(name), text).unwrap();
        }
        let copied =
            Dependencies::copy([source.path().into()].into_iter(), 2, copy.path()).unwrap();
        assert_eq!((copied.files, copied.bytes, copied.example), (2, 6, "0/c".into()));

        let mut digests = HashSet::from([digest(copy.path()).unwrap()]);
        fs::write(copy.path().join("0/c"), "owt").unwrap();
        assert!(digests.insert(digest(copy.path()).unwrap()));
        fs::rename(copy.path().join("0/c"), copy.path().join("0/e")).unwrap();
        assert!(digests.insert(digest(copy.path()).unwrap()));
    }
}
