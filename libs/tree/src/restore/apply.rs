//! Follows a plan.
//!
//! Directories are made and names removed at once. Files are written by workers, in batches.
//! Whatever must come after them, such as a directory's time or a hard link, waits until every
//! batch up to its own is done.

use std::{collections::VecDeque, fs::File, mem, path::Path, sync::Arc, sync::mpsc::Receiver, vec};

use rustix::fs::{self, AtFlags, FallocateFlags, Mode, OFlags};

use super::{
    plan::{Step, Window},
    write::{self, Piece},
};
use crate::{
    Error, Result,
    cursor::{Cursor, Place},
    inode::Meta,
    listing::Extent,
    node::Item,
    pack::Sealed,
    threads::{Pool, Remote, Ticket},
    xattrs::Holder,
};

const BATCH_JOBS: usize = 32;
const BATCH_BYTES: usize = 1 << 20;
const BATCH_DESCRIPTORS: usize = 8;

struct Opened {
    file: File,
    path: Vec<u8>,
}

enum Job {
    Make(Arc<Place>, Item, Vec<Piece>),
    Write(Arc<Opened>, Piece),
}

enum After {
    Directory(Arc<Place>, Meta),
    File(Arc<Opened>, Meta),
    Link { place: Arc<Place>, name: Vec<u8>, first: Vec<u8> },
}

#[derive(Default)]
struct Batch {
    jobs: Vec<Job>,
    after: Vec<After>,
    bytes: usize,
    descriptors: usize,
}

pub struct Applier<'a> {
    remote: &'a Remote<'a>,
    pool: Pool<'a>,
    cursor: Cursor,
    /// Finds the first names of hard links.
    link_cursor: Cursor,
    opened: Option<Arc<Opened>>,
    blobs: vec::IntoIter<Option<Sealed>>,
    batch: Batch,
    pending: VecDeque<(Ticket<()>, Vec<After>)>,
}

impl<'a> Applier<'a> {
    pub fn new(remote: &'a Remote<'a>, pool: Pool<'a>, directory: &Path) -> Result<Self> {
        Ok(Self {
            remote,
            pool,
            cursor: Cursor::open(directory)?,
            link_cursor: Cursor::open(directory)?,
            opened: None,
            blobs: Vec::new().into_iter(),
            batch: Batch::default(),
            pending: VecDeque::new(),
        })
    }

    pub fn run(mut self, windows: Receiver<Window>) -> Result<()> {
        Holder::Open(&self.cursor.here.file).clear()?;
        for Window { steps, blobs } in windows {
            self.blobs = self.remote.wait(blobs)?.into_iter();
            for step in steps {
                self.remote.progress.check()?;
                self.step(step)?;
                let Batch { jobs, after, bytes, descriptors } = &self.batch;
                if jobs.len() + after.len() >= BATCH_JOBS
                    || *bytes >= BATCH_BYTES
                    || *descriptors >= BATCH_DESCRIPTORS
                {
                    self.dispatch(self.pool.window)?;
                }
            }
        }
        self.dispatch(0)
    }

    fn step(&mut self, step: Step) -> Result<()> {
        let place = self.cursor.here.clone();
        let at = |name: &[u8], error: Error| error.at(&place.path_of(name));
        match step {
            Step::Enter { name, new } => self.enter(&name, new).map_err(|e| at(&name, e))?,
            Step::Leave(meta) => {
                self.batch.descriptors += 1;
                let left = self.cursor.leave().map_err(|error| error.at(&place.path))?;
                self.batch.after.push(After::Directory(left, meta));
            }
            Step::Remove(name) => write::remove(&mut self.cursor, &name, self.remote.progress)
                .map_err(|error| at(&name, error))?,
            Step::Make(item, extents) => {
                let pieces = extents.into_iter().map(|extent| self.piece(extent)).collect();
                self.batch.jobs.push(Job::Make(place, item, pieces));
            }
            Step::Link { name, first } => self.batch.after.push(After::Link { place, name, first }),
            Step::Open { name, size, new } => {
                let file = open(&place, &name, size, new).map_err(|error| at(&name, error))?;
                self.opened = Some(Arc::new(Opened { file, path: place.path_of(&name) }));
                self.batch.descriptors += 1;
            }
            Step::Write(extent) => {
                let job = Job::Write(self.opened(), self.piece(extent));
                self.batch.jobs.push(job);
            }
            Step::Punch(hole) => {
                let Opened { file, path } = &*self.opened();
                let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                fs::fallocate(file, flags, hole.start, hole.end - hole.start)
                    .map_err(|errno| Error::from(errno).at(path))?;
            }
            Step::Close(meta) => {
                self.batch.after.push(After::File(self.opened(), meta));
                self.opened = None;
            }
        }
        Ok(())
    }

    fn enter(&mut self, name: &[u8], new: bool) -> Result<()> {
        self.batch.descriptors += 1;
        if new {
            fs::mkdirat(&self.cursor.here.file, name, Mode::from_raw_mode(0o755))?;
        }
        self.cursor.enter(name)?;
        // A default ACL would pass to what is made here. `Leave` sets those that are to stay.
        if new { Ok(()) } else { Holder::Open(&self.cursor.here.file).clear() }
    }

    fn opened(&self) -> Arc<Opened> {
        self.opened.clone().expect("the plan opens a file before it writes")
    }

    fn piece(&mut self, extent: Extent) -> Piece {
        self.batch.bytes += extent.length();
        Piece { extent, sealed: self.blobs.next().flatten() }
    }

    /// Sends off the batch, and finishes earlier ones until at most `outstanding` are left.
    fn dispatch(&mut self, outstanding: usize) -> Result<()> {
        let (remote, Batch { jobs, after, .. }) = (self.remote, mem::take(&mut self.batch));
        let work = move |job| match job {
            Job::Make(place, item, pieces) => write::make(remote, &place, &item, pieces)
                .map_err(|error| error.at(&place.path_of(&item.name))),
            Job::Write(to, piece) => piece.write(remote, &to.file).map_err(|e| e.at(&to.path)),
        };
        self.pending.push_back((self.pool.run(move || jobs.into_iter().try_for_each(work)), after));
        while self.pending.len() > outstanding
            && let Some((ticket, after)) = self.pending.pop_front()
        {
            ticket.wait()?;
            after.into_iter().try_for_each(|after| self.finish(after))?;
        }
        Ok(())
    }

    fn finish(&mut self, after: After) -> Result<()> {
        match after {
            After::Directory(it, meta) => {
                write::settle(&it.file, &meta).map_err(|e| e.at(&it.path))
            }
            After::File(it, meta) => write::settle(&it.file, &meta).map_err(|e| e.at(&it.path)),
            After::Link { place, name, first } => {
                self.link(&place, &name, &first).map_err(|error| error.at(&place.path_of(&name)))
            }
        }
    }

    fn link(&mut self, place: &Place, name: &[u8], first: &[u8]) -> Result<()> {
        let cut = first.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
        self.link_cursor.go(&first[..cut])?;
        let from = &self.link_cursor.here.file;
        Ok(fs::linkat(from, &first[cut..], &place.file, name, AtFlags::empty())?)
    }
}

fn open(place: &Place, name: &[u8], size: u64, new: bool) -> Result<File> {
    let create = if new { OFlags::CREATE | OFlags::EXCL } else { OFlags::empty() };
    let file = place.open(name, OFlags::WRONLY | create, 0o600)?;
    if !new {
        let stat = fs::fstat(&file)?;
        if !fs::FileType::from_raw_mode(stat.st_mode).is_file() || stat.st_nlink != 1 {
            return Err(std::io::Error::other("it is not as the base has it").into());
        }
        Holder::Open(&file).clear()?;
    }
    file.set_len(size)?;
    Ok(file)
}
