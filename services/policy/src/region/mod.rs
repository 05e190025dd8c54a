//! A tenant's keys, policies, secrets and ledger in each of its regions.
//!
//! Any region may change any of them, so that a key can be revoked while its maker is gone. Each change
//! gets a stamp, and wherever two meet the later stays. What arrives is posted on, so a change
//! outlives its region once any other has it.

mod receive;
mod recover;
mod send;
mod tenant;

use std::{collections::BTreeMap, time::Duration};

use berth_api::{
    Reason,
    common::v1::Residency,
    mesh::v1::{
        DescribeBacklogsRequest, GreetRequest, SetResidencyRequest,
        account_peer_service_client::AccountPeerServiceClient,
        outbox_mesh_service_client::OutboxMeshServiceClient,
    },
    policy::v1::{Backlog, Region},
};
use berth_region::Parcel;
use berth_service::{
    Metric, Reading, Server, Tenant,
    uid::{TenantUid, or_empty},
};
use berth_store::{Result, timestamp};
use time::OffsetDateTime;
use uuid::Uuid;

use crate::{
    Policy,
    error::Refusal,
    store::{regions, tenants, workflows},
};

const GREETING_INTERVAL: Duration = Duration::from_secs(1);
const REACHABLE: Metric = Metric("region_reachable", "1 if a region was heard from in ten seconds");

const KEY: &str = "key";
const POLICY: &str = "policy";
const SECRET: &str = "secret";
const EFFECT: &str = "effect";

impl Policy {
    pub fn keep_regions_told(&self, server: &Server) {
        self.outbox.deliver(server, self.clone(), Self::send);
        for region in self.outbox.regions.peers() {
            server.tasks.spawn(self.clone().keep_greeting(region.into()));
        }
        server.instruments.gauges(self.clone(), Self::region_gauges);
    }

    async fn keep_greeting(self, region: String) {
        let mut answered = true;
        loop {
            let greeted = self.greet_peer(&region).await;
            if let Some(error) = greeted.as_ref().err().filter(|_| answered) {
                tracing::warn!(%region, %error, "a region does not answer");
            }
            answered = greeted.is_ok();
            tokio::time::sleep(GREETING_INTERVAL).await;
        }
    }

    async fn greet_peer(&self, to: &str) -> Result<()> {
        let (regions, complete_time) = (&self.outbox.regions, self.outbox.complete_time(to).await?);
        let (region, complete_time) = (regions.own.to_string(), timestamp(complete_time));
        let mut peer = AccountPeerServiceClient::new(regions.dial(to)?);
        Ok(peer.greet(GreetRequest { region, to: to.into(), complete_time }).await.map(drop)?)
    }

    pub async fn hear(&self, region: &str, to: &str, complete_time: OffsetDateTime) -> Result<()> {
        let own = &self.outbox.regions.own;
        if to != &**own {
            return Err(Refusal::OtherRegion(own.to_string(), to.into()).into());
        }
        self.outbox.regions.dial(region)?;
        regions::hear(&self.database.pool, region, complete_time).await
    }

    pub async fn region(&self, id: &str) -> Result<Region> {
        let heard = regions::get(&self.database.pool, id).await?;
        Ok(Region {
            id: id.into(),
            address: self.outbox.regions.address(id).into(),
            reachable: id == &*self.outbox.regions.own
                || heard.as_ref().is_some_and(|it| it.recently),
            heard_time: heard.as_ref().and_then(|it| timestamp(it.heard_time)),
            complete_time: heard.and_then(|it| timestamp(it.complete_time)),
            backlogs: Vec::new(),
        })
    }

    /// A `tenant` sees only its own regions and backlogs.
    pub async fn regions(&self, tenant: Option<&Tenant>, backlogs: bool) -> Result<Vec<Region>> {
        let mut peers = Vec::from_iter(self.outbox.regions.peers());
        if let Some(tenant) = tenant {
            let allowed = tenants::find(&self.database.pool, &tenant.id).await?.residency.0.regions;
            peers.retain(|peer| allowed.iter().any(|region| region == peer));
        }
        let parts = match backlogs && !peers.is_empty() {
            true => self.backlogs(tenant.map(|tenant| tenant.uid)).await?,
            false => Vec::new(),
        };
        let mut all = Vec::new();
        for id in [&*self.outbox.regions.own].into_iter().chain(peers) {
            let backlogs = parts.iter().filter_map(|(part, by_region)| {
                Some(Backlog { part: (*part).into(), ..by_region.get(id)?.clone() })
            });
            all.push(Region { backlogs: backlogs.collect(), ..self.region(id).await? });
        }
        Ok(all)
    }

    async fn backlogs(
        &self,
        tenant: Option<TenantUid>,
    ) -> Result<Vec<(&'static str, BTreeMap<String, Backlog>)>> {
        let mut parts = vec![("accounts", self.outbox.backlogs(tenant).await?)];
        for (part, service) in [("volumes", &self.mesh.volume), ("files", &self.mesh.snapshot)] {
            let request = DescribeBacklogsRequest { tenant_uid: or_empty(tenant) };
            let answer =
                OutboxMeshServiceClient::new(service.clone()).describe_backlogs(request).await?;
            parts.push((part, answer.into_inner().backlogs));
        }
        Ok(parts)
    }

    async fn region_gauges(self) -> Result<Vec<Reading>> {
        let peers = self.regions(None, false).await?.into_iter().skip(1);
        Ok(peers.map(|peer| REACHABLE.is(peer.reachable.into()).of("peer", peer.id)).collect())
    }

    /// Tells the other services that have an outbox.
    pub async fn spread_residency(
        &self,
        tenant: TenantUid,
        residency: Option<&Residency>,
    ) -> Result<()> {
        if self.outbox.regions.is_alone() {
            return Ok(());
        }
        for service in [&self.mesh.snapshot, &self.mesh.volume] {
            let request =
                SetResidencyRequest { tenant_uid: tenant.into(), residency: residency.cloned() };
            OutboxMeshServiceClient::new(service.clone()).set_residency(request).await?;
        }
        Ok(())
    }

    pub async fn flush_ledger(
        &self,
        tenant_uid: TenantUid,
        region: String,
        lineages: &[Uuid],
    ) -> Result<()> {
        if workflows::hold(&self.database.pool, tenant_uid, lineages).await?.is_some() {
            let problem = "the volume has a workflow, which cannot follow it; delete that first";
            return Err(Reason::UnsafeEdit.because(problem).into());
        }
        let all = Parcel { tenant_uid, region, kind: EFFECT.into(), subject: String::new() };
        self.outbox.await_delivery(&all).await
    }
}

fn if_found<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(error) if error.reason() == Reason::NotFound => Ok(None),
        found => found.map(Some),
    }
}
