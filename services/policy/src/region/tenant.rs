//! What another region says of a tenant itself.
//!
//! Its residency has a stamp apart from that of its other settings. So a region that has yet to hear of
//! a new residency cannot undo it by changing something else.

use berth_api::{
    Fault,
    common::v1::Residency,
    mesh::v1::{ShareFilesKeyRequest, SharedTenant},
    name::{Kind, id_of},
};
use berth_service::uid::TenantUid;
use berth_store::Result;

use crate::{
    Policy,
    error::Refusal,
    store::{
        stamps::{self, FOR_GOOD, Subject},
        tenants::{self, Settings, TenantRow},
    },
};

impl Policy {
    /// With no `new`, it has been deleted.
    pub(super) async fn receive_tenant(
        &self,
        uid: TenantUid,
        from: &str,
        stamp: i64,
        new: Option<SharedTenant>,
    ) -> Result<()> {
        let lock = self.database.lock(uid).await?;
        let row = tenants::get(&self.database.pool, uid).await?;
        // One that is not listed is heard only with a later residency, which may be what adds it.
        let is_unheard = row.as_ref().is_some_and(|row| {
            excludes(&row.residency.0, &self.outbox.regions.own, from)
                && new.as_ref().is_none_or(|new| new.residency_stamp <= row.residency_stamp)
        });
        match new {
            _ if is_unheard => return Ok(()),
            Some(new) => self.take_settings(uid, row, stamp, new).await?,
            None => self.take_deletion(uid).await?,
        }
        self.settle(uid, lock).await.map(drop)
    }

    async fn take_deletion(&self, uid: TenantUid) -> Result<()> {
        let (pool, subject) = (&self.database.pool, Subject::tenant(uid));
        if stamps::get(pool, subject).await? < Some(FOR_GOOD) {
            let mut transaction = pool.begin().await?;
            self.begin_deleting(&mut transaction, uid).await?;
            stamps::set(&mut transaction, subject, FOR_GOOD).await?;
            transaction.commit().await?;
            self.redis.announce_revocation().await;
        }
        Ok(())
    }

    async fn take_settings(
        &self,
        uid: TenantUid,
        row: Option<TenantRow>,
        stamp: i64,
        SharedTenant { settings, files_key, residency_stamp }: SharedTenant,
    ) -> Result<()> {
        let (pool, subject) = (&self.database.pool, Subject::tenant(uid));
        let (own, settings) = (stamps::get(pool, subject).await?, settings.unwrap_or_default());
        let id = id_of(&settings.name).to_owned();
        let theirs = Settings::try_from(settings)?;
        let stays = theirs.residency.iter().any(|it| lists(it, &self.outbox.regions.own));
        if own >= Some(FOR_GOOD) {
            return if stays { Err(Refusal::DeletedHere.into()) } else { Ok(()) };
        }
        let is_later = own < Some(stamp);
        let moves = match &row {
            Some(row) => (row.residency_stamp, own) < (residency_stamp, Some(stamp)),
            None => is_later && stays,
        };
        if !moves && (!is_later || row.is_none()) {
            return Ok(());
        } else if row.is_none() {
            if files_key.is_empty() {
                return Err(Fault::not_found(Kind::Tenant, id).into());
            }
            // Before anything here could store a byte, and so make a key of its own.
            let request = ShareFilesKeyRequest { tenant_uid: uid.into(), key: files_key };
            self.mesh.snapshots().share_files_key(request).await?;
        }

        let residency = theirs.residency.clone().filter(|_| moves);
        let taken = Settings { residency, ..if is_later { theirs } else { Settings::default() } };
        let mut transaction = pool.begin().await?;
        if row.is_none() {
            tenants::insert(&mut transaction, uid, &id).await?;
        }
        self.set_tenant(&mut transaction, uid, &taken).await?;
        stamps::set(&mut transaction, subject, own.map_or(stamp, |own| own.max(stamp))).await?;
        if moves {
            tenants::stamp_residency(&mut transaction, uid, residency_stamp).await?;
        }
        if moves && !stays {
            tenants::shut_out(&mut transaction, uid).await?;
            stamps::clear(&mut transaction, uid).await?;
        }
        transaction.commit().await?;
        self.redis.announce_revocation().await;
        Ok(())
    }
}

fn lists(residency: &Residency, region: &str) -> bool {
    residency.regions.iter().any(|listed| listed == region)
}

/// Whether this region is one of the tenant's, and `other` is not.
fn excludes(residency: &Residency, own: &str, other: &str) -> bool {
    (residency.regions.is_empty() || lists(residency, own)) && !lists(residency, other)
}
