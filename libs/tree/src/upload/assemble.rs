//! Hands the walker's steps to the workers in batches, and builds directories from the results in
//! the walker's order. A bounded number of batches is outstanding, which bounds memory and open
//! directories.

use std::{collections::VecDeque, mem, sync::Arc};

use rustix::fs::FileType;

use super::{
    file::{self, Found},
    links::Links,
    packer::Packer,
    pages::NamePages,
};
use crate::{
    Result, Root,
    blob::Class,
    cursor::Place,
    inode::{Body, Inode, Meta},
    node::{Item, NamePage, TOP},
    threads::{Pool, Ticket},
};

const BATCH_STEPS: usize = 32;
const BATCH_DIRECTORIES: usize = 8;

pub enum Step {
    Enter,
    /// Ends the directory that has this name.
    Leave(Vec<u8>, Meta),
    Keep(Item),
    KeepPage(NamePage),
    Read(Arc<Place>, Vec<u8>, FileType),
    /// What a worker makes of `Read`.
    Found(Arc<Place>, Vec<u8>, Found),
}

pub struct Walked {
    pub root: Root,
    pub has_unmet_links: bool,
}

pub struct Assembler<'a, 'p> {
    pub packer: &'a Packer<'a>,
    pool: &'p Pool<'a>,
    batch: Vec<Step>,
    /// How often `batch` changes directory.
    moves: usize,
    pending: VecDeque<Ticket<Vec<Step>>>,
    current: NamePages,
    above: Vec<NamePages>,
    links: Links,
}

impl<'a, 'p> Assembler<'a, 'p> {
    pub fn new(packer: &'a Packer<'a>, pool: &'p Pool<'a>) -> Self {
        Self {
            packer,
            pool,
            batch: Vec::new(),
            moves: 0,
            pending: VecDeque::new(),
            current: NamePages::default(),
            above: Vec::new(),
            links: Links::default(),
        }
    }

    pub fn push(&mut self, step: Step) -> Result<()> {
        if self.batch.is_empty() && self.pending.is_empty() && !matches!(step, Step::Read(..)) {
            return self.take(step);
        }
        self.moves += usize::from(matches!(step, Step::Enter | Step::Leave(..)));
        self.batch.push(step);
        if self.batch.len() >= BATCH_STEPS || self.moves >= BATCH_DIRECTORIES {
            self.dispatch(self.pool.window)?;
        }
        Ok(())
    }

    /// Ends the top directory.
    pub fn finish(mut self, meta: Meta) -> Result<Walked> {
        self.dispatch(0)?;
        let body = Body::Directory(self.current.finish(self.packer)?);
        let mut top = vec![TOP];
        Inode { meta, link: Vec::new(), body }.encode(&mut top);
        let root = Root(self.packer.add(Class::Node, &top)?);
        Ok(Walked { root, has_unmet_links: self.links.has_unmet() })
    }

    /// Sends off the batch, and takes results until at most `outstanding` batches are.
    fn dispatch(&mut self, outstanding: usize) -> Result<()> {
        let (packer, batch) = (self.packer, mem::take(&mut self.batch));
        self.moves = 0;
        packer.remote.progress.check()?;
        let work = move |step| match step {
            Step::Read(place, name, kind) => match file::read(packer, &place, &name, kind) {
                Ok(found) => Ok(Step::Found(place, name, found)),
                Err(error) => Err(error.at(&place.path_of(&name))),
            },
            step => Ok(step),
        };
        self.pending.push_back(self.pool.run(move || batch.into_iter().map(work).collect()));
        while self.pending.len() > outstanding
            && let Some(ticket) = self.pending.pop_front()
        {
            ticket.wait()?.into_iter().try_for_each(|step| self.take(step))?;
        }
        Ok(())
    }

    fn take(&mut self, step: Step) -> Result<()> {
        let item = match step {
            Step::Enter => {
                self.above.push(mem::take(&mut self.current));
                return Ok(());
            }
            Step::Leave(name, meta) => {
                let parent = self.above.pop().expect("the walker leaves only what it entered");
                let names = mem::replace(&mut self.current, parent).finish(self.packer)?;
                Item { name, inode: Inode { meta, link: Vec::new(), body: Body::Directory(names) } }
            }
            Step::Keep(item) => item,
            Step::KeepPage(page) => return self.current.push_page(self.packer, page),
            Step::Read(..) => unreachable!("a worker has done every read"),
            Step::Found(place, name, found) => {
                let path = || place.path_of(&name);
                let read = || file::read_rest(self.packer, self.pool, &place, &name);
                let inode = self.links.resolve(found, path, read).map_err(|e| e.at(&path()))?;
                Item { name, inode }
            }
        };
        self.current.push(self.packer, item)
    }
}
