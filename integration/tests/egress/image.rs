//! Images with busybox and some of this machine's own programs.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use bytes::Bytes;
use tar::{Builder, Header};

use crate::harness::busybox;

/// The two empty blocks that end a tar.
const TAR_END: usize = 1024;

pub struct Toolbox {
    tar: Builder<Vec<u8>>,
    added: BTreeSet<PathBuf>,
}

impl Toolbox {
    /// It has curl, and trusts only `roots`, as an image trusts the public ones.
    pub fn new(roots: &str) -> Self {
        let base = busybox();
        let tar = Builder::new(base[..base.len() - TAR_END].to_vec());
        let mut toolbox = Self { tar, added: BTreeSet::new() };
        toolbox.text("etc/ssl/certs/ca-certificates.crt", roots);
        toolbox.program("/usr/bin/curl");
        toolbox
    }

    pub fn text(&mut self, path: &str, text: &str) {
        let mut header = Header::new_gnu();
        header.set_mode(0o755);
        header.set_size(text.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        self.tar.append_data(&mut header, path, text.as_bytes()).unwrap();
    }

    /// Adds a program at the path that it has here, with the libraries that it loads.
    pub fn program(&mut self, path: impl AsRef<Path>) {
        self.file(path.as_ref());
        let libraries = Command::new("ldd").env_clear().arg(path.as_ref()).output().unwrap().stdout;
        for word in String::from_utf8(libraries).unwrap().split_whitespace() {
            if word.starts_with('/') {
                self.file(Path::new(word));
            }
        }
    }

    /// Adds all below `path`, but for what has one of these beginnings to its name.
    pub fn tree(&mut self, path: impl AsRef<Path>, left_out: &[&str]) {
        for entry in fs::read_dir(path).unwrap().map(Result::unwrap) {
            let (name, path) = (entry.file_name().into_string().unwrap(), entry.path());
            match left_out.iter().any(|beginning| name.starts_with(beginning)) {
                false if path.is_dir() => self.tree(path, left_out),
                false if name.ends_with(".so") => self.program(path),
                false if path.is_file() => self.file(&path),
                _ => {}
            }
        }
    }

    pub fn file(&mut self, path: &Path) {
        if self.added.insert(path.into()) {
            let added = self.tar.append_path_with_name(path, path.strip_prefix("/").unwrap());
            added.unwrap_or_else(|error| panic!("{path:?}, which `make setup` installs: {error}"));
        }
    }

    pub fn finish(self) -> Bytes {
        self.tar.into_inner().unwrap().into()
    }
}
