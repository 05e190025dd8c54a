//! Tests on real directories and the directory store. They set owners, so they need root.

mod collection;
mod comparison;
mod damage;
mod digests;
mod edits;
mod fidelity;
mod format;
mod incremental;
mod keys;
mod sample;
mod spy;

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    ops::Range,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::TryStreamExt;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use uuid::Uuid;

use self::spy::Spy;
use crate::{
    Archive, Bucket, Changes, Index, MasterKeys, Progress, Result, Root,
    blob::{Class, PackId},
};

const MASTER: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";
const TENANT: Uuid = Uuid::from_u128(0x11111111_1111_4111_8111_111111111111);

struct World {
    runtime: Runtime,
    scratch: TempDir,
    store: Arc<Spy>,
    bucket: Bucket,
}

impl World {
    fn new() -> Self {
        let runtime = Runtime::new().unwrap();
        let scratch = TempDir::new().unwrap();
        fs::create_dir(scratch.path().join("bucket")).unwrap();
        let store = Arc::new(Spy::new(&scratch.path().join("bucket")));
        let bucket = Bucket::new(store.clone(), MasterKeys::parse(MASTER, &[]).unwrap());
        Self { runtime, scratch, store, bucket }
    }

    fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    /// One with nothing cached.
    fn archive(&self) -> Archive {
        self.run(self.bucket.archive(TENANT)).unwrap()
    }

    fn directory(&self) -> PathBuf {
        TempDir::new_in(&self.scratch).unwrap().keep()
    }

    fn tree(&self, files: &[(&str, &[u8])]) -> PathBuf {
        let top = self.directory();
        files.iter().for_each(|(path, content)| write(&top, path, content));
        top
    }

    fn try_upload(
        &self,
        from: &Path,
        base: Option<(&Root, &Changes)>,
        index: Option<&Index>,
    ) -> Result<Root> {
        self.archive().upload(self.runtime.handle(), from, base, index, &Progress::default())
    }

    fn upload(&self, from: &Path) -> Root {
        self.try_upload(from, None, None).unwrap()
    }

    fn upload_over(&self, from: &Path, base: &Root, changes: &Changes) -> Root {
        self.try_upload(from, Some((base, changes)), None).unwrap()
    }

    fn try_restore(&self, root: &Root, to: &Path, base: Option<&Root>) -> Result<Progress> {
        let progress = Progress::default();
        self.archive().restore(self.runtime.handle(), root, to, base, &progress).map(|()| progress)
    }

    fn restore(&self, root: &Root) -> PathBuf {
        let to = self.directory();
        self.try_restore(root, &to, None).unwrap();
        to
    }

    fn read(&self, from: &Archive, root: &Root, path: &str, range: Range<u64>) -> Result<Vec<u8>> {
        self.run(async {
            let file = from.lookup(root, path.as_bytes()).await?;
            Ok(from.read(&file, range).try_collect::<Vec<_>>().await?.concat())
        })
    }

    fn object(&self, key: &str) -> PathBuf {
        self.scratch.path().join("bucket").join(key)
    }

    /// The files of the tenant's packs of one class, oldest first.
    fn packs(&self, class: Class) -> Vec<PathBuf> {
        let reader = self.archive().reader;
        let all = self.run(crate::layout::list(&*self.store, &reader.layout.packs())).unwrap();
        (all.into_iter().map(|(id, _)| PackId(id)))
            .filter(|id| self.run(reader.index(*id)).unwrap().key.class == class)
            .map(|id| self.object(&reader.layout.pack(id)))
            .collect()
    }
}

fn write(top: &Path, path: &str, content: &[u8]) {
    fs::create_dir_all(top.join(path).parent().unwrap()).unwrap();
    fs::write(top.join(path), content).unwrap();
}

/// Bytes that do not compress, and are the same in every release.
fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

fn touching(paths: &[&str]) -> Changes {
    let mut changes = Changes::default();
    paths.iter().for_each(|path| changes.touch(path.as_bytes()));
    changes
}

/// `top` and all below it, sorted.
fn paths(top: &Path) -> Vec<PathBuf> {
    let mut paths = vec![top.to_owned()];
    if fs::symlink_metadata(top).unwrap().is_dir() {
        fs::read_dir(top).unwrap().for_each(|it| paths.extend(self::paths(&it.unwrap().path())));
    }
    paths.sort();
    paths
}

fn set_xattr(path: &Path, name: &str, value: &[u8]) {
    rustix::fs::lsetxattr(path, name, value, rustix::fs::XattrFlags::empty()).unwrap();
}

/// An ACL that lets user 7 read, as the kernel stores it.
fn acl() -> Vec<u8> {
    let entries = [(1, 7, !0), (2, 4, 7), (4, 5, !0), (0x10, 5, !0), (0x20, 0, !0)];
    let entry = |(tag, rights, id): (u32, u32, u32)| [tag | rights << 16, id];
    [2].into_iter().chain(entries.into_iter().flat_map(entry)).flat_map(u32::to_le_bytes).collect()
}

/// All that a tree keeps of each path, found without the code under test.
fn describe(top: &Path) -> BTreeMap<PathBuf, String> {
    let (mut first_names, mut buffer) = (HashMap::new(), vec![0; 1 << 16]);
    let describe = |path: PathBuf| {
        let it = fs::symlink_metadata(&path).unwrap();
        let name = path.strip_prefix(top).unwrap().to_owned();
        let content = match () {
            () if it.is_file() => fs::read(&path).unwrap(),
            () if it.is_symlink() => fs::read_link(&path).unwrap().as_os_str().as_bytes().to_vec(),
            () => Vec::new(),
        };
        let length = rustix::fs::llistxattr(&path, &mut buffer[..]).unwrap();
        let names = buffer[..length].to_vec();
        let xattrs: BTreeMap<_, _> = (names.split(|byte| *byte == 0).filter(|n| !n.is_empty()))
            .map(|name| {
                let length = rustix::fs::lgetxattr(&path, name, &mut buffer[..]).unwrap();
                (name.escape_ascii().to_string(), blake3::hash(&buffer[..length]))
            })
            .collect();
        let facts = (
            (format!("{:o}", it.mode()), it.uid(), it.gid(), it.rdev()),
            (it.mtime(), it.mtime_nsec()),
            (content.len(), blake3::hash(&content)),
            first_names.entry(it.ino()).or_insert(name.clone()),
            xattrs,
        );
        (name, format!("{facts:?}"))
    };
    paths(top).into_iter().map(describe).collect()
}

#[track_caller]
fn assert_same(found: &Path, expected: &Path) {
    let (found, expected) = (describe(found), describe(expected));
    for path in expected.keys().chain(found.keys()) {
        assert_eq!(found.get(path), expected.get(path), "{path:?}");
    }
}
