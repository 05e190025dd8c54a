//! Reads back all that is durable. It pins nothing and changes nothing in the bucket, so what seems
//! damaged is reported only if it is still needed afterwards. It is marked too, so that no later
//! upload builds on it and no host evicts its copy.

use berth_api::{
    Fault, Reason,
    snapshot::v1::{Damage, ScrubResponse},
};
use berth_service::uid::TenantUid;
use berth_store::Result;
use berth_tree::{Archive, Scrubber};
use prost::Message;
use uuid::Uuid;

use super::{browse::WORKSPACE, fault, record};
use crate::{
    Snapshots,
    store::{
        heads,
        stored::{self, Stage, Stored},
        tenants,
    },
};

const PATHS_OF_ONE: usize = 100;
const REPORT_BYTES: usize = 2 << 20;

/// A path as a sandbox would see it, and what is wrong there.
type Problem = (Vec<u8>, String);

#[derive(Default)]
struct Report {
    response: ScrubResponse,
    bytes: usize,
}

impl Snapshots {
    pub async fn scrub(&self, only: Option<TenantUid>) -> Result<ScrubResponse> {
        let _chore = self.durable()?.chores.acquire().await;
        let mut report = Report::default();
        let all = match only {
            Some(tenant) => vec![tenant],
            None => tenants::all(&self.database.pool).await?,
        };
        for tenant in all {
            self.scrub_tenant(tenant, &mut report).await?;
        }
        Ok(report.response)
    }

    async fn scrub_tenant(&self, tenant: TenantUid, report: &mut Report) -> Result<()> {
        let pool = &self.database.pool;
        let uids = stored::durable(pool, tenant).await?;
        if uids.is_empty() {
            return Ok(());
        }
        self.release_now(tenant).await?;
        let opened = or_damage(self.durable()?.archive(tenant).await)?;
        let mut opened = opened.map(|archive| (archive.scrubber(), archive));
        for uid in uids {
            let Some(stored) = self.still_durable(uid).await? else { continue };
            let problems = match &mut opened {
                Ok((scrubber, archive)) => check(&stored, scrubber, archive).await?,
                Err(problem) => vec![(top(&stored), format!("the key is unusable: {problem}"))],
            };
            report.response.checked += 1;
            stored::set_damaged(pool, uid, !problems.is_empty()).await?;
            if !problems.is_empty() {
                for resource in self.resources(uid).await? {
                    report.add(tenant, &resource, &problems);
                }
            }
        }
        report.response.read_bytes += opened.map_or(0, |(scrubber, _)| scrubber.read_bytes());
        Ok(())
    }

    async fn still_durable(&self, uid: Uuid) -> Result<Option<Stored>> {
        let stored = stored::get(&self.database.pool, uid).await?;
        Ok(stored.filter(|stored| stored.state == Stage::Durable))
    }

    /// The names by which a tenant can still reach it.
    async fn resources(&self, uid: Uuid) -> Result<Vec<String>> {
        let Some(stored) = self.still_durable(uid).await? else { return Ok(Vec::new()) };
        let head = heads::is_head(&self.database.pool, uid).await?;
        Ok(stored.name().into_iter().chain(head.then(|| stored.volume_name())).collect())
    }
}

impl Report {
    fn add(&mut self, tenant: TenantUid, resource: &str, problems: &[Problem]) {
        self.response.damaged += problems.len() as u64;
        for (path, message) in problems.iter().take(PATHS_OF_ONE) {
            let damage = Damage {
                tenant_uid: tenant.into(),
                resource: resource.into(),
                path: path.clone().into(),
                message: message.clone(),
            };
            self.bytes += damage.encoded_len();
            if self.bytes <= REPORT_BYTES {
                self.response.damage.push(damage);
            }
        }
    }
}

async fn check(
    stored: &Stored,
    scrubber: &mut Scrubber,
    archive: &Archive,
) -> Result<Vec<Problem>> {
    let mut problems = match or_damage(archive.record(stored.uid).await.map_err(fault))? {
        Ok(Some(_)) => Vec::new(),
        Ok(None) => vec![(top(stored), "its record is missing from the bucket".into())],
        Err(problem) => vec![(top(stored), problem)],
    };
    for (tree, root) in stored.roots()? {
        for damage in scrubber.check(&root).await.map_err(fault)? {
            problems.push((seen_at(&tree, &damage.path), damage.problem));
        }
    }
    Ok(problems)
}

/// Tells damage, which is a result, from a store that fails.
fn or_damage<T>(result: Result<T, Fault>) -> Result<Result<T, String>, Fault> {
    match result {
        Err(fault) if fault.reason == Reason::DataDamaged => Ok(Err(fault.message)),
        result => result.map(Ok),
    }
}

fn top(stored: &Stored) -> Vec<u8> {
    let rooted = stored.trees.as_ref().is_some_and(|trees| !trees.0.root.is_empty());
    seen_at(if rooted { record::ROOT } else { record::VOLUME }, b"")
}

fn seen_at(tree: &str, path: &[u8]) -> Vec<u8> {
    let path = path.strip_prefix(b"/").unwrap_or(path);
    match tree {
        record::VOLUME if path.is_empty() => [b"/", WORKSPACE].concat(),
        record::VOLUME => [b"/", WORKSPACE, b"/", path].concat(),
        record::ROOT => [b"/", path].concat(),
        _ => Vec::new(),
    }
}
