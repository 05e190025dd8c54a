//! Saving what a guest knows of a share, and carrying on from that over a copy of the tree. A merge or
//! a scope may have made the copy differ, so the guest is then told what to forget.

use std::io::{self, Read, Write};

use prost::Message;
use rustix::{
    fs::{self, OFlags, Stat},
    io::Errno,
};

use super::{
    Share, State,
    content::{access, regular},
    handles::{Handle, Handles},
};
use crate::{
    Outcome,
    control::Error,
    nodes::{Name, Nodes, ROOT, Table},
};

#[derive(Clone, PartialEq, Message)]
struct Saved {
    #[prost(message, optional, tag = "1")]
    table: Option<Table>,
    #[prost(message, repeated, tag = "2")]
    open: Vec<Open>,
    #[prost(uint64, tag = "3")]
    last_handle: u64,
    #[prost(message, repeated, tag = "4")]
    absent: Vec<Name>,
}

#[derive(Clone, PartialEq, Message)]
struct Open {
    #[prost(uint64, tag = "1")]
    node: u64,
    #[prost(uint64, tag = "2")]
    number: u64,
    #[prost(uint32, tag = "3")]
    access: u32,
    #[prost(bytes, tag = "4")]
    path: Vec<u8>,
}

/// What a guest is to drop from its caches.
pub enum Stale {
    Node(u64),
    Name(Name),
}

impl Share {
    /// The files that are open.
    pub fn open_paths(&self) -> Vec<Vec<u8>> {
        let state = self.state();
        state
            .handles
            .all
            .iter()
            .filter_map(|(&(node, _), handle)| self.path_to_reopen(&state, node, handle).ok())
            .collect()
    }

    pub fn save(&self, mut to: impl Write) -> Result<(), Error> {
        let (state, mut open) = (self.state(), Vec::new());
        for (&(node, number), handle) in &state.handles.all {
            let path = self.path_to_reopen(&state, node, handle);
            let deleted = |_| Error::DeletedFile(String::from_utf8_lossy(&handle.path).into());

            open.push(Open { node, number, access: handle.access, path: path.map_err(deleted)? });
        }
        let saved = Saved {
            table: Some(state.nodes.table.clone()),
            open,
            last_handle: state.handles.last,
            absent: state.nodes.absent.iter().cloned().collect(),
        };
        drop(state);
        Ok(to.write_all(&saved.encode_to_vec())?)
    }

    pub fn load(&self, mut from: impl Read) -> Result<(), Error> {
        let mut bytes = Vec::new();
        from.read_to_end(&mut bytes)?;
        let Saved { table, open, last_handle, absent } =
            Saved::decode(&*bytes).map_err(io::Error::from)?;
        let mut handles = Handles { last: last_handle, ..Handles::default() };
        for Open { node, number, access: bits, path } in open {
            let flags = access(OFlags::from_bits_retain(bits));
            let file =
                regular(|safely| self.open_path(&path, flags | safely)).map_err(|error| {
                    Error::Failed(format!("cannot open {} again: {error}", path.escape_ascii()))
                })?;
            handles.all.insert((node, number), Handle { file: file.into(), access: bits, path });
        }
        let mut nodes = Nodes::new(table, self.is_cached());
        nodes.absent.extend(absent);
        *self.state() =
            State { nodes, handles, listings: <_>::default(), unreviewed: self.is_cached() };
        Ok(())
    }

    /// Has the next review look at everything.
    pub fn doubt(&self) {
        self.state().unreviewed = true;
    }

    /// The first time after a load or a doubt, looks at every file that the guest knows. No request is in progress.
    pub fn review(&self) -> Vec<Stale> {
        if !std::mem::take(&mut self.state().unreviewed) {
            return Vec::new();
        }
        let (mut stale, mut lost, mut renumbered) = (vec![Stale::Node(ROOT)], Vec::new(), false);
        let all = self.state().nodes.all();
        for id in all.into_iter().filter(|&id| id != ROOT) {
            let Ok(node) = self.state().nodes.get(id).cloned() else { continue };
            let mut found = None::<Stat>;
            for name in &node.names {
                let is_it = |stat: &Stat| {
                    node.is_like(stat) && found.is_none_or(|it| it.st_ino == stat.st_ino)
                };
                match self.find(name).ok().filter(is_it) {
                    Some(stat) => found = Some(stat),
                    None => lost.push(name.clone()),
                }
            }
            if let Some(stat) = &found {
                renumbered |= stat.st_ino != node.inode;
                self.state().nodes.located(id, stat.st_ino);
            }
            // A scope changes a listing and nothing else.
            let changed = !found.is_some_and(|stat| node.is_unchanged(&stat));
            if changed || node.kind().is_dir() || self.has_no_pages(id) {
                stale.push(Stale::Node(id));
            }
        }
        let mut appeared = self.state().nodes.absent.clone();
        appeared.retain(|name| self.find(name).err() != Some(Errno::NOENT));
        stale.extend(appeared.iter().cloned().map(Stale::Name));

        let State { nodes, handles, listings, .. } = &mut *self.state();
        *listings = <_>::default();
        nodes.absent.retain(|name| !appeared.contains(name));
        nodes.table.epoch += u64::from(renumbered);
        // An open file that a scope now hides is still saved by its path.
        let needed = nodes.with_ancestors(handles.all.keys().map(|&(node, _)| node).collect());
        for name in &lost {
            if nodes.named(name).is_some_and(|id| !needed.contains(&id)) {
                nodes.give(name.clone(), None);
            }
        }
        stale.into_iter().chain(lost.into_iter().map(Stale::Name)).collect()
    }

    fn find(&self, name: &Name) -> Outcome<Stat> {
        let path = self.state().nodes.path_of(name)?;
        fs::fstat(self.open_path(&path, OFlags::PATH)?)
    }

    /// What somebody else has replaced is found at its old path, as it now is.
    fn path_to_reopen(&self, state: &State, node: u64, handle: &Handle) -> Outcome<Vec<u8>> {
        let replaced = |error| if self.is_cached() { Err(error) } else { Ok(handle.path.clone()) };
        state.nodes.path(node).or_else(replaced)
    }
}
