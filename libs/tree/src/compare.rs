//! What differs between two trees, found without fetching what they share.
//!
//! Content, kind and permissions count. Times, owners, extended attributes and hard links do not, and
//! nor do directories themselves: only what is in them.

use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, future, stream, stream::BoxStream};

use crate::{
    Archive, Entry, Error, Result, Root,
    blob::Ref,
    inode::{Body, DEPTH, join},
    listing::{Extents, Listing, Listings, Next},
    node::Item,
};

/// A path at which at least one side has something other than a directory.
#[derive(Clone, Debug)]
pub struct Difference {
    pub path: Vec<u8>,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
    /// Both sides have it, and only its permissions differ.
    pub same_content: bool,
}

/// Each path stands for all below it too, and is names joined by single slashes.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// With none, everything.
    pub only: Vec<Vec<u8>>,
    pub except: Vec<Vec<u8>>,
}

impl Selection {
    pub fn has(&self, path: &[u8]) -> bool {
        let is_in = |tops: &[Vec<u8>]| tops.iter().any(|top| is_within(path, top));
        (self.only.is_empty() || is_in(&self.only)) && !is_in(&self.except)
    }

    fn may_have_some_of(&self, directory: &[u8]) -> bool {
        self.has(directory) || self.only.iter().any(|top| is_within(top, directory))
    }
}

fn is_within(path: &[u8], top: &[u8]) -> bool {
    top.is_empty() || matches!(path.strip_prefix(top), Some([] | [b'/', ..]))
}

impl Archive {
    /// Depth first, with the names of each directory in the order of their bytes. What is removed comes
    /// before whatever takes its place.
    pub fn compare(
        &self,
        roots: [&Root; 2],
        selection: Selection,
    ) -> BoxStream<'static, Result<Difference>> {
        let (archive, [old, new]) = (self.clone(), roots.map(|root| root.0));
        let begin = async move {
            let (old, new) = tokio::try_join!(archive.reader.node(old), archive.reader.node(new))?;
            Ok(archive.walk(Listings::new(old.into_top()?.1, new.into_top()?.1), selection))
        };
        begin.try_flatten_stream().boxed()
    }

    /// All but the directories, with their paths, in the same order.
    pub fn files(
        &self,
        root: &Root,
        selection: Selection,
    ) -> BoxStream<'static, Result<(Vec<u8>, Entry)>> {
        let (archive, root) = (self.clone(), root.0);
        let begin = async move {
            let (_, names) = archive.reader.node(root).await?.into_top()?;
            Ok(archive.walk(Listings::new(None, names), selection))
        };
        let added = |Difference { path, new, .. }| future::ok(new.map(|new| (path, new)));
        begin.try_flatten_stream().try_filter_map(added).boxed()
    }

    fn walk(
        self,
        listings: Listings,
        selection: Selection,
    ) -> impl Stream<Item = Result<Difference>> {
        let levels = vec![Level { listings, parent: 0, then: None }];
        let walk = Walk { archive: self, selection, levels, path: Vec::new() };
        stream::try_unfold(walk, |mut walk| async move {
            Ok(walk.next().await?.map(|found| (found, walk)))
        })
    }

    /// Equal bytes may be in different chunks, since one side can have a hole where the other has zeros.
    pub async fn same_content(&self, old: &Entry, new: &Entry) -> Result<bool> {
        let (Body::File(was), Body::File(is)) = (&old.body, &new.body) else {
            return Ok(old.body == new.body);
        };
        if was.size != is.size || was.same(is) {
            return Ok(was.size == is.size);
        }
        let (mut was, mut is, mut at) = (Extents::new(was), Extents::new(is), 0);
        loop {
            let was = self.reader.extent_after(&mut was, at).await?;
            let is = self.reader.extent_after(&mut is, at).await?;
            let Some(first) = was.into_iter().chain(is).min_by_key(|extent| extent.start) else {
                return Ok(true);
            };
            let same = match was.zip(is) {
                Some((a, b)) if (a.start, a.end) == (b.start, b.end) => a.blob.id == b.blob.id,
                _ => {
                    let range = first.start.max(at)..first.end;
                    let read = |file| self.read(file, range.clone()).try_collect::<Vec<_>>();
                    let (was, is) = tokio::try_join!(read(old), read(new))?;
                    was.concat() == is.concat()
                }
            };
            if !same {
                return Ok(false);
            }
            at = first.end;
        }
    }
}

struct Walk {
    archive: Archive,
    selection: Selection,
    levels: Vec<Level>,
    /// Of the last level.
    path: Vec<u8>,
}

struct Level {
    listings: Listings,
    /// The length of its parent's path.
    parent: usize,
    /// The file that takes this directory's place.
    then: Option<Difference>,
}

impl Walk {
    async fn next(&mut self) -> Result<Option<Difference>> {
        while let Some(Level { listings, parent, then }) = self.levels.last_mut() {
            let found = match listings.step() {
                Next::Fill => {
                    let fill = |listing| fill(&self.archive, listing);
                    let filled = tokio::try_join!(fill(&mut listings.old), fill(&mut listings.new));
                    filled.map(|_| None).map_err(|error| error.at(&self.path))?
                }
                Next::Name(old, new) => self.visit(old, new).await?,
                Next::End => {
                    let then = then.take();
                    self.path.truncate(*parent);
                    self.levels.pop();
                    then
                }
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    async fn visit(&mut self, old: Option<Item>, new: Option<Item>) -> Result<Option<Difference>> {
        let Some(Item { name, .. }) = old.as_ref().or(new.as_ref()) else { return Ok(None) };
        let path = join(&self.path, name);
        let [(old, old_names), (new, new_names)] = [old, new].map(file_or_names);
        let mut found = self.differ(&path, old, new).await.map_err(|error| error.at(&path))?;
        if old_names.or(new_names).is_some() && self.selection.may_have_some_of(&path) {
            if self.levels.len() > DEPTH {
                return Err(Error::Limit(format!("directories are nested over {DEPTH} deep")));
            }
            let (listings, then) =
                (Listings::new(old_names, new_names), found.take_if(|found| found.new.is_some()));
            self.levels.push(Level { listings, parent: self.path.len(), then });
            self.path = path;
        }
        Ok(found)
    }

    async fn differ(
        &self,
        path: &[u8],
        old: Option<Entry>,
        new: Option<Entry>,
    ) -> Result<Option<Difference>> {
        let same_content = match (&old, &new) {
            _ if !self.selection.has(path) => return Ok(None),
            (None, None) => return Ok(None),
            (Some(old), Some(new)) => match self.archive.same_content(old, new).await? {
                true if old.mode == new.mode => return Ok(None),
                same => same,
            },
            _ => false,
        };
        Ok(Some(Difference { path: path.to_vec(), old, new, same_content }))
    }
}

fn file_or_names(item: Option<Item>) -> (Option<Entry>, Option<Ref>) {
    match item.as_ref().map(|item| &item.inode.body) {
        Some(&Body::Directory(names)) => (None, names),
        _ => (item.map(Entry::new), None),
    }
}

async fn fill(archive: &Archive, listing: &mut Listing) -> Result<()> {
    let Some(node) = listing.wanted() else { return Ok(()) };
    listing.fill(archive.reader.node(node).await?)
}
