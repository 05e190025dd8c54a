//! Brings a region whose database was restored from a backup up to its bucket and its peers. Every step
//! is safe to repeat, and one that fails holds up no other.

use std::collections::BTreeSet;

use berth_api::{
    limits,
    mesh::v1::{
        ListStoredTenantsRequest, MarkRestoredRequest, RecoverRecordsRequest, RepostRequest,
        ResendRequest, account_peer_service_client::AccountPeerServiceClient,
        outbox_mesh_service_client::OutboxMeshServiceClient,
        recovery_mesh_service_client::RecoveryMeshServiceClient,
    },
    policy::v1::{Finding, RecoverRegionResponse, finding::Kind},
};
use berth_service::uid::{self, TenantUid};
use berth_store::{Result, timestamp};
use time::OffsetDateTime;

use crate::{
    Policy,
    store::{
        effects,
        stamps::{self, Subject},
        tenants,
    },
};

#[derive(Default)]
struct Report(RecoverRegionResponse);

impl Report {
    fn add(&mut self, tenant: &str, finding: Finding) {
        self.0.incomplete |= finding.kind() == Kind::Failed;
        if self.0.findings.len() < limits::FINDINGS {
            self.0.findings.push(Finding { tenant: tenant.into(), ..finding });
        } else {
            self.0.omitted += 1;
        }
    }
}

impl Policy {
    pub async fn recover(&self, backup: OffsetDateTime) -> Result<RecoverRegionResponse> {
        let mut snapshots = RecoveryMeshServiceClient::new(self.mesh.snapshot.clone());
        let stored = snapshots.list_stored_tenants(ListStoredTenantsRequest {}).await?.into_inner();
        let mut strangers = BTreeSet::from_iter(uid::parse_all(&stored.keyed_uids)?);
        let destroyed = BTreeSet::from_iter(uid::parse_all(&stored.destroyed_uids)?);

        let mut report = Report::default();
        for (uid, id) in tenants::names(&self.database.pool).await? {
            strangers.remove(&uid.0);
            let done = match destroyed.contains(&uid.0) {
                true => self.delete_again(uid, &id, &mut report).await,
                false => self.recover_tenant(uid, &id, backup, &mut report).await,
            };
            if let Err(error) = done {
                report.add(&id, Finding::new(Kind::Failed, "", error.to_string()));
            }
        }
        // Only now, since peers then drop their copies and are sent the heads.
        let request = MarkRestoredRequest { backup_time: timestamp(backup) };
        if let Err(status) = self.mesh.volumes().mark_restored(request).await {
            report.add("", Finding::new(Kind::Failed, "volumes", status.message()));
        }
        for uid in strangers.difference(&destroyed) {
            let detail = "it was made after the backup; berth-bucket extracts its files";
            report.add("", Finding::new(Kind::Left, format!("tenants/{uid}"), detail));
        }
        for region in self.outbox.regions.peers() {
            let mut peer = AccountPeerServiceClient::new(self.outbox.regions.dial(region)?);
            let request = ResendRequest { region: self.outbox.regions.own.to_string() };
            if let Err(status) = peer.resend(request).await {
                report.add(
                    "",
                    Finding::new(Kind::Failed, format!("regions/{region}"), status.message()),
                );
            }
        }
        Ok(report.0)
    }

    async fn recover_tenant(
        &self,
        uid: TenantUid,
        id: &str,
        backup: OffsetDateTime,
        report: &mut Report,
    ) -> Result<()> {
        for effect in effects::doubt_granted(&self.database.pool, uid, backup).await? {
            let detail = "it was approved, and may have been sent; settle it";
            report.add(id, Finding::new(Kind::Gap, format!("effects/{effect}"), detail));
        }
        let since = timestamp(backup).unwrap_or_default();
        let detail = format!("its ledger and logs may lack what was done after {since}");
        report.add(id, Finding::new(Kind::Gap, "", detail));

        let mut snapshots = RecoveryMeshServiceClient::new(self.mesh.snapshot.clone());
        let request = RecoverRecordsRequest { tenant_uid: uid.into() };
        let recovered = snapshots.recover_records(request).await?.into_inner();
        report.0.omitted += recovered.omitted;
        recovered.findings.into_iter().for_each(|finding| report.add(id, finding));
        Ok(())
    }

    /// Tells no other region, since it may have been deleted here only after it had left for those.
    async fn delete_again(&self, uid: TenantUid, id: &str, report: &mut Report) -> Result<()> {
        let (mut transaction, subject) = (self.database.pool.begin().await?, Subject::tenant(uid));
        tenants::hold(&mut transaction, uid).await?;
        self.outbox.forget(&mut transaction, uid).await?;
        stamps::set(&mut transaction, subject, stamps::FOR_GOOD).await?;
        tenants::mark_deleting(&mut transaction, uid).await?;
        transaction.commit().await?;
        self.redis.announce_revocation().await;
        report.add(id, Finding::new(Kind::Deleted, "", "the tenant, with all that it had"));
        // The sweep of the rest needs hosts, and is the reconciler's.
        Ok(self.destroy(uid).await?)
    }

    /// For a region that has lost some of what it was sent.
    pub async fn resend(&self, region: &str) -> Result<()> {
        self.outbox.post_again(region).await?;
        for service in [&self.mesh.snapshot, &self.mesh.volume] {
            OutboxMeshServiceClient::new(service.clone())
                .repost(RepostRequest { region: region.into() })
                .await?;
        }
        Ok(())
    }
}
