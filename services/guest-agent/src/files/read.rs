//! Reading a file. A reader that stalls holds two chunks and no thread.

use std::{
    fs::{self, File},
    io::{self, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use berth_api::{Fault, limits::CHUNK_BYTES};
use bytes::Bytes;
use futures::{FutureExt, Stream, stream};
use rustix::{
    buffer::spare_capacity,
    fs::{Mode, OFlags},
    io::Errno,
};

use super::path::at;
use crate::task::blocking;

/// Opens a regular file and nothing else: opening a FIFO or a device can block, or do something.
pub fn open_regular(path: &Path) -> io::Result<File> {
    check_regular(&fs::metadata(path)?)?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    check_regular(&file.metadata()?).map(|()| file)
}

pub fn check_regular(metadata: &fs::Metadata) -> io::Result<()> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(io::Error::other("not a regular file")),
    }
}

/// Up to `limit` bytes from `offset`. Each chunk is read while the one before it is being sent.
pub async fn read(
    path: PathBuf,
    offset: u64,
    limit: u64,
) -> Result<impl Stream<Item = Result<Bytes, Fault>>, Fault> {
    let first = blocking(move || {
        let mut file = open_regular(&path).map_err(at(&path))?;
        if offset > 0 {
            file.seek(SeekFrom::Start(offset)).map_err(at(&path))?;
        }
        Source { path, file, remaining: limit }.next()
    })
    .await?;
    Ok(stream::try_unfold(Some(std::future::ready(Ok(first)).boxed()), |reading| async {
        let Some(reading) = reading else { return Ok(None) };
        let (data, rest): (Bytes, Option<Source>) = reading.await?;
        let next = rest.map(|source| blocking(|| source.next()).boxed());
        Ok((!data.is_empty()).then_some((data, next)))
    }))
}

struct Source {
    path: PathBuf,
    file: File,
    remaining: u64,
}

impl Source {
    /// The next chunk, and itself unless that was the last.
    fn next(mut self) -> Result<(Bytes, Option<Self>), Fault> {
        let wanted = self.remaining.min(CHUNK_BYTES as u64) as usize;
        let mut data = Vec::with_capacity(wanted);
        while data.len() < wanted
            && rustix::io::read(&self.file, spare_capacity(&mut data)).map_err(at(&self.path))? > 0
        {
        }
        data.truncate(wanted);
        self.remaining -= data.len() as u64;
        let more = data.len() == wanted && self.remaining > 0;
        Ok((data.into(), more.then_some(self)))
    }
}
