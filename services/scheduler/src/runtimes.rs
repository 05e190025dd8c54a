//! Which runtime a sandbox gets, and which versions of it will do.

use berth_api::{
    Fault,
    common::v1::{Engine, Machine, Runtime},
    limits::MIB,
};
use berth_service::uid::TenantUid;
use berth_store::Result;
use clap::Args;
use sqlx::PgExecutor;

use crate::{Scheduler, error::Refusal, store::tenants};

/// Its kernel takes half of this.
const LEAST_FOR_A_MICROVM: u64 = 128 * MIB;

#[derive(Args)]
pub struct Runtimes {
    /// The runtime of a sandbox that asks for none, unless its tenant is restricted to one.
    #[arg(long, env = "BERTH_DEFAULT_RUNTIME", default_value = "gvisor")]
    default_runtime: Runtime,
    /// Versions below which a runtime takes no new sandboxes, as in gvisor=20260330,firecracker=1.16.1.
    #[arg(long, env = "BERTH_MIN_RUNTIME_VERSIONS", value_delimiter = ',', value_parser = parse_minimum)]
    min_runtime_versions: Vec<(Runtime, Vec<u32>)>,
}

fn parse_minimum(text: &str) -> Result<(Runtime, Vec<u32>), &'static str> {
    let (runtime, version) = text.split_once('=').ok_or("write RUNTIME=VERSION")?;
    let runtime: Runtime = runtime.parse()?;
    let release = Some(runtime.release(version)).filter(|release| !release.is_empty());
    Ok((
        runtime,
        release.ok_or(
            "a version of gvisor is a date such as 20260330, and one of firecracker is like 1.16.1",
        )?,
    ))
}

impl Runtimes {
    /// As [`Runtime::release`] gives it. Empty if any will do.
    pub fn minimum(&self, runtime: Runtime) -> &[u32] {
        let named = self.min_runtime_versions.iter().filter(|(named, _)| *named == runtime);
        named.map(|(_, release)| &release[..]).max().unwrap_or_default()
    }

    pub fn judge(&self, engine: Engine) -> Engine {
        let outdated =
            engine.runtime().release(&engine.version)[..] < *self.minimum(engine.runtime());
        Engine { outdated, ..engine }
    }
}

impl Scheduler {
    /// For a new sandbox, which may have `asked` for none.
    pub async fn runtime_for(&self, tenant: TenantUid, asked: Runtime) -> Result<Runtime> {
        let usual = self.runtimes.default_runtime;
        let only = allowed(&self.database.pool, tenant, asked).await?;
        Ok([asked, only].into_iter().find(|&it| it != Runtime::Unspecified).unwrap_or(usual))
    }
}

/// Refuses a runtime that the tenant may not use, and returns the only one that it may, if there is one.
pub async fn allowed(
    executor: impl PgExecutor<'_>,
    tenant: TenantUid,
    asked: Runtime,
) -> Result<Runtime> {
    let only = tenants::runtime(executor, tenant).await?;
    if [asked, only].contains(&Runtime::Unspecified) || asked == only {
        return Ok(only);
    }
    Err(Refusal::RuntimeBarred { asked, only }.into())
}

pub fn check_size(machine: &Machine) -> Result<(), Fault> {
    let memory = machine.resources.unwrap_or_default().memory_bytes;
    if machine.runtime() == Runtime::Firecracker && memory < LEAST_FOR_A_MICROVM {
        return Err(Fault::invalid("memory_bytes", "under firecracker it must be 128 MiB or more"));
    }
    Ok(())
}
