//! Indexes and manifests, in OCI's spelling or Docker's, and the choice of this machine's image.
//!
//! Only the fields that are used are parsed, since tools differ over the rest.

use std::{
    collections::{BTreeMap, BTreeSet},
    env::consts::ARCH,
};

use berth_tarball::quote;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};

use crate::{Error, digest::Digest};

/// How many indexes may lead to a manifest.
pub const NESTING: usize = 8;

pub enum Document {
    Index(Vec<Descriptor>),
    Manifest(Manifest),
}

impl Document {
    /// An untagged enum would first build the whole document in memory, at many times its size.
    pub fn parse(json: &[u8]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Index {
            manifests: Option<Vec<Descriptor>>,
        }
        match parse::<Index>(json, "index or manifest")?.manifests {
            Some(manifests) => Ok(Self::Index(manifests)),
            None => parse(json, "manifest").map(Self::Manifest),
        }
    }
}

#[derive(Deserialize)]
pub struct Manifest {
    pub config: Descriptor,
    #[serde(default, deserialize_with = "nullable")]
    pub layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    platform: Option<Box<Platform>>,
    #[serde(default, deserialize_with = "nullable")]
    annotations: BTreeMap<String, String>,
    #[serde(rename = "artifactType")]
    artifact_type: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Descriptor {
    /// Attestations and signatures are listed beside images.
    fn is_image(&self) -> bool {
        let about_another = ["vnd.docker.reference.type", "io.containerd.manifest.subject"];
        let image_config =
            |kind: &str| kind.contains(".image.config.") || kind.contains(".container.");
        !about_another.iter().any(|key| self.annotations.contains_key(*key))
            && self.artifact_type.as_deref().is_none_or(image_config)
            && self.platform.as_ref().is_none_or(|platform| platform.os != "unknown")
    }
}

impl Platform {
    /// How well it suits this machine, lower being better, or nothing if it cannot run here.
    pub fn rank(&self) -> Option<u8> {
        let native = ["", ARCH, architecture()].contains(&&*self.architecture);
        let baseline = matches!(self.variant.as_deref(), None | Some("" | "v1" | "v8"));
        (native && ["", "linux"].contains(&&*self.os)).then_some(u8::from(!baseline))
    }
}

/// This machine's architecture as images name it.
pub fn architecture() -> &'static str {
    match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// The distinct images of an index that suit this machine: at least one, and the best first.
pub fn candidates(mut index: Vec<Descriptor>) -> Result<Vec<Descriptor>, Error> {
    index.retain(Descriptor::is_image);
    let platforms = || index.iter().filter_map(|image| image.platform.as_deref());
    let best = platforms().filter_map(Platform::rank).min();
    let none = wrong_platform(platforms());
    let mut seen = BTreeSet::new();
    index.retain(|image| {
        image.platform.as_ref().is_none_or(|platform| best.is_some() && platform.rank() == best)
            && seen.insert(image.digest.clone())
    });
    index.sort_by_key(|image| image.platform.is_none());
    if index.is_empty() { Err(none) } else { Ok(index) }
}

pub fn wrong_platform<'a>(offered: impl IntoIterator<Item = &'a Platform>) -> Error {
    let name = |platform: &Platform| format!("{}/{}", platform.os, platform.architecture);
    let offered = Vec::from_iter(BTreeSet::from_iter(offered.into_iter().map(name))).join(", ");
    let only = if offered.is_empty() { offered } else { format!(", only for {}", quote(offered)) };
    Error::NotFound(format!("there is no image for linux/{}{only}", architecture()))
}

pub fn too_nested() -> Error {
    Error::Limit(format!("the image's indexes are nested more than {NESTING} deep"))
}

/// The error gives no more than a position, as serde's own would repeat a stranger's text.
pub fn parse<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|error| {
        Error::Corrupt(if error.is_data() {
            format!("the {what} is not that of a Docker (schema 2) or OCI image")
        } else {
            format!("the {what} is not JSON, at line {} column {}", error.line(), error.column())
        })
    })
}

/// Go writes an empty list or map as `null`.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    json: D,
) -> Result<T, D::Error> {
    Option::deserialize(json).map(Option::unwrap_or_default)
}
