//! Turns a merge's edits into steps, with all that they need from the workspace that is merged.

use std::collections::HashSet;

use berth_api::{
    Reason,
    mesh::v1::{Edit, edit::Action},
    path::parents,
};
use berth_tree::{Archive, Entry, Kind, Root};
use futures::TryStreamExt;
use tokio::sync::mpsc::Sender;

use super::edit::Step;
use crate::{
    durable::Located,
    error::{Error, Result},
};

pub struct Source {
    archive: Archive,
    root: Root,
}

impl Source {
    pub fn new(from: Located) -> Result<Self> {
        Ok(Self { root: Root::from_bytes(&from.stored.volume)?, archive: from.archive })
    }

    /// Fails, among other things, if the steps are no longer taken.
    pub async fn feed(&self, edits: &[Edit], steps: Sender<Step>) -> Result<()> {
        let send = |step| async { steps.send(step).await.map_err(|_| Error::Overtaken) };
        let (mut made, mut kept) = (HashSet::new(), HashSet::new());
        for edit in edits {
            let (path, expected, mode) = (edit.path.clone(), edit.expected.clone(), edit.mode);
            match edit.action() {
                Action::Append => send(Step::Data(edit.content.clone())).await?,
                Action::Remove => {
                    send(Step::Remove { path: path.clone(), expected }).await?;
                    for directory in Vec::from_iter(parents(&edit.path).rev()) {
                        if kept.contains(directory) || self.directory(directory).await?.is_some() {
                            kept.insert(directory);
                            break;
                        }
                        send(Step::Prune(edit.path.slice_ref(directory))).await?;
                    }
                }
                action => {
                    let own = (action == Action::Directory).then_some(&edit.path[..]);
                    for directory in
                        Vec::from_iter(parents(&edit.path).chain(own).filter(|it| made.insert(*it)))
                    {
                        let like = self.directory(directory).await?;
                        send(Step::Directory { path: edit.path.slice_ref(directory), like })
                            .await?;
                    }
                    if action == Action::Write {
                        send(Step::Put { path, expected, mode, like: None }).await?;
                        send(Step::Data(edit.content.clone())).await?;
                    } else if action == Action::Copy {
                        let file = self.archive.lookup(&self.root, &path).await?;
                        send(Step::Put { path, expected, mode, like: Some(file.clone()) }).await?;
                        if file.kind == Kind::File {
                            let mut pieces = self.archive.read_data(&file);
                            while let Some((offset, piece)) = pieces.try_next().await? {
                                send(Step::HoleTo(offset)).await?;
                                send(Step::Data(piece)).await?;
                            }
                            send(Step::HoleTo(file.size)).await?;
                        }
                    } else if own.is_none() {
                        return Err(Reason::NotConfigured
                            .because("the host is too old for this merge")
                            .into());
                    }
                }
            }
        }
        Ok(())
    }

    async fn directory(&self, path: &[u8]) -> Result<Option<Entry>> {
        Ok(self.archive.find(&self.root, path).await?.filter(|entry| entry.kind == Kind::Directory))
    }
}
