//! What every operation on this host shares.

use std::{
    fs::{self, File},
    ops::Deref,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, anyhow};
use berth_api::limits::default_resources;
use berth_image::AddressGuard;
use berth_objects::Store;
use berth_pool::{Pool, Tree};
use berth_runtime::Agents;
use berth_service::{Mesh, Server, Shared, Tasks, uid::TenantUid};
use rustix::process::umask;
use tokio::sync::{Notify, Semaphore};

use crate::{
    attempts::Attempts,
    boundary::Boundary,
    config::{Arguments, cores, program},
    durable::{Cache, Timer, Transfers},
    error::{Error, Result},
    fence::Fences,
    journal::Journal,
    lease::Lease,
    meter,
    mounts::Mounts,
    report::Endings,
    runtimes::Runtimes,
    sandbox::{Runs, Spares},
    scope::Replacements,
    session::Gates,
};

#[derive(Clone)]
pub struct Host(Arc<State>);

pub struct State {
    pub name: String,
    pub data_dir: PathBuf,
    pub pool: Pool,
    pub store: Option<Arc<dyn Store>>,
    pub transfers: Transfers,
    pub cache: Cache,
    pub timer: Timer,
    pub lease: Lease,
    pub agents: Agents,
    pub runtimes: Runtimes,
    /// Held to make the disk of an image.
    pub conversions: Shared<Tree, parking_lot::Mutex<()>>,
    pub boundary: Boundary,
    pub scope_filter: PathBuf,
    pub replacements: Replacements,
    pub mounts: Mounts,
    pub registries: AddressGuard,
    pub mesh: Mesh,
    pub tasks: Tasks,
    pub fences: Fences,
    pub attempts: Attempts,
    pub gates: Gates,
    pub journal: Journal,
    pub runs: Runs,
    pub spares: Spares,
    pub endings: Endings,
    pub ended: meter::Ended,
    pub exports: Shared<TenantUid, Semaphore>,
    /// Told when a tree has been removed.
    pub removed: Notify,
    /// Keeps a second agent off the data directory.
    _claim: File,
}

impl Deref for Host {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl Host {
    pub async fn open(arguments: &Arguments, server: &Server) -> anyhow::Result<Self> {
        berth_api::name::check_id("--name", &arguments.name)?;
        umask(0o022.into());

        let directory = &arguments.data_dir;
        // Tenants' files keep their own modes and owners, so this is all that hides them.
        fs::create_dir_all(directory)
            .and_then(|()| fs::set_permissions(directory, fs::Permissions::from_mode(0o700)))
            .with_context(|| format!("cannot make {}", directory.display()))?;
        let data_dir = directory.canonicalize()?;
        anyhow::ensure!(
            data_dir.to_str().is_some(),
            "runsc needs the data directory's path to be UTF-8"
        );
        let claim = File::create(data_dir.join("agent.lock"))?;
        claim.try_lock().map_err(|_| anyhow!("another host agent uses {}", data_dir.display()))?;

        let store = arguments.store.open().await?;
        let interval =
            Some(arguments.durable_interval).filter(|it| store.is_some() && !it.is_zero());
        let advertised = arguments.advertise_url.as_ref().and_then(|url| url.parse().ok());
        let fence = arguments.reach.watch(&arguments.options, advertised, &server.tasks).await;

        let agents = Agents::open(&data_dir, &arguments.guest_agent)?;
        let pool = Pool::open(&data_dir, arguments.pool_size.map(|size| size.as_u64()))?;
        Ok(Self(Arc::new(State {
            name: arguments.name.clone(),
            agents,
            runtimes: Runtimes::open(arguments, &data_dir, &pool)?,
            conversions: Shared::default(),
            pool,
            store,
            transfers: Transfers::default(),
            cache: Cache::default(),
            timer: Timer::new(interval),
            lease: Lease::default(),
            mounts: Mounts::open(&arguments.mounts, &data_dir, fence.clone())?,
            data_dir,
            boundary: Boundary::open(arguments, fence, server).await?,
            replacements: Replacements::default(),
            scope_filter: program(&arguments.scope_filter, "berth-scope")?,
            registries: AddressGuard::new(
                arguments.registry_allow_private.clone(),
                arguments.reach.egress_block.clone(),
            ),
            mesh: server.mesh.clone(),
            tasks: server.tasks.clone(),
            fences: Fences::default(),
            attempts: Attempts::default(),
            gates: Gates::default(),
            journal: Journal::new(arguments.log_calls),
            runs: Runs::new(arguments.max_sandboxes),
            spares: Spares::new(
                arguments.warm_sandboxes.into(),
                (arguments.runtimes[0], default_resources(cores()?).into()),
            ),
            endings: Endings::default(),
            ended: meter::Ended::default(),
            exports: Shared::default(),
            removed: Notify::new(),
            _claim: claim,
        })))
    }

    /// Runs `work` where it may block.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (host, span) = (self.clone(), tracing::Span::current());
        let done = tokio::task::spawn_blocking(move || span.in_scope(|| work(&host))).await;
        done.map_err(|panic| Error::Io(panic.into()))?
    }
}
