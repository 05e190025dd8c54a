//! A sandbox's data mounts: where they may be, what they are, and whether its writes have reached them.

use std::path::Path;

use berth_api::{
    Fault,
    common::v1::Attachment,
    limits::quote,
    mesh::v1::{DescribeMountsRequest, FlushMountsRequest},
};
use berth_service::uid::TenantUid;
use berth_store::{Error, Result, timestamp};

use crate::{Scheduler, store::sandboxes::Sandbox};

const MOUNTS: usize = 16;
const PATH_BYTES: usize = 1024;
/// No mount may be at one of these or above it, and none below those of the system.
const KEPT: [&str; 4] = ["/workspace", "/scratch", "/tmp", "/etc"];
const SYSTEM: [&str; 4] = ["/dev", "/proc", "/sys", "/run/berth"];

/// Gives each path its one spelling.
pub fn check(mut mounts: Vec<Attachment>) -> Result<Vec<Attachment>, Fault> {
    let refuse = |problem: String| Err(Fault::invalid("mounts", problem));
    if mounts.len() > MOUNTS {
        return refuse(format!("there are {}, and the limit is {MOUNTS}", mounts.len()));
    }
    for at in 0..mounts.len() {
        let (given, shown) = (&mounts[at].path, quote(&mounts[at].path));
        let names = Vec::from_iter(given.split('/').filter(|name| !matches!(*name, "" | ".")));
        if !given.starts_with('/')
            || names.contains(&"..")
            || given.contains(char::is_control)
            || given.len() > PATH_BYTES
        {
            return refuse(format!(
                "{shown} must be an absolute path of at most {PATH_BYTES} bytes, with no \"..\""
            ));
        }
        let path = format!("/{}", names.join("/"));
        let covers = |other: &str| Path::new(other).starts_with(&path);
        let overlaps = |other: &str| covers(other) || Path::new(&path).starts_with(other);
        if let Some(kept) =
            KEPT.into_iter().find(|it| covers(it)).or(SYSTEM.into_iter().find(|it| overlaps(it)))
        {
            return refuse(format!("{shown} would get in the way of {kept}"));
        } else if let Some(other) = mounts[..at].iter().find(|other| overlaps(&other.path)) {
            return refuse(format!("{shown} overlaps {}", quote(&other.path)));
        } else if mounts[..at].iter().any(|other| other.mount_id == mounts[at].mount_id) {
            return refuse(format!("mount \"{}\" is given twice", mounts[at].mount_id));
        }
        mounts[at].path = path;
    }
    Ok(mounts)
}

impl Sandbox {
    /// Those that it has, and those that a restore under way may give it.
    pub fn mount_uids(&self) -> Vec<String> {
        let source =
            self.source.as_ref().filter(|source| self.plan.is_some() && source.0.with_memory);
        let machines = source
            .and_then(|source| source.0.machine.as_ref())
            .into_iter()
            .chain([&self.machine.0]);
        machines.flat_map(|machine| &machine.mounts).map(|mount| mount.mount_uid.clone()).collect()
    }
}

impl Scheduler {
    pub(super) async fn describe_mounts(
        &self,
        tenant: TenantUid,
        mounts: Vec<Attachment>,
    ) -> Result<Vec<Attachment>> {
        if mounts.is_empty() {
            return Ok(mounts);
        }
        let request = DescribeMountsRequest { tenant_uid: tenant.into(), mounts };
        Ok(self.mesh.mounts().describe_mounts(request).await?.into_inner().mounts)
    }

    /// For a sandbox whose processes have ended. Returns what to tell its caller, if a write is not
    /// stored. That undoes nothing, so that a store which is down never keeps a sandbox from going.
    pub(super) async fn flush_mounts(&self, sandbox: &Sandbox) -> Result<Option<Error>> {
        let mounts =
            Vec::from_iter(sandbox.machine.0.mounts.iter().filter(|mount| mount.writable).cloned());
        if mounts.is_empty() {
            return Ok(None);
        }
        let since = timestamp(sandbox.told_time.unwrap_or(sandbox.create_time));
        let request = FlushMountsRequest { tenant_uid: sandbox.tenant_uid.into(), mounts, since };
        match self.agent(&sandbox.host).await?.flush_mounts(request).await.map_err(Error::from) {
            Err(error) if error.is_final() => {
                tracing::warn!(uid = %sandbox.uid, %error, "a sandbox has ended with writes that are not stored");
                Ok(Some(error))
            }
            flushed => flushed.map(|_| None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(given: &[&str]) -> Result<Vec<String>, Fault> {
        let mount = |(id, path): (u8, &&str)| Attachment {
            mount_id: id.to_string(),
            path: (*path).into(),
            ..Default::default()
        };
        Ok(check((0..).zip(given).map(mount).collect())?
            .into_iter()
            .map(|mount| mount.path)
            .collect())
    }

    #[test]
    fn a_mount_hides_nothing_that_a_sandbox_needs() {
        assert_eq!(
            paths(&["/data//a/./", "/data/ab", "/workspace/in"]).unwrap(),
            ["/data/a", "/data/ab", "/workspace/in"]
        );
        for path in [
            "",
            "data",
            "/",
            "/run",
            "/run/berth/x",
            "/proc/1",
            "/workspace/",
            "/a/../proc",
            "/a\n",
        ] {
            assert!(paths(&[path]).is_err(), "{path:?}");
        }
        assert!(paths(&["/data", "/data/a"]).is_err() && paths(&["/data/a", "/data/"]).is_err());
    }
}
