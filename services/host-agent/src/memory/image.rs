//! A tree of saved memory: runsc's files, and a record of what they need.

use std::{
    fs::{self, File},
    io,
    path::Path,
    time::Duration,
};

use berth_api::{common::v1::SavedMemory, limits::quote};
use berth_gvisor::{CPU_FEATURES, Gvisor, LAYOUT, Limits, Shape};
use prost::Message;

use crate::error::{Error, Result};

const RECORD: &str = "memory.v1.pb";

/// Completes an image that runsc has written.
pub fn record(image: &Path, shape: &Shape, frozen: Option<Duration>) -> io::Result<()> {
    if let Err(error) = berth_gvisor::repair(image, &shape.runtime_version) {
        tracing::warn!(%error, "this runsc may revive closed epoll entries; upgrade it");
    }
    let memory = SavedMemory {
        runtime_version: shape.runtime_version.clone(),
        cpu_features: CPU_FEATURES.clone(),
        layout: shape.layout,
        guest_agent_digest: shape.guest_agent.clone(),
        size_bytes: size(image)?,
        frozen: frozen.and_then(|frozen| frozen.try_into().ok()),
    };
    fs::write(image.join(RECORD), memory.encode_to_vec())
}

pub fn read(image: &Path) -> io::Result<SavedMemory> {
    Ok(SavedMemory::decode(&*fs::read(image.join(RECORD))?)?)
}

pub fn write_out(image: &Path) -> io::Result<()> {
    fs::read_dir(image)?.try_for_each(|entry| File::open(entry?.path())?.sync_all())
}

/// The shape that can load `image` on this host, or why none can.
pub fn shape(image: &Path, gvisor: &Gvisor, limits: Limits) -> Result<Shape> {
    let damaged = |cause: io::Error| Error::Unusable(format!("it is damaged or missing: {cause}"));
    let (needs, found) = (read(image).map_err(damaged)?, size(image).map_err(damaged)?);
    let lacking = needs.cpu_features.iter().find(|feature| !CPU_FEATURES.contains(feature));
    let why = if needs.runtime_version != gvisor.version {
        let (saved, own) = (quote(&needs.runtime_version), quote(&gvisor.version));
        format!("it needs runsc {saved}, and its host now has {own}")
    } else if let Some(feature) = lacking {
        format!("it needs the CPU feature {feature}, which its host lacks")
    } else if needs.layout != LAYOUT {
        format!("it has mount layout {}, and this release has {LAYOUT}", needs.layout)
    } else if !gvisor.has_guest_agent(&needs.guest_agent_digest) {
        format!("it needs the guest agent {}, which its host lacks", needs.guest_agent_digest)
    } else if found != needs.size_bytes {
        format!("it is damaged: it has {found} of its {} bytes", needs.size_bytes)
    } else {
        return Ok(Shape { guest_agent: needs.guest_agent_digest, ..gvisor.shape(limits) });
    };
    Err(Error::Unusable(why))
}

fn size(image: &Path) -> io::Result<u64> {
    let files = fs::read_dir(image)?.collect::<io::Result<Vec<_>>>()?;
    let of_runsc = files.iter().filter(|file| file.file_name() != RECORD);
    of_runsc.map(|file| Ok(file.metadata()?.len())).sum()
}
