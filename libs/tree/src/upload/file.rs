//! Reads one inode from disk.

use std::{collections::VecDeque, fs::File, io};

use rustix::fs::{self, AtFlags, FileType, OFlags, Stat};

use super::{chunker, packer::Packer, pages::ChunkPages};
use crate::{
    Result,
    blob::{Class, Ref},
    cursor::Place,
    inode::{Body, Content, Meta},
    threads::{Pool, Ticket},
    wire::Time,
    xattrs::Holder,
};

/// The chunks of a larger file are shared among the workers.
const LARGE_BYTES: i64 = 4 << 20;

pub struct Found {
    pub stat: Stat,
    pub meta: Meta,
    /// `None` for a file that is left to the walker: it is large, or may have been read already
    /// under another name.
    pub body: Option<Body>,
}

pub fn meta(stat: &Stat, holder: &Holder) -> Result<Meta> {
    Ok(Meta {
        mode: stat.st_mode & 0o7777,
        uid: stat.st_uid,
        gid: stat.st_gid,
        modified: Time { seconds: stat.st_mtime, nanos: stat.st_mtime_nsec as u32 },
        xattrs: holder.read()?,
    })
}

/// Reads anything but a directory.
pub fn read(packer: &Packer, place: &Place, name: &[u8], kind: FileType) -> Result<Found> {
    packer.remote.progress.check()?;
    if kind == FileType::RegularFile {
        let (file, stat) = open(place, name)?;
        let most = if stat.st_nlink > 1 { chunker::SMALLEST as i64 } else { LARGE_BYTES };
        let body = (stat.st_size <= most).then(|| alone(packer, &file, &stat)).transpose()?;
        return Ok(Found { meta: meta(&stat, &Holder::Open(&file))?, stat, body });
    }
    let stat = fs::statat(&place.file, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let (major, minor) = (fs::major(stat.st_rdev), fs::minor(stat.st_rdev));
    let body = match FileType::from_raw_mode(stat.st_mode) {
        FileType::Symlink => Body::Symlink(fs::readlinkat(&place.file, name, [])?.into_bytes()),
        FileType::Fifo => Body::Fifo,
        FileType::Socket => Body::Socket,
        FileType::CharacterDevice => Body::Character(major, minor),
        FileType::BlockDevice => Body::Block(major, minor),
        _ => return Err(replaced().into()),
    };
    let meta = meta(&stat, &Holder::Path(place.full_path_of(name)))?;
    Ok(Found { stat, meta, body: Some(body) })
}

/// Reads the content of a file that [`read`] left.
pub fn read_rest<'a>(
    packer: &'a Packer<'a>,
    pool: &Pool<'a>,
    place: &Place,
    name: &[u8],
) -> Result<Body> {
    let (file, stat) = open(place, name)?;
    if stat.st_size <= LARGE_BYTES {
        return alone(packer, &file, &stat);
    }
    let (mut pages, mut pending) = (ChunkPages::default(), VecDeque::new());
    let mut take = |(offset, length, ticket): (u64, usize, Ticket<Ref>)| {
        pages.push(packer, offset, length, ticket.wait()?)
    };
    chunker::chunks(packer.remote, &file, &stat, |offset, chunk| {
        let (length, chunk) = (chunk.len(), chunk.to_vec());
        pending.push_back((offset, length, pool.run(move || packer.add(Class::Data, &chunk))));
        pending.drain(..pending.len().saturating_sub(pool.window)).try_for_each(&mut take)
    })?;
    pending.into_iter().try_for_each(take)?;
    Ok(Body::File(Content { size: stat.st_size as u64, chunks: pages.finish(packer)? }))
}

fn alone(packer: &Packer, file: &File, stat: &Stat) -> Result<Body> {
    let mut pages = ChunkPages::default();
    chunker::chunks(packer.remote, file, stat, |offset, chunk| {
        pages.push(packer, offset, chunk.len(), packer.add(Class::Data, chunk)?)
    })?;
    Ok(Body::File(Content { size: stat.st_size as u64, chunks: pages.finish(packer)? }))
}

fn open(place: &Place, name: &[u8]) -> Result<(File, Stat)> {
    let file = place.open(name, OFlags::RDONLY, 0)?;
    let stat = fs::fstat(&file)?;
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => Ok((file, stat)),
        _ => Err(replaced().into()),
    }
}

fn replaced() -> io::Error {
    io::Error::other("it was replaced while it was read")
}
