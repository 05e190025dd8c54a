//! Builders for layers and images, shared by the tests of each part.

mod addresses;
mod archives;
mod edges;
mod layers;
mod pulls;

use std::{collections::BTreeMap, fs, io::Write, path::Path, process::Command};

use berth_tarball::{Content, Entry, Kind, Writer};
use rustix::fs::Timespec;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::{digest::Digest, manifest::architecture, *};

macro_rules! assert_fails {
    ($result:expr, $variant:ident, $text:expr) => {
        match $result {
            Err(Error::$variant(message)) if message.contains($text) => {}
            other => panic!("expected {}({:?}), got {other:?}", stringify!($variant), $text),
        }
    };
}
use assert_fails;

type Item = (Entry, Vec<u8>);

fn item(path: &str, kind: Kind, data: &[u8]) -> Item {
    let (path, mtime) = (path.into(), Timespec { tv_sec: 1000, tv_nsec: 0 });
    (Entry { path, kind, mode: 0o755, uid: 0, gid: 0, mtime, xattrs: Vec::new() }, data.into())
}

fn file(path: &str, data: impl AsRef<[u8]>) -> Item {
    item(path, Kind::File(Content::dense(data.as_ref().len() as u64)), data.as_ref())
}

/// Reads `dir/`, `file=content`, `symlink->target` or `hard=>target`.
fn sketch(text: &str) -> Item {
    if let Some((path, target)) = text.split_once("->") {
        item(path, Kind::Symlink(target.into()), &[])
    } else if let Some((path, target)) = text.split_once("=>") {
        item(path, Kind::HardLink(target.into()), &[])
    } else if let Some(path) = text.strip_suffix('/') {
        item(path, Kind::Directory, &[])
    } else {
        let (path, data) = text.split_once('=').unwrap_or((text, ""));
        file(path, data)
    }
}

fn tar(items: impl IntoIterator<Item = Item>) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new());
    for (entry, data) in items {
        writer.append(&entry, |_| Ok(&data[..])).unwrap();
    }
    writer.finish().unwrap()
}

fn layer(items: &str) -> Vec<u8> {
    tar(items.split_whitespace().map(sketch))
}

fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(data).and_then(|()| encoder.finish()).unwrap()
}

fn sh(dir: impl AsRef<Path>, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// The tree in the notation of [`sketch`].
fn contents(root: impl AsRef<Path>) -> String {
    fn walk(dir: &Path, prefix: &str) -> Vec<String> {
        let describe = |entry: std::io::Result<fs::DirEntry>| {
            let path = entry.unwrap().path();
            let name = format!("{prefix}{}", path.file_name().unwrap().display());
            match path.read_link() {
                Ok(target) => vec![format!("{name}->{}", target.display())],
                _ if path.is_file() => {
                    vec![format!("{name}={}", fs::read_to_string(path).unwrap())]
                }
                _ => [walk(&path, &format!("{name}/")), vec![format!("{name}/")]].concat(),
            }
        };
        dir.read_dir().unwrap().flat_map(describe).collect()
    }
    let mut items = walk(root.as_ref(), "");
    items.sort();
    items.join(" ")
}

fn import_within(archive: &[u8], limits: &Limits) -> Result<(TempDir, Unpacked), Error> {
    let (spool, root) = (tempdir().unwrap(), tempdir().unwrap());
    fs::write(spool.path().join("archive"), archive).unwrap();
    let unpacked = import(&spool.path().join("archive"), root.path(), limits);
    assert_eq!(spool.path().read_dir().unwrap().count(), 1);
    Ok((root, unpacked?))
}

fn imported(archive: &[u8]) -> Result<(TempDir, Unpacked), Error> {
    import_within(archive, &Limits::default())
}

fn config(layers: &[Vec<u8>]) -> Vec<u8> {
    let ids: Vec<_> = layers.iter().map(|layer| Digest::of(layer).to_string()).collect();
    let settings = json!({"User": "app", "Env": ["A=b"], "WorkingDir": "/w", "Entrypoint": null, "Cmd": ["sh"]});
    let rootfs = json!({"type": "layers", "diff_ids": ids});
    json!({"os": "linux", "architecture": architecture(), "config": settings, "rootfs": rootfs})
        .to_string()
        .into()
}

/// Blobs by digest, as an OCI archive or a registry has them.
#[derive(Clone, Default)]
struct Store(BTreeMap<String, Vec<u8>>);

impl Store {
    /// Each of these returns a descriptor.
    fn put(&mut self, kind: &str, data: Vec<u8>) -> Value {
        let (digest, size) = (Digest::of(&data).to_string(), data.len());
        self.0.insert(digest.clone(), data);
        json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": size})
    }

    fn image(&mut self, layers: &[Vec<u8>]) -> Value {
        let config = self.put("config.v1+json", config(layers));
        let layers = Vec::from_iter(layers.iter().map(|l| self.put("layer.v1.tar+gzip", gzip(l))));
        let manifest = json!({"schemaVersion": 2, "config": config, "layers": layers});
        self.put("manifest.v1+json", manifest.to_string().into())
    }

    fn index(&mut self, manifests: &[Value]) -> Value {
        let index = json!({"schemaVersion": 2, "manifests": manifests});
        self.put("index.v1+json", index.to_string().into())
    }

    /// An index in which the image of `layers` comes after all that must be passed over.
    fn multi_platform(&mut self, layers: &[Vec<u8>]) -> Value {
        let (wrong, right) = (self.image(&[layer("wrong")]), self.image(layers));
        let mut attestation = wrong.clone();
        attestation["annotations"] = json!({"vnd.docker.reference.type": "attestation-manifest"});
        let mut demanding = on(&wrong, architecture());
        demanding["platform"]["variant"] = json!("v4");
        self.index(&[attestation, on(&wrong, "s390x"), demanding, on(&right, architecture())])
    }

    fn archive(&self, manifests: &[Value]) -> Vec<u8> {
        let blob =
            |(digest, data): (&String, _)| file(&digest.replace("sha256:", "blobs/sha256/"), data);
        let index = file("index.json", json!({"manifests": manifests}).to_string());
        tar(self.0.iter().map(blob).chain([index, file("oci-layout", "{}")]))
    }
}

fn on(image: &Value, architecture: &str) -> Value {
    let mut image = image.clone();
    image["platform"] = json!({"os": "linux", "architecture": architecture});
    image
}

fn oci(layers: &[Vec<u8>]) -> Vec<u8> {
    let mut store = Store::default();
    let image = store.image(layers);
    store.archive(&[image])
}
