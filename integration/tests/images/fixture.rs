//! Archives as the tools that people use would write them.

use std::{
    io::{Seek, Write},
    process::Command,
};

use berth_client::{Fault, Image, Sandbox, Source};
use bytes::Bytes;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::harness::{Tenant, busybox};

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub fn hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn sha256(data: &[u8]) -> String {
    hex(&Sha256::digest(data))
}

pub fn digest(data: &[u8]) -> String {
    format!("sha256:{}", sha256(data))
}

/// `data` through `gzip`, `zstd` or `xz`.
pub fn compress(program: &str, data: &[u8]) -> Bytes {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(data).and_then(|()| input.rewind()).unwrap();
    let output = Command::new(program).args(["-1", "-c"]).stdin(input).output().unwrap();
    assert!(output.status.success(), "{program} failed");
    output.stdout.into()
}

/// A tar whose names are not checked, so that they can be wrong.
pub struct Tar(Builder<Vec<u8>>);

impl Tar {
    pub fn new() -> Self {
        Self(Builder::new(Vec::new()))
    }

    pub fn file(self, path: &str, data: impl AsRef<[u8]>) -> Self {
        self.entry(path, data.as_ref(), |_| {})
    }

    pub fn program(self, path: &str, data: impl AsRef<[u8]>) -> Self {
        self.entry(path, data.as_ref(), |header| header.set_mode(0o755))
    }

    pub fn link(self, kind: EntryType, path: &str, target: &str) -> Self {
        self.entry(path, b"", |header| {
            header.set_entry_type(kind);
            header.set_link_name_literal(target).unwrap();
        })
    }

    pub fn entry(mut self, path: &str, data: &[u8], adjust: impl FnOnce(&mut Header)) -> Self {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_size(data.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        adjust(&mut header);
        header.set_cksum();
        self.0.append(&header, data).unwrap();
        self
    }

    pub fn finish(self) -> Bytes {
        self.0.into_inner().unwrap().into()
    }
}

/// An image of layers, in each of the forms that one travels in.
pub struct Layered {
    pub config: Bytes,
    pub layers: Vec<Bytes>,
}

impl Layered {
    /// `settings` are the `config` of Docker's configuration, such as `User` and `Env`.
    pub fn new(settings: Value, layers: Vec<Bytes>) -> Self {
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let ids: Vec<_> = layers.iter().map(|layer| digest(layer)).collect();
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "config": settings,
            "rootfs": { "type": "layers", "diff_ids": ids },
        });
        Self { config: config.to_string().into(), layers }
    }

    /// Busybox, run as `agent`, with a program `greet` that only the image's PATH finds.
    pub fn of_agent() -> Self {
        let tools = Tar::new().program("opt/tools/greet", "#!/bin/sh\necho hello $WHO\n").finish();
        let settings = json!({
            "User": "agent",
            "Env": ["PATH=/opt/tools:/bin", "WHO=image"],
            "WorkingDir": "/opt",
        });
        Self::new(settings, vec![busybox(), tools])
    }

    pub fn docker_save(&self) -> Bytes {
        let config = format!("{}.json", sha256(&self.config));
        let (mut tar, mut names) = (Tar::new().file(&config, &self.config), Vec::new());
        for layer in &self.layers {
            let name = format!("{}/layer.tar", sha256(layer));
            tar = tar.file(&name, layer);
            names.push(name);
        }
        let manifest = json!([{ "Config": config, "RepoTags": ["test:1"], "Layers": names }]);
        tar.file("manifest.json", manifest.to_string()).finish()
    }

    /// The OCI manifest, and the blobs that it names.
    pub fn blobs(&self) -> (Bytes, Vec<Bytes>) {
        let mut blobs: Vec<_> = self.layers.iter().map(|layer| compress("gzip", layer)).collect();
        let layer = |blob: &Bytes| descriptor("application/vnd.oci.image.layer.v1.tar+gzip", blob);
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": descriptor("application/vnd.oci.image.config.v1+json", &self.config),
            "layers": blobs.iter().map(layer).collect::<Vec<_>>(),
        });
        blobs.push(self.config.clone());
        (manifest.to_string().into(), blobs)
    }

    pub fn oci(&self) -> Bytes {
        let (manifest, blobs) = self.blobs();
        let index = json!({ "schemaVersion": 2, "manifests": [descriptor(MANIFEST, &manifest)] });
        let add =
            |tar: Tar, blob: &Bytes| tar.file(&format!("blobs/sha256/{}", sha256(blob)), blob);
        let tar = blobs.iter().chain([&manifest]).fold(Tar::new(), add);
        tar.file("index.json", index.to_string())
            .file("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)
            .finish()
    }
}

fn descriptor(media_type: &str, blob: &[u8]) -> Value {
    json!({ "mediaType": media_type, "digest": digest(blob), "size": blob.len() })
}

impl Tenant {
    pub async fn import(&self, id: &str, archive: Bytes) -> Result<Image, Fault> {
        self.import_image(id, Source::bytes(archive), <_>::default()).await
    }

    /// Makes a sandbox that is named as its image is.
    pub async fn boot(&self, image: &str) {
        let settings = Sandbox { image: image.into(), ..<_>::default() };
        self.create_sandbox(image, settings).await.unwrap();
    }
}
