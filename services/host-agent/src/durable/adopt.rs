//! Putting a volume, and its sandbox, on this host as a durable point has them.
//!
//! All is restored beside whatever is left of them, with no lock on the volume. The arrival names
//! the point only once every tree is in place, so after a crash a repeat starts from the top.
//! Nothing uses the trees before that, since the volume service waits for the answer.

use berth_api::{Fault, Reason};
use berth_pool::{Area, Tree};
use berth_service::{
    step,
    uid::{SandboxUid, SnapshotUid, TenantUid, VolumeUid},
};
use tokio::sync::Mutex;

use super::{
    notes::{Arrival, Note},
    transfer::{Located, Restored},
};
use crate::{
    error::{Error, Result},
    host::Host,
};

#[derive(Clone, Copy)]
pub struct Adoption {
    pub tenant: TenantUid,
    pub volume: VolumeUid,
    pub generation: u64,
    pub point: SnapshotUid,
    pub size_bytes: u64,
    pub used_bytes: Option<u64>,
    pub sandbox: Option<SandboxUid>,
    pub disk_bytes: u64,
    /// No host has a better copy of the point.
    pub recovering: bool,
}

impl Adoption {
    fn workspace(self) -> Tree {
        Area::Volumes.tree(self.tenant, self.volume)
    }
}

impl Host {
    pub async fn adopt(&self, what: Adoption) -> Result<()> {
        // A repeat waits for the first call, and does not fetch it all again.
        let _turn = self.transfers.adoptions.get(what.volume, Mutex::default).lock_owned().await;
        let arrival: Arrival = self.page(what.tenant, what.volume)?;
        if arrival.generation > what.generation {
            return Err(Error::Overtaken);
        }
        if arrival == (Arrival { generation: what.generation, point: Some(what.point) })
            && self.pool.exists(what.workspace())?
        {
            return Ok(());
        }
        // It keeps no copy under the point's name, but wants the bases that it has.
        let from = self.locate(what.tenant, what.point.into(), true).await?;
        self.join(what.tenant).await?;
        let trees = self.restore_point(what, &from).await?;
        let trees = self.blocking(move |host| host.size(what, &trees).map(|()| trees)).await?;
        step("adopt.restored")?;

        let _lock = self.fences.lock(what.volume).await;
        self.fences.readmit(what.volume.into());
        self.fences.pass(what.volume, what.generation)?;
        if let Some(run) = self.runs.on_volume(what.volume) {
            self.end(&run).await?;
        }
        self.blocking(move |host| host.move_in(what, &trees)).await
    }

    /// Each restored tree, with its place. The memory comes last.
    async fn restore_point(&self, what: Adoption, from: &Located) -> Result<Vec<(Restored, Tree)>> {
        let required = async |tree: Tree, name| match self.restore(from, tree.area).await? {
            Some(restored) => Ok((restored, tree)),
            None => Err(Error::from(Fault::invalid("snapshot_uid", format!("it has no {name}")))),
        };
        let sandbox = async {
            let Some(sandbox) = what.sandbox else { return Ok(Vec::new()) };
            let _image = self.need_image(from).await?;
            let mut trees = vec![required(Area::Roots.tree(what.tenant, sandbox), "root").await?];
            match self.restore_memory(from).await {
                Err(error) if what.recovering && error.is(Reason::DataDamaged) => {
                    tracing::warn!(%sandbox, %error, "a sandbox comes without its memory");
                }
                memory => trees.extend(memory?.zip(Some(Area::Paused.tree(what.tenant, sandbox)))),
            }
            Ok(trees)
        };
        let (volume, sandbox) = tokio::try_join!(required(what.workspace(), "volume"), sandbox)?;
        Ok([volume].into_iter().chain(sandbox).collect())
    }

    async fn restore_memory(&self, from: &Located) -> Result<Option<Restored>> {
        let Some(memory) = self.restore(from, Area::Paused).await? else { return Ok(None) };
        self.fetch_agent(from, memory.staged.tree).await?;
        Ok(Some(memory))
    }

    /// Puts the restored trees on disk, and gives them their limits.
    fn size(&self, what: Adoption, trees: &[(Restored, Tree)]) -> Result<()> {
        self.pool.sync()?;
        for &(ref restored, place) in trees {
            let staged = restored.staged.tree;
            self.pool.record_base(staged, &restored.root)?;
            match place.area {
                Area::Volumes => {
                    let loan = restored.base.map(|base| (base, place));
                    self.pool.leave_room(staged, what.size_bytes, what.used_bytes, loan)?;
                }
                Area::Roots => self.pool.leave_room(staged, what.disk_bytes, Some(0), None)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// The caller has the volume's lock, and nothing runs on it.
    fn move_in(&self, what: Adoption, trees: &[(Restored, Tree)]) -> Result<()> {
        let Adoption { tenant, volume, generation, sandbox, .. } = what;
        let arrive = |point| {
            let arrival = Arrival { generation, point };
            self.pool.amend(tenant.into(), volume.into(), |page| *page = arrival)
        };
        if self.pool.exists(what.workspace())? {
            arrive(None)?;
        }
        // Memory that was saved here does not fit the files that are coming.
        for sandbox in self.page::<Note>(tenant, volume)?.sandbox.into_iter().chain(sandbox) {
            self.discard(Area::Paused.tree(tenant, sandbox))?;
        }
        step("adopt.cleared")?;
        let moves: Vec<_> = trees.iter().map(|(it, place)| (it.staged.tree, *place)).collect();
        self.swap_in(&moves)?;
        step("adopt.installed")?;

        if let Some(sandbox) = sandbox {
            self.fences.readmit(sandbox.into());
        }
        let durable = self.durable_mark(tenant, volume, sandbox)?;
        self.note(tenant, volume, |note| *note = Note { sandbox, durable });
        arrive(Some(what.point)).map_err(Error::Unfinished)
    }
}
