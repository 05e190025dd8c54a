//! An image's configuration, and the unpacking of the layers that it vouches for.

use std::path::Path;

use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::{
    Error, Limits,
    blob::Blob,
    digest::Digest,
    limits,
    manifest::{self, Platform, nullable},
    rootfs,
};

/// An image's settings. What it does not set is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Config {
    /// `user`, `uid`, `user:group` or `uid:gid`.
    #[serde(deserialize_with = "nullable")]
    pub user: String,
    /// Each as `NAME=value`.
    #[serde(deserialize_with = "nullable")]
    pub env: Vec<String>,
    #[serde(rename = "WorkingDir", deserialize_with = "nullable")]
    pub working_directory: String,
    #[serde(deserialize_with = "nullable")]
    pub entrypoint: Vec<String>,
    #[serde(rename = "Cmd", deserialize_with = "nullable")]
    pub command: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unpacked {
    /// `sha256:…` of the configuration, as Docker's image id; or of a root tarball, uncompressed.
    pub digest: String,
    pub config: Config,
    /// The lengths of the files in all layers.
    pub size_bytes: u64,
}

/// An image that can run here, whose layers are yet to be read.
pub struct Image {
    digest: Digest,
    config: Config,
    /// The digest of each layer's tar, uncompressed.
    pub diff_ids: Vec<Digest>,
}

#[derive(Deserialize)]
struct Document {
    #[serde(default, deserialize_with = "nullable")]
    config: Config,
    rootfs: Layers,
}

#[derive(Deserialize)]
struct Layers {
    #[serde(default, deserialize_with = "nullable")]
    diff_ids: Vec<Digest>,
}

impl Image {
    /// Reads the configuration of an image whose manifest lists `layers` layers.
    pub fn new(json: &[u8], layers: usize, limits: &Limits) -> Result<Self, Error> {
        limits::check(layers, limits.layers, "layers")?;
        let platform: Platform = manifest::parse(json, "configuration")?;
        platform.rank().ok_or_else(|| manifest::wrong_platform([&platform]))?;
        let Document { config, rootfs: Layers { diff_ids } } =
            manifest::parse(json, "configuration")?;
        if diff_ids.len() != layers {
            return Err(Error::Corrupt(format!(
                "the manifest has {layers} layers, and the configuration {}",
                diff_ids.len()
            )));
        }
        let Config { user, env, working_directory, entrypoint, command } = &config;
        let texts = || env.iter().chain(entrypoint).chain(command).chain([user, working_directory]);
        let bytes = texts().map(|text| text.len() + 1).sum();
        limits::check(bytes, limits.config_bytes, "bytes of environment and commands")?;
        if texts().any(|text| text.contains('\0')) {
            return Err(Error::Corrupt("the configuration has a NUL in a setting".into()));
        }
        Ok(Self { digest: Digest::of(json), config, diff_ids })
    }

    pub fn unpack(
        self,
        layers: &[Blob],
        root: &Path,
        limits: &Limits,
        cancel: &CancellationToken,
    ) -> Result<Unpacked, Error> {
        let ((), size_bytes) = rootfs::build(root, limits, cancel, |rootfs| {
            let mut layers = layers.iter().zip(&self.diff_ids);
            layers.try_for_each(|(layer, id)| id.verify(&rootfs.apply(*layer, Some(id))?))
        })?;
        Ok(Unpacked { digest: self.digest.to_string(), config: self.config, size_bytes })
    }
}
