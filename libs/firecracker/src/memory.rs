//! Saving a guest to a directory, and loading it into a new instance.
//!
//! An instance keeps its memory as of its last save or load. A save begins as a clone of that, and the
//! VMM writes into it only the pages that have changed since, so each image is whole and costs little.
//! Guests that load one image map its one file, and share every page that they do not write.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use berth_runtime::{Error, Instance, Result};
use serde::{Deserialize, Serialize};

use crate::{
    api::{Call, LOADED, SAVED},
    disks::{self, clone_file, scratch_files},
    files,
    jail::{Jail, create_for_vmm},
    work,
};

const STATE: &str = "state";
const MEMORY: &str = "memory";
const CONTENTS: &str = "contents.v1.json";
const WRITING: &str = "writing";
/// The refusals after which Firecracker still knows which pages have changed. After any other, the
/// next save writes all of the guest's memory.
const HARMLESS: [&str; 2] = ["Cannot write memory file", "the snapshot backing file"];

/// What tells whether an image is whole. Its files are sparse, so their lengths are not its size.
#[derive(Serialize, Deserialize)]
struct Contents {
    lengths: BTreeMap<PathBuf, u64>,
    bytes: u64,
}

pub fn save(instance: &Instance, image: &Path) -> Result<()> {
    let (work, mark) = (work(instance), instance.directory.join(WRITING));
    files::save(instance, image)?;
    let whole = !work.join(MEMORY).try_exists()?;
    match whole {
        true => create_for_vmm(&image.join(MEMORY)).map(drop)?,
        false => clone_file(&work.join(MEMORY), &image.join(MEMORY))?,
    }
    fs::write(&mark, "")?;
    if let Err(error) = write(instance, image, whole) {
        if HARMLESS.iter().any(|words| error.to_string().contains(words)) {
            fs::remove_file(mark)?;
        }
        return Err(explain(error));
    }
    keep(&image.join(MEMORY), &work)?;
    fs::remove_file(mark)?;
    scratch_files().iter().try_for_each(|file| clone_file(&work.join(file), &image.join(file)))?;
    Ok(describe(image)?)
}

pub fn resume(instance: &Instance) -> Result<()> {
    let (jail, mark) = (Jail(instance), instance.directory.join(WRITING));
    let paused = jail.call(Call::Describe)?["state"] == "Paused";
    if mark.try_exists()? {
        jail.hide(&SAVED)?;
        fs::remove_file(work(instance).join(MEMORY)).ok();
        if paused {
            // Release 1.16.1 leaves vsock deaf after a pause with no save. This one fails for want of
            // its files, and has told the guest by then.
            jail.call(Call::Save { whole: false }).ok();
        }
        fs::remove_file(mark)?;
    }
    if paused {
        jail.call(Call::Resume)?;
    }
    files::connect(instance)
}

pub fn load(instance: &Instance, image: &Path) -> Result<()> {
    let work = work(instance);
    scratch_files().iter().try_for_each(|file| clone_file(&image.join(file), &work.join(file)))?;
    disks::show_scratch(&Jail(instance), &work)?;
    keep(&image.join(MEMORY), &work)?;
    files::load(instance, image)?;
    run(instance, image.join(STATE), image.join(MEMORY))?;
    files::connect(instance)
}

pub fn save_template(instance: &Instance, template: &Path) -> Result<()> {
    create_for_vmm(&template.join(MEMORY))?;
    write(instance, template, false)
}

/// It maps a clone, since pages that tenants shared would tell each what the others' kernels do.
pub fn start_from(instance: &Instance, template: &Path, work: &Path) -> Result<()> {
    keep(&template.join(MEMORY), work)?;
    run(instance, template.join(STATE), work.join(MEMORY))
}

pub fn size(image: &Path) -> io::Result<u64> {
    let Contents { lengths, bytes } = serde_json::from_slice(&fs::read(image.join(CONTENTS))?)?;
    for (name, length) in lengths {
        let found = fs::metadata(image.join(&name))?.len();
        if found != length {
            return Err(io::Error::other(format!(
                "{} has {found} of its {length} bytes",
                name.display()
            )));
        }
    }
    Ok(bytes)
}

/// Leaves the guest paused.
fn write(instance: &Instance, into: &Path, whole: bool) -> Result<()> {
    let jail = Jail(instance);
    create_for_vmm(&into.join(STATE))?;
    jail.show(&[(SAVED[0], into.join(STATE)), (SAVED[1], into.join(MEMORY))], true)?;
    let written = jail.call(Call::Pause).and_then(|_| jail.call(Call::Save { whole }));
    jail.hide(&SAVED)?;
    written.map(drop)
}

fn run(instance: &Instance, state: PathBuf, memory: PathBuf) -> Result<()> {
    let jail = Jail(instance);
    jail.show(&[(LOADED[0], state), (LOADED[1], memory)], false)?;
    jail.call(Call::Load)?;
    jail.seal()?;
    jail.call(Call::Resume).map(drop)
}

/// The file that this replaces may be mapped, so it is never written.
fn keep(memory: &Path, work: &Path) -> io::Result<()> {
    clone_file(memory, &work.join("partial"))?;
    fs::rename(work.join("partial"), work.join(MEMORY))
}

fn describe(image: &Path) -> io::Result<()> {
    let mut contents = Contents { lengths: BTreeMap::new(), bytes: 0 };
    for entry in fs::read_dir(image)? {
        let (name, found) = entry.and_then(|entry| Ok((entry.file_name(), entry.metadata()?)))?;
        contents.lengths.insert(name.into(), found.len());
        contents.bytes += found.blocks() * 512;
    }
    fs::write(image.join(CONTENTS), serde_json::to_vec(&contents)?)
}

/// Firecracker has only words for a write that found no room.
fn explain(refusal: Error) -> Error {
    let full = [rustix::io::Errno::DQUOT, rustix::io::Errno::NOSPC].map(io::Error::from);
    let said = refusal.to_string();
    full.into_iter().find(|error| said.contains(&error.to_string())).map_or(refusal, Error::Io)
}
