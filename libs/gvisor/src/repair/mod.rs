//! Mends a fault in the images of older releases of gVisor.
//!
//! Before release 20260330 (commit 5d857245b), an entry that was removed from an `epoll` can be saved
//! through a stale link, and then comes back ready. The program that removed it is told of a closed
//! descriptor for ever: an event loop spins, or follows a pointer that it has freed. Later releases
//! clear the mask of such an entry, and this does the same in the image.

mod state;

use std::{
    collections::HashSet,
    fs::File,
    io::{self, BufReader},
    os::unix::fs::FileExt,
    path::Path,
};

use self::state::{State, Value};
use crate::version::release;

const MENDED_IN: u32 = 20_260_330;
const EPOLL: &str = "pkg/sentry/vfs.EpollInstance";
const ENTRY: &str = "pkg/sentry/vfs.epollInterest";

/// Fails, and changes nothing, if the image is not in the format of release 20240729.
pub fn repair(image: &Path, runtime_version: &str) -> io::Result<()> {
    if release(runtime_version).is_none_or(|date| date >= MENDED_IN) {
        return Ok(());
    }
    let file = File::options().read(true).write(true).open(image.join("checkpoint.img"))?;
    let mut state = State::open(BufReader::new(&file))?;
    // The CPU's features come first, and then the kernel.
    for _ in 0..state.begin_graph()? {
        state.object(|_, _| false)?;
    }
    let (mut tables, mut registered, mut masks) = (HashSet::new(), HashSet::new(), Vec::new());
    for _ in 0..state.begin_graph()? {
        // Only its epoll refers to a table, which therefore comes after it.
        let object =
            state.object(|id, name| [EPOLL, ENTRY].contains(&name) || tables.contains(&id))?;
        for (field, value) in object.parts {
            match (object.type_name.as_str(), field.as_str(), value) {
                (EPOLL, "interest", Value::Ref(table)) => drop(tables.insert(table)),
                (ENTRY, "mask", Value::Number(places)) => masks.push((object.id, places)),
                ("", _, Value::Ref(entry)) => drop(registered.insert(entry)),
                _ => {}
            }
        }
    }
    for (_, places) in masks.iter().filter(|(entry, _)| !registered.contains(entry)) {
        // A zero that takes as many bytes as the number did.
        for (index, &place) in places.iter().enumerate() {
            file.write_all_at(&[if index + 1 < places.len() { 0x80 } else { 0 }], place)?;
        }
    }
    Ok(())
}
