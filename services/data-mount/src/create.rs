//! Making, changing and deleting mounts.

use std::time::Duration;

use berth_api::{
    Fault,
    common::v1::MountDriver,
    limits::Labels,
    mesh::v1::{HostAddress, ListBoundRequest, PlaceDataRequest, TryMountRequest},
    mount::v1::{self as api, Choice, Source, mount::Pinning},
};
use berth_bucket::{Cloud, Location};
use berth_service::{
    Tenant,
    uid::{MountUid, TenantUid},
};
use berth_store::{Request, Result, Update};

use crate::{
    Mounts,
    choice::drivers_for,
    error::{Refusal, refuse},
    store::{self, Mount, pins},
};

const MOUNTS_PER_TENANT: u64 = 1000;
const USUAL_TTL: Duration = Duration::from_secs(60);
const LONGEST_TTL: Duration = Duration::from_hours(24);

/// The settings of `asked`, in their one spelling. `secret` is an id.
pub fn settings(asked: api::Mount, secret: &str) -> Result<api::Mount, Fault> {
    let location = Location::parse(&asked.source.unwrap_or_default())?;
    let driver =
        MountDriver::try_from(asked.driver).map_err(|unknown| Fault::invalid("driver", unknown))?;
    let pinning =
        Pinning::try_from(asked.pinning).map_err(|unknown| Fault::invalid("pinning", unknown))?;
    let fits = match driver {
        MountDriver::Unspecified => true,
        MountDriver::S3files => location.cloud == Cloud::S3,
        _ => drivers_for(location.cloud).contains(&driver),
    };
    let (pinned, source) = (pinning != Pinning::Unspecified, location.source());
    if pinned && asked.writable {
        return Err(Fault::invalid("writable", "a pinned mount cannot be written to"));
    } else if pinned && driver != MountDriver::Unspecified {
        return Err(Fault::invalid("driver", "Berth serves a pin itself, so it takes no driver"));
    } else if !fits {
        return Err(Fault::invalid("driver", format!("{driver} cannot show {}", source.address)));
    } else if driver == MountDriver::S3files && !secret.is_empty() {
        return Err(Fault::invalid("secret", "S3 Files mounts as the host, and takes no secret"));
    }
    let ttl = match asked.cache_ttl.map(Duration::try_from) {
        None => USUAL_TTL,
        Some(Ok(ttl)) if ttl.subsec_nanos() == 0 && !ttl.is_zero() && ttl <= LONGEST_TTL => ttl,
        Some(_) => {
            return Err(Fault::invalid("cache_ttl", "must be whole seconds, from 1 to a day"));
        }
    };
    Ok(api::Mount {
        source: Some(source),
        secret: secret.into(),
        driver: driver.into(),
        writable: asked.writable,
        pinning: pinning.into(),
        cache_ttl: ttl.try_into().ok().filter(|_| !pinned),
        ..api::Mount::default()
    })
}

impl Mounts {
    pub async fn create(
        &self,
        tenant: &Tenant,
        id: &str,
        labels: Labels,
        settings: api::Mount,
        request: &Request,
    ) -> Result<Mount> {
        let pool = &self.database.pool;
        let commit = async {
            if store::check_free(pool, tenant.uid, id).await? >= MOUNTS_PER_TENANT {
                return Err(Refusal::TooMany {
                    what: "a tenant's mounts are",
                    most: MOUNTS_PER_TENANT,
                }
                .into());
            }
            let mut mount = Mount::new(tenant, id, labels, settings);
            let candidates = self.candidates(&mount)?;
            if candidates.numbers() != [MountDriver::S3files as i32] {
                self.reach(&mut mount).await?;
            } else if self.file_system(&mount)?.is_none() {
                return Err(Refusal::NoIdentity.into());
            }
            let host = self.host_with(tenant.uid, candidates.numbers()).await?;
            mount.choice.0 = candidates.choose(&host.mount_drivers)?;
            let taken = match mount.is_pinned() {
                true => Some(self.take_pin(&mount, None).await?),
                false => self
                    .try_on(&host, &mount, mount.choice.0.clone(), Default::default())
                    .await
                    .map(|_| None)?,
            };
            let mut transaction = self.database.begin(request, mount.uid).await?;
            store::insert(&mut transaction, &mount).await?;
            if let Some(taken) = &taken {
                pins::insert(&mut transaction, &mount, &taken.pin, &taken.manifest).await?;
            }
            transaction.commit().await?;
            Ok(mount.uid)
        };
        let uid: MountUid = request.once(&self.database, commit).await?.target();
        store::require(pool, tenant.uid, uid, id).await
    }

    /// Reads from a mount's bucket, and gives the mount its region if the store names one.
    async fn reach(&self, mount: &mut Mount) -> Result<()> {
        let source = mount.settings.0.source.clone().unwrap_or_default();
        match self.bucket(mount).await?.check().await {
            Err(berth_bucket::Error::Elsewhere(region)) if source.region.is_empty() => {
                mount.settings.0.source = Some(Source { region, ..source });
                self.bucket(mount).await?.check().await.map(drop).map_err(refuse)
            }
            checked => checked.map(drop).map_err(refuse),
        }
    }

    pub async fn host_with(
        &self,
        tenant: TenantUid,
        mount_drivers: Vec<i32>,
    ) -> Result<HostAddress> {
        let request =
            PlaceDataRequest { tenant_uid: tenant.into(), mount_drivers, ..Default::default() };
        Ok(self.mesh.scheduler().place_data(request).await?.into_inner())
    }

    /// Has a host mount it for a moment, and do `work`.
    pub async fn try_on(
        &self,
        host: &HostAddress,
        mount: &Mount,
        choice: Choice,
        work: TryMountRequest,
    ) -> Result<api::Trial> {
        let grant = Some(self.grant(mount, choice).await?);
        let request = TryMountRequest { tenant_uid: mount.tenant_uid.into(), grant, ..work };
        Ok(self.mesh.host(&host.host).await?.try_mount(request).await?.into_inner())
    }

    pub async fn update(
        &self,
        tenant: TenantUid,
        id: &str,
        update: &Update,
        request: &Request,
    ) -> Result<Mount> {
        let pool = &self.database.pool;
        let commit = async {
            let uid = store::find(pool, tenant, id).await?.uid;
            let mut transaction = self.database.begin(request, uid).await?;
            update.check_etag(store::lock(&mut transaction, uid, id).await?)?;
            store::update(&mut transaction, uid, update.labels.as_ref(), None).await?;
            transaction.commit().await?;
            Ok(uid)
        };
        store::require(pool, tenant, request.once(&self.database, commit).await?.target(), id).await
    }

    /// A sandbox that is being made just then either fails to start, or finds that it cannot read.
    pub async fn delete(&self, tenant: TenantUid, id: &str, request: &Request) -> Result<()> {
        let commit = async {
            let mount = store::find(&self.database.pool, tenant, id).await?;
            let bound = ListBoundRequest {
                tenant_uid: tenant.into(),
                mount_uid: mount.uid.into(),
                ..Default::default()
            };
            let sandboxes = self.mesh.scheduler().list_bound(bound).await?.into_inner().sandbox_ids;
            if !sandboxes.is_empty() {
                return Err(Refusal::InUse { mount: mount.id, sandboxes }.into());
            }
            let mut transaction = self.database.begin(request, mount.uid).await?;
            store::delete(&mut transaction, mount.uid).await?;
            if mount.has_copies() {
                pins::ask_for_sweep(&mut *transaction, tenant).await?;
            }
            Ok(transaction.commit().await?)
        };
        request.once(&self.database, commit).await.map(drop)
    }
}
