//! What opens a mount, and giving that to the hosts whose sandboxes have it.

use berth_api::{
    Reason,
    common::v1::{Attachment, MountDriver},
    mesh::v1::{
        DescribeBindingRequest, MountClaim, MountGrant, UnlockMountRequest, UnlockMountResponse,
    },
    mount::v1::{Choice, Health, mount::Pinning},
};
use berth_bucket::Bucket;
use berth_service::uid::{MountUid, TenantUid};
use berth_store::Result;

use crate::{
    Mounts,
    error::{Refusal, refuse},
    store::{self, Mount, health},
};

const PROBLEM_BYTES: usize = 1000;

impl Mounts {
    /// The value of a secret, if one is named, and the tenant's key for copies.
    pub async fn unlock(&self, tenant: TenantUid, secret: &str) -> Result<UnlockMountResponse> {
        let request = UnlockMountRequest { tenant_uid: tenant.into(), secret_id: secret.into() };
        Ok(self.mesh.policies().unlock_mount(request).await?.into_inner())
    }

    async fn credential(&self, mount: &Mount) -> Result<bytes::Bytes> {
        match mount.settings.0.secret.as_str() {
            "" => Ok(Default::default()),
            secret => Ok(self.unlock(mount.tenant_uid, secret).await?.credential),
        }
    }

    pub async fn bucket(&self, mount: &Mount) -> Result<Bucket> {
        let credential = self.credential(mount).await?;
        Bucket::new(mount.location()?, &credential, self.fence.borrow().clone()).map_err(refuse)
    }

    /// Has a refusal in place of what has been taken away.
    pub async fn grant(&self, mount: &Mount, choice: Choice) -> Result<MountGrant> {
        let (settings, driver) = (mount.settings.0.clone(), choice.driver());
        let copied = settings.pinning() == Pinning::Copies;
        let mut grant = MountGrant {
            source: settings.source,
            choice: Some(choice),
            writable: settings.writable,
            cache_ttl: settings.cache_ttl,
            ..MountGrant::default()
        };
        if copied {
            grant.copy_key = self.unlock(mount.tenant_uid, "").await?.copy_key;
        } else if driver == MountDriver::S3files {
            grant.file_system = self.file_system(mount)?;
            if grant.file_system.is_none() {
                grant.refusal = Refusal::NoIdentity.to_string();
            }
        } else {
            match self.credential(mount).await {
                Ok(credential) => grant.credential = credential,
                Err(error) if error.reason() == Reason::NotFound => {
                    grant.refusal = error.to_string()
                }
                Err(error) => return Err(error),
            }
        }
        Ok(grant)
    }

    /// The mount that a host claims, if the scheduler says that the claim is true.
    pub async fn confirm(&self, claim: &MountClaim) -> Result<Mount> {
        let attachment = claim.mount.clone().unwrap_or_default();
        let request = DescribeBindingRequest {
            tenant_uid: claim.tenant_uid.clone(),
            sandbox_uid: claim.sandbox_uid.clone(),
            ..Default::default()
        };
        let binding = self.mesh.scheduler().describe_binding(request).await?.into_inner();
        if !binding.hosts.contains(&claim.host)
            || !binding.mount_uids.contains(&attachment.mount_uid)
        {
            return Err(Refusal::FalseClaim(claim.host.clone()).into());
        }
        self.still_there(TenantUid::parse(&claim.tenant_uid)?, &attachment).await
    }

    async fn still_there(&self, tenant: TenantUid, attachment: &Attachment) -> Result<Mount> {
        let found =
            store::get(&self.database.pool, tenant, MountUid::parse(&attachment.mount_uid)?)
                .await?;
        Ok(found.ok_or_else(|| Refusal::Deleted(attachment.mount_id.clone()))?)
    }

    pub async fn renew(
        &self,
        claim: MountClaim,
        drivers: &[i32],
        report: Option<Health>,
    ) -> Result<MountGrant> {
        let mount = self.confirm(&claim).await?;
        // A driver that runs is kept, even where another would be chosen now.
        let choice = match report.as_ref().and_then(|report| report.choice.clone()) {
            Some(running) => running,
            None => self.candidates(&mount)?.choose(drivers)?,
        };
        if let Some(mut report) = report {
            report.problem.truncate(report.problem.floor_char_boundary(PROBLEM_BYTES));
            (report.host, report.pin) = (claim.host, claim.mount.unwrap_or_default().pin);
            health::record(&self.database.pool, mount.uid, report).await?;
        }
        self.grant(&mount, choice).await
    }

    /// Fills in what a new sandbox's attachment lacks.
    pub async fn describe(&self, tenant: TenantUid, asked: Attachment) -> Result<Attachment> {
        let mount = match asked.mount_uid.as_str() {
            "" => store::find(&self.database.pool, tenant, &asked.mount_id).await?,
            _ => self.still_there(tenant, &asked).await?,
        };
        let pin = match mount.is_pinned() || !asked.pin.is_empty() {
            true => self.pin_of(&mount, &asked.pin).await?.digest,
            false => String::new(),
        };
        Ok(Attachment {
            mount_uid: mount.uid.into(),
            pin,
            writable: mount.settings.0.writable,
            drivers: self.candidates(&mount)?.numbers(),
            ..asked
        })
    }
}
