//! Decides, name by name, what is read from disk and what is taken from the base.

use std::{collections::VecDeque, iter, ops::Range, path::Path};

use rustix::{
    fs::{self, AtFlags, FileType},
    io::Errno,
};

use super::{
    assemble::{Assembler, Step, Walked},
    base::Base,
    file,
};
use crate::{
    Error, Result,
    blob::Ref,
    changes::Change,
    cursor::Cursor,
    inode::{Body, Meta},
    listing::Listing,
    names::{NAME_BYTES, Names},
    node::{self, Item},
    wire::Output,
    xattrs::Holder,
};

pub struct Walker<'a, 'p> {
    cursor: Cursor,
    base: Option<&'p Base<'a>>,
    /// Whether to visit all the base, and read afresh whatever has several names there.
    relink: bool,
    out: Assembler<'a, 'p>,
    /// What is left of [`NAME_BYTES`].
    room: usize,
}

impl<'a, 'p> Walker<'a, 'p> {
    pub fn run(
        directory: &Path,
        base: Option<&'p Base<'a>>,
        relink: bool,
        out: Assembler<'a, 'p>,
    ) -> Result<Walked> {
        let mut walker =
            Self { cursor: Cursor::open(directory)?, base, relink, out, room: NAME_BYTES };
        let meta = match base {
            Some(base) => walker.inherited(base, base.names, Some(base.changes.top()))?,
            None => walker.fresh()?,
        };
        walker.out.finish(meta)
    }

    /// Walks the present directory, which has no counterpart in the base.
    fn fresh(&mut self) -> Result<Meta> {
        let names = self.names()?;
        for number in 0..names.len() {
            let (name, kind) = names.get(number);
            self.visit(name, kind, None, None)?;
        }
        self.room += names.weight();
        self.meta()
    }

    /// Walks the present directory beside its counterpart, a page at a time. It is listed only if
    /// it was touched, and a page is fetched only if something in it differs.
    fn inherited(
        &mut self,
        base: &Base,
        top: Option<Ref>,
        change: Option<&Change>,
    ) -> Result<Meta> {
        let names =
            change.is_some_and(|change| change.touched).then(|| self.names()).transpose()?;
        let mut children = change.iter().flat_map(|change| &change.children).peekable();
        let mut old = Listing::new(top);
        self.fill(base, &mut old)?;
        let mut listed = 0..0;
        loop {
            // The last page also takes every name after its own.
            let last = old.pages.front().filter(|_| old.pages.len() > 1).map(|p| p.last.clone());
            let within = |name: &[u8]| last.as_deref().is_none_or(|last| name <= last);
            let changed: Vec<_> = iter::from_fn(|| children.next_if(|(name, _)| within(name)))
                .map(|(name, number)| (&name[..], base.changes.get(*number)))
                .collect();
            if let Some(names) = &names {
                listed = listed.end..last.as_ref().map_or(names.len(), |last| names.up_to(last));
            }
            let listed = names.as_ref().map(|names| (names, listed.clone()));
            let same = changed.is_empty()
                && !self.relink
                && old.pages.front().is_some_and(|page| {
                    listed.clone().is_none_or(|listed| self.digest(listed) == page.digest)
                });
            if same && let Some(page) = old.skip_page() {
                self.out.push(Step::KeepPage(page))?;
            } else {
                self.fill(base, &mut old)?;
                self.merge(std::mem::take(&mut old.items), &changed, listed)?;
            }
            if last.is_none() {
                break;
            }
        }
        self.room += names.map_or(0, |names| names.weight());
        self.meta()
    }

    /// Visits the names of one page: those `listed`, or else those that were there or changed.
    fn merge(
        &mut self,
        mut old: VecDeque<Item>,
        changed: &[(&[u8], &Change)],
        listed: Option<(&Names, Range<usize>)>,
    ) -> Result<()> {
        if let Some((names, numbers)) = listed {
            for (name, kind) in numbers.map(|number| names.get(number)) {
                while old.pop_front_if(|item| *item.name < *name).is_some() {}
                let change = changed.binary_search_by_key(&name, |(name, _)| name).ok();
                let item = old.pop_front_if(|item| item.name == name);
                self.visit(name, kind, item, change.map(|at| changed[at].1))?;
            }
            return Ok(());
        }
        for (name, change) in changed {
            while let Some(item) = old.pop_front_if(|item| *item.name < **name) {
                self.visit(&item.name.clone(), FileType::Unknown, Some(item), None)?;
            }
            let item = old.pop_front_if(|item| item.name == *name);
            self.visit(name, FileType::Unknown, item, Some(change))?;
        }
        old.into_iter().try_for_each(|item| {
            self.visit(&item.name.clone(), FileType::Unknown, Some(item), None)
        })
    }

    fn visit(
        &mut self,
        name: &[u8],
        mut kind: FileType,
        old: Option<Item>,
        change: Option<&Change>,
    ) -> Result<()> {
        let may_link =
            |old: &Item| !old.inode.link.is_empty() || matches!(old.inode.body, Body::Directory(_));
        let old = match old {
            Some(old) if change.is_none() && !(self.relink && may_link(&old)) => {
                return self.out.push(Step::Keep(old));
            }
            old => self.base.zip(old.map(|old| old.inode.body)),
        };
        let place = self.cursor.here.clone();
        let at = |error: Error| error.at(&place.path_of(name));
        if kind == FileType::Unknown {
            kind = match fs::statat(&place.file, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(stat) => FileType::from_raw_mode(stat.st_mode),
                Err(Errno::NOENT) => return Ok(()),
                Err(errno) => return Err(at(errno.into())),
            };
        }
        if kind != FileType::Directory {
            if let Some((base, Body::File(content))) = &old {
                base.offer(content).map_err(at)?;
            }
            return self.out.push(Step::Read(place, name.to_vec(), kind));
        }
        self.cursor.enter(name).map_err(at)?;
        // Or each level of the recursion would keep a descriptor.
        drop(place);
        self.out.push(Step::Enter)?;
        let meta = match old {
            Some((base, Body::Directory(top))) if !change.is_some_and(|c| c.renewed) => {
                self.inherited(base, top, change)?
            }
            _ => self.fresh()?,
        };
        self.cursor.leave().map_err(|error| self.here(error))?;
        self.out.push(Step::Leave(name.to_vec(), meta))
    }

    fn fill(&self, base: &Base, old: &mut Listing) -> Result<()> {
        let Some(node) = old.wanted() else { return Ok(()) };
        base.node(node).and_then(|node| old.fill(node)).map_err(|error| self.here(error))
    }

    fn digest(&self, (names, numbers): (&Names, Range<usize>)) -> [u8; 16] {
        let mut joined = Vec::new();
        numbers.for_each(|number| joined.raw(names.get(number).0).push(0));
        node::digest(&self.out.packer.remote.reader.secrets.names, &joined)
    }

    fn names(&mut self) -> Result<Names> {
        self.out.packer.remote.progress.check()?;
        let names = Names::read(&self.cursor.here.file, self.room).map_err(|e| self.here(e))?;
        self.room -= names.weight();
        Ok(names)
    }

    fn meta(&self) -> Result<Meta> {
        let directory = &self.cursor.here.file;
        let meta = || file::meta(&fs::fstat(directory)?, &Holder::Open(directory));
        meta().map_err(|error| self.here(error))
    }

    fn here(&self, error: Error) -> Error {
        error.at(&self.cursor.here.path)
    }
}
