//! A tree of saved memory: its runtime's files, and a record of what they need.

use std::{
    fs::{self, File},
    io,
    path::Path,
    time::Duration,
};

use berth_api::{common::v1::SavedMemory, limits::quote};
use berth_runtime::{Kind, Limits, RECORD, Runtime, Shape};
use prost::Message;

use crate::{
    error::{Error, Result},
    host::Host,
};

/// Completes an image that `runtime` has written.
pub fn record(
    image: &Path,
    runtime: &dyn Runtime,
    shape: &Shape,
    frozen: Option<Duration>,
) -> io::Result<()> {
    runtime.finish_image(image);
    let memory = SavedMemory {
        runtime: runtime.engine().runtime,
        runtime_version: shape.runtime_version.clone(),
        cpu_features: runtime.engine().cpu_features.clone(),
        layout: shape.layout,
        guest_agent_digest: shape.guest_agent.clone(),
        size_bytes: runtime.measure(image)?,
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

impl Host {
    /// The shape that can load `image` on this host, or why none can.
    pub fn shape_for(&self, image: &Path, kind: Kind, limits: Limits) -> Result<Shape> {
        let (runtime, fresh) = (self.runtimes.get(kind)?, self.shape(kind, limits)?);
        let damaged =
            |cause: io::Error| Error::Unusable(format!("it is damaged or missing: {cause}"));
        let (needs, found) =
            (read(image).map_err(damaged)?, runtime.measure(image).map_err(damaged)?);
        let lacking =
            needs.cpu_features.iter().find(|it| !runtime.engine().cpu_features.contains(it));
        let why = if (needs.runtime().or_gvisor(), &needs.runtime_version)
            != (kind, &fresh.runtime_version)
        {
            let (saved, own) = (quote(&needs.runtime_version), quote(&fresh.runtime_version));
            format!("it needs {} {saved}, and its host now has {own}", needs.runtime().program())
        } else if let Some(feature) = lacking {
            format!("it needs the CPU feature {feature}, which its host lacks")
        } else if needs.layout != fresh.layout {
            format!("it has mount layout {}, and this release has {}", needs.layout, fresh.layout)
        } else if !self.agents.has(&needs.guest_agent_digest) {
            format!("it needs the guest agent {}, which its host lacks", needs.guest_agent_digest)
        } else if found != needs.size_bytes {
            format!("it is damaged: it has {found} of its {} bytes", needs.size_bytes)
        } else {
            return Ok(Shape { guest_agent: needs.guest_agent_digest, ..fresh });
        };
        Err(Error::Unusable(why))
    }
}
