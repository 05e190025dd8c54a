//! Saved memory runs on in the guest agent that it was saved with, so the two travel together.

use berth_api::{Reason, mesh::v1::Stored};
use berth_pool::Tree;
use berth_runtime::AGENT;
use berth_tree::Root;
use bytes::Bytes;
use futures::TryStreamExt;

use super::{transfer::Located, upload::Sender};
use crate::{error::Result, host::Host, memory::image};

const LARGEST_AGENT: u64 = 128 << 20;

impl Host {
    /// The root of the agent that `memory` ran. Empty if that memory is of no use here either.
    pub(super) async fn send_agent(
        &self,
        sender: &Sender,
        memory: Tree,
        root: &Bytes,
        bases: &[Stored],
    ) -> Result<Bytes> {
        if let Some(same) = bases.iter().find(|it| it.memory == root && !it.guest_agent.is_empty())
        {
            return Ok(same.guest_agent.clone());
        }
        match self.agent_of(memory).filter(|digest| self.agents.has(digest)) {
            Some(digest) => sender.send(self.agents.directory(&digest), None, true).await,
            None => Ok(Bytes::new()),
        }
    }

    /// Installs the agent that `memory` ran, if this host lacks it.
    pub(super) async fn fetch_agent(&self, from: &Located, memory: Tree) -> Result<()> {
        let lacking = self.agent_of(memory).filter(|digest| !self.agents.has(digest));
        let Some(digest) = lacking.filter(|_| !from.stored.guest_agent.is_empty()) else {
            return Ok(());
        };
        let root = Root::from_bytes(&from.stored.guest_agent)?;
        let file = from.archive.lookup(&root, AGENT.as_bytes()).await?;
        let pieces = from.archive.read(&file, 0..file.size.min(LARGEST_AGENT));
        let program = pieces.map_ok(Vec::from).try_concat().await?;
        self.blocking(move |host| match host.agents.add(&digest, &program)? {
            true => Ok(()),
            false => Err(Reason::DataDamaged
                .because("the stored guest agent is not the one that the memory ran")
                .into()),
        })
        .await
    }

    fn agent_of(&self, memory: Tree) -> Option<String> {
        Some(image::read(&self.pool.path(memory)).ok()?.guest_agent_digest)
    }
}
