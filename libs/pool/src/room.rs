//! A tree's size, and how much of it is used.
//!
//! btrfs charges a tree for what was written in it on this host. For one that came from another
//! host that is not what it had used there, so the ledger keeps the difference.

use std::io;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Area, Page, Pool, Tree, tree::ignore_missing};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Room {
    /// What btrfs charges the subvolume, less what counts against its size.
    excess: i64,
}

impl Page for Room {
    const KIND: &str = "room.v1";
    const VITAL: bool = true;
}

/// The volumes that count some of this snapshot's bytes as their own.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Loans {
    volumes: Vec<(Uuid, Uuid)>,
}

impl Page for Loans {
    const KIND: &str = "loans.v1";
}

impl Pool {
    pub fn set_limit(&self, tree: Tree, bytes: u64) -> io::Result<()> {
        let lock = self.limits.lock();
        self.limit_qgroup(tree, bytes.saturating_add_signed(self.excess(tree)?))?;
        drop(lock);
        self.commit()
    }

    pub fn limit(&self, tree: Tree) -> io::Result<u64> {
        let _lock = self.limits.lock();
        Ok(self.read_qgroup(tree, "max_referenced")?.saturating_sub_signed(self.excess(tree)?))
    }

    /// The bytes that count against a tree's limit, as of the last commit.
    pub fn used(&self, tree: Tree) -> io::Result<u64> {
        Ok(self.read_qgroup(tree, "referenced")?.saturating_sub_signed(self.excess(tree)?))
    }

    /// Limits a staged tree that has been filled and synced, and counts `used` bytes of that as
    /// taken. The limit reaches the disk with the next commit.
    ///
    /// Bytes that are not charged to it could never be freed. So more than is charged counts only
    /// with a `loan`, of a snapshot that it shares bytes with to the volume that it is to become,
    /// and only while the pool has that snapshot.
    pub fn leave_room(
        &self,
        staged: Tree,
        limit: u64,
        used: Option<u64>,
        loan: Option<(Tree, Tree)>,
    ) -> io::Result<()> {
        let (charged, identity) = (self.read_qgroup(staged, "referenced")?, self.identity(staged)?);
        let mut excess = charged.cast_signed() - used.unwrap_or(charged).min(limit).cast_signed();
        match loan.map(|(snapshot, volume)| (self.identity(snapshot), volume.uid)) {
            Some((Ok(lender), volume)) if excess < 0 => {
                self.amend(staged.tenant, lender, |loans: &mut Loans| {
                    loans.volumes.retain(|&(other, _)| other != volume);
                    loans.volumes.push((volume, identity));
                })?;
            }
            _ => excess = excess.max(0),
        }
        self.amend(staged.tenant, identity, |room: &mut Room| room.excess = excess)?;
        self.limit_qgroup(staged, limit.saturating_add_signed(excess))
    }

    /// Gives back the room that volumes lacked because of a snapshot that has gone.
    pub(crate) fn settle_loans(&self, tenant: Uuid, lender: Uuid) -> io::Result<()> {
        for (volume, identity) in self.page::<Loans>(tenant, lender)?.volumes {
            let volume = Area::Volumes.tree(tenant, volume);
            let _lock = self.limits.lock();
            let settle = || {
                if self.identity(volume)? != identity {
                    return Ok(());
                }
                let limit = self.read_qgroup(volume, "max_referenced")?;
                self.limit_qgroup(volume, limit.saturating_sub_signed(self.excess(volume)?))?;
                self.drop_page::<Room>(tenant, identity)
            };
            ignore_missing(settle())?;
        }
        Ok(())
    }

    fn excess(&self, tree: Tree) -> io::Result<i64> {
        Ok(self.page::<Room>(tree.tenant, self.identity(tree)?)?.excess)
    }
}
