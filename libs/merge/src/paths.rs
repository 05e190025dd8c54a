//! What becomes of each path that the source has changed. A directory is only the way to its files.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{path::parents, snapshot::v1::conflict::Kind};

use crate::git;

/// `F` is anything but a directory. Memory grows with the source's changes alone.
pub struct Paths<F> {
    changes: BTreeMap<Vec<u8>, Versions<F>>,
    /// Paths at which the source has put a file and the target a directory, or the reverse.
    clashes: BTreeSet<Vec<u8>>,
    /// The `.git` directories that the source has changed, and whether the target has too.
    repositories: BTreeMap<Vec<u8>, bool>,
}

struct Versions<F> {
    base: Option<F>,
    theirs: Option<F>,
    /// `None` while it is as the base has it.
    ours: Option<Option<F>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision<F> {
    /// Only the source has changed it.
    Take {
        ours: Option<F>,
        theirs: Option<F>,
    },
    /// Both have, and perhaps alike.
    Both {
        base: Option<F>,
        ours: Option<F>,
        theirs: Option<F>,
    },
    Conflict(Kind),
}

impl<F> Default for Paths<F> {
    fn default() -> Self {
        Self { changes: BTreeMap::new(), clashes: BTreeSet::new(), repositories: BTreeMap::new() }
    }
}

impl<F> Paths<F> {
    /// All of these come before any [`Self::ours`].
    pub fn theirs(&mut self, path: Vec<u8>, base: Option<F>, theirs: Option<F>) {
        if let Some((repository, within)) = git::split(&path) {
            if git::is_passing(within) {
                return;
            }
            self.repositories.entry(repository.into()).or_default();
        }
        self.changes.insert(path, Versions { base, theirs, ours: None });
    }

    pub fn ours(&mut self, path: &[u8], ours: Option<F>) {
        if let Some((repository, within)) = git::split(path)
            && let Some(shared) = self.repositories.get_mut(repository)
        {
            // Merely asking for the status writes the index.
            *shared |= within != b"index" && !git::is_passing(within);
        }
        if ours.is_some() {
            let is_put = |versions: &Versions<F>| versions.theirs.is_some();
            let above = parents(path).filter(|it| self.changes.get(*it).is_some_and(is_put));
            self.clashes.extend(above.map(Vec::from));
            let directory = [path, b"/"].concat();
            let below = self.changes.range(directory.clone()..);
            let below = below.take_while(|(path, _)| path.starts_with(&directory));
            self.clashes.extend(below.filter(|(_, it)| is_put(it)).map(|(path, _)| path.clone()));
        }
        if let Some(versions) = self.changes.get_mut(path) {
            versions.ours = Some(ours);
        }
    }

    /// Has a repository count as one that the target has changed.
    pub fn protect(&mut self, repository: &[u8]) {
        self.repositories.insert(repository.into(), true);
    }

    /// The `.git` directories that the source has changed, and whether the target has too. Mixing the
    /// files of such a one would corrupt it, so [`Self::decide`] leaves it out.
    pub fn repositories(&self) -> impl Iterator<Item = (&[u8], bool)> {
        self.repositories.iter().map(|(path, &shared)| (&path[..], shared))
    }

    pub fn decide(self) -> impl Iterator<Item = (Vec<u8>, Decision<F>)> {
        let Self { changes, clashes, repositories } = self;
        changes.into_iter().filter_map(move |(path, Versions { base, theirs, ours })| {
            let decision = match (git::split(&path), ours) {
                (Some((repository, _)), _) if repositories[repository] => return None,
                _ if clashes.contains(&path) => Decision::Conflict(Kind::FileDirectory),
                (_, None) => Decision::Take { ours: base, theirs },
                (Some(_), Some(ours)) => Decision::Take { ours, theirs },
                (None, Some(ours)) => Decision::Both { base, ours, theirs },
            };
            Some((path, decision))
        })
    }
}
