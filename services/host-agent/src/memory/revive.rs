//! Running a sandbox from saved memory: a resume, a live fork or a restore.
//!
//! The memory is loaded first, beside whatever the sandbox was and over copies of the files that are
//! to be replaced. Its processes are still held then. Only once its agent answers is the old state
//! given up, so memory that will not load changes nothing.

use std::io::ErrorKind;

use berth_api::limits::quote;
use berth_pool::{Area, Tree};
use berth_runtime::Stage;
use berth_service::uid::SnapshotUid;

use super::save::{self, Held};
use crate::{
    durable::{Pin, When},
    error::{Error, Result},
    files::Staged,
    host::Host,
    sandbox::{Incarnation, Launch, Spare},
    scope::with_filter,
};

impl Host {
    /// Without a `snapshot`, the memory is that of the sandbox's pause.
    pub async fn ensure_revived(
        &self,
        launch: Launch,
        snapshot: Option<SnapshotUid>,
    ) -> Result<()> {
        let _pins = self.need_saved(&launch, snapshot).await?;
        let _lock = self.admit(&launch).await?;
        let (who, terms) = (&launch.identity, launch.terms);
        // A restore must replace the run that it finds, unless that is its own work.
        if let Some(run) = self.runs.on_volume(who.volume)
            && (snapshot.is_none() || run.origin.revision == terms.revision)
            && run.renew(terms).await?
        {
            self.run_on(&run).await?;
            return self.rebind(&run, launch).await;
        }
        let launch = match (self.granted(launch).await?, snapshot) {
            (resumed, None) => self.behind_latest_gate(resumed),
            (launch, Some(_)) => self.behind_closed_gate(launch).await?,
        };
        let who = &launch.identity;
        let memory = match snapshot {
            Some(snapshot) => Area::SavedMemory.tree(who.tenant, snapshot),
            None if self.pool.exists(who.paused())? => who.paused(),
            None => return Err(self.lease.absence()),
        };
        let shape = self.shape_for(&self.pool.path(memory), launch.runtime(), launch.limits())?;
        let old = self.runs.on_volume(who.volume);
        let room = old.is_none().then(|| self.runs.reserve()).transpose()?;

        let asked = launch.clone();
        let files = self.blocking(move |host| host.files_for(&asked, snapshot));
        let (copies, spare) =
            self.with_spare(files, launch.runtime(), shape, Stage::Created).await?;
        let incarnation = match (snapshot, launch.root_source) {
            (None, _) => Incarnation::Resumed,
            (Some(_), None) => Incarnation::Restored,
            (Some(_), Some(_)) => Incarnation::Forked,
        };
        let headroom = self.headroom(&spare.instance, who.tenant);
        let loaded = self.load(&spare, &launch, &copies, memory, incarnation).await;
        let undoable = loaded.is_err();
        let taken_over = async {
            loaded?;
            if let Some(old) = &old {
                self.end(old).await?;
            }
            let paused = who.paused();
            self.blocking(move |host| host.install(copies, paused)).await?;
            Ok(Held::SinceLoad.mark(&spare.instance)?)
        };
        let taken_over = taken_over.await;
        let room = room.or_else(|| self.runs.reserve().ok());
        match self.begin_run(taken_over, spare, &launch, room).await {
            Ok(run) => {
                if snapshot.is_some() && launch.root_source.is_none() {
                    self.timer.look(who.tenant, who.volume, When::Now);
                }
                self.run_on(&run).await?;
                headroom.close_after(&run).await
            }
            Err(error) => Err(if undoable { error } else { error.unfinished() }),
        }
    }

    /// Fetches the snapshot, unless this is a repeat that has nothing left to do.
    async fn need_saved(
        &self,
        launch: &Launch,
        snapshot: Option<SnapshotUid>,
    ) -> Result<Option<(Pin, Pin)>> {
        let who = &launch.identity;
        let run = self.runs.of(who.sandbox, who.volume);
        let done = run.is_some_and(|run| run.origin.revision == launch.terms.revision);
        let Some(snapshot) = snapshot.filter(|_| !done) else { return Ok(None) };
        let need = |area: Area| self.need(area.tree(who.tenant, snapshot));
        tokio::try_join!(need(Area::SavedVolumes), need(Area::SavedMemory)).map(Some)
    }

    /// The copies that are to replace the sandbox's trees. A fork's trees are new and need none,
    /// unless an attempt that a crash cut off has run on them.
    fn files_for(
        &self,
        launch: &Launch,
        snapshot: Option<SnapshotUid>,
    ) -> Result<Vec<(Staged, Tree)>> {
        let who = &launch.identity;
        match snapshot {
            Some(snapshot) if self.pool.exists(who.root())? => {
                self.copy_saved(snapshot, who.root(), who.workspace())
            }
            _ => self.ensure_files(launch).map(|()| Vec::new()),
        }
    }

    /// Furnishes a spare and loads `memory` into it. Its processes are still held then.
    pub async fn load(
        &self,
        spare: &Spare,
        launch: &Launch,
        copies: &[(Staged, Tree)],
        memory: Tree,
        incarnation: Incarnation,
    ) -> Result<()> {
        let stand_in = |tree| {
            copies.iter().find(|(_, target)| *target == tree).map_or(tree, |(copy, _)| copy.tree)
        };
        let who = &launch.identity;
        self.furnish(spare, launch, [who.root(), who.workspace()].map(stand_in), incarnation)
            .await?;
        let instance = spare.instance.clone();
        let load = move |host: &Host| {
            // Its files are opened again as they were, perhaps under a wider scope.
            with_filter(&instance, |filter| filter.allow_reopening(true))?;
            let loaded = host.runtime_of(&instance).load(&instance, &host.pool.path(memory));
            if loaded.is_ok() {
                with_filter(&instance, |filter| filter.allow_reopening(false))?;
            }
            Ok(loaded)
        };
        let problem = match self.blocking(load).await? {
            Err(error) => match self.vanished(launch, &self.pool.path(memory)).await {
                Some(gone) => return Err(Error::Unusable(gone)),
                None if error.is_timeout() => "its load did not finish in time".into(),
                None => format!("it may be damaged: {}", quote(&error.to_string())),
            },
            Ok(()) => match self.unless_it_ends(spare, save::hold(&spare.guest, false)).await {
                Ok(()) => return Ok(()),
                Err(problem) => problem,
            },
        };
        self.check_mounts_lasted(&spare.instance, launch).await?;
        let error = Error::Unusable(spare.blame(problem));
        Err(if self.is_pool_full() { Error::Io(ErrorKind::StorageFull.into()) } else { error })
    }
}
